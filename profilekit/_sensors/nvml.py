"""How busy a GPU is, from NVML."""

from __future__ import annotations

import random
import time
import weakref
from typing import Any

from .._errors import ignoring, reraise_if_from_handler
from .._threads import HiddenThread

# NVML's own figure covers its last sample period, of 1/6 s to 1 s.
_SHORTEST_GAP, _LONGEST_GAP = 0.2, 1.0
_GAP_BY_AGE = 0.01
_READINGS_PER_LOOK_AT_PROCESSES = 10
# A reading that is `_LATE` seconds late says little about the time before it. If more than `_MOST_UNSEEN`
# of the run is such time, the mean is unknown.
_LATE, _MOST_UNSEEN = 0.5, 0.1


class Utilisation:
    """The share of the time in which a kernel ran. None without NVML, under MIG and on a shared card."""

    def __init__(self, properties: Any, in_real_time: bool) -> None:
        """`properties` are torch's for the device. NVML's own indices ignore CUDA_VISIBLE_DEVICES.

        In real time a thread reads it, since the loop's own calls come at the same points of each step.
        """
        self.latest: float | None = None
        self._readings = 0
        self._read_at: float | None = None
        self._has_thread = False
        self.restart()
        try:
            import pynvml

            pynvml.nvmlInit()
            self._nvml, uuid = pynvml, str(properties.uuid).removeprefix("GPU-")
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        except Exception as error:
            self._give_up(error)
        if in_real_time and self._handle is not None:
            with ignoring(RuntimeError):
                this = weakref.ref(self)
                HiddenThread(lambda: _follow(this))
                self._has_thread = True

    def restart(self) -> None:
        self.seconds = self._busy_seconds = self._unseen = 0.0

    def stop(self) -> None:
        self._has_thread = False

    @property
    def mean(self) -> float | None:
        is_known = self._handle is not None and self._unseen < _MOST_UNSEEN * self.seconds
        return min(1.0, self._busy_seconds / self.seconds) if is_known else None

    def read_from_thread(self, now: float) -> bool:
        """Take a reading, and say whether the thread should go on."""
        if self._has_thread:
            self._read(now)
        return self._has_thread and self._handle is not None

    def poll(self, elapsed: float) -> None:
        if not self._has_thread and not 0 <= elapsed - (self._read_at or -_LONGEST_GAP) < _SHORTEST_GAP:
            self._read(elapsed)

    def _read(self, now: float) -> None:
        gap = 0.0 if self._read_at is None else max(0.0, now - self._read_at)
        if self._handle is None:
            return
        try:
            # In a container NVML gives the host's pids, so all that can be told is how many there are.
            must_look = self._readings % _READINGS_PER_LOOK_AT_PROCESSES == 0
            if must_look and len(self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)) > 1:
                self._handle = self.latest = None
                return
            self.latest = self._nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu / 100
            self._readings, self._read_at = self._readings + 1, now
            self.seconds += gap
            self._busy_seconds += gap * self.latest
            self._unseen += gap if gap > _usual_gap(now) + _LATE else 0.0
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        reraise_if_from_handler(error)
        self._handle = self.latest = None


def _usual_gap(age: float) -> float:
    return min(_LONGEST_GAP, max(_SHORTEST_GAP, age * _GAP_BY_AGE))


def _follow(reference: weakref.ref[Utilisation]) -> None:
    """The thread's work. It holds a weak reference, so it also ends if the run is dropped unfinished."""
    began, chance, goes_on = time.perf_counter(), random.Random(), True
    while goes_on:
        time.sleep(_usual_gap(time.perf_counter() - began) * chance.uniform(0.5, 1.5))
        utilisation = reference()
        goes_on = utilisation is not None and utilisation.read_from_thread(time.perf_counter() - began)
        del utilisation
