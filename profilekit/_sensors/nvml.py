"""How busy a GPU is, from NVML."""

from __future__ import annotations

from typing import Any

from .._errors import reraise_if_from_handler

# NVML's own figure covers its last sample period, of 1/6 s to 1 s.
_SHORTEST_GAP = 0.2
_READINGS_PER_LOOK_AT_PROCESSES = 10


class Utilisation:
    """The share of the time in which a kernel ran. None without NVML, under MIG and on a shared card."""

    def __init__(self, properties: Any) -> None:
        """`properties` are torch's for the device. NVML's own indices ignore CUDA_VISIBLE_DEVICES."""
        self.latest: float | None = None
        self._readings = 0
        self._read_at: float | None = None
        self.restart()
        try:
            import pynvml

            pynvml.nvmlInit()
            self._nvml = pynvml
            uuid = str(properties.uuid)
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(
                uuid if uuid.startswith("GPU-") else f"GPU-{uuid}"
            )
        except Exception as error:
            self._give_up(error)

    def restart(self) -> None:
        self.seconds = self._busy_seconds = 0.0

    @property
    def mean(self) -> float | None:
        return self._busy_seconds / self.seconds if self.seconds and self._handle is not None else None

    def poll(self, now: float) -> None:
        gap = 0.0 if self._read_at is None else now - self._read_at
        if self._handle is None or (self._read_at is not None and 0 <= gap < _SHORTEST_GAP):
            return
        try:
            # In a container NVML gives the host's pids, so all that can be told is how many there are.
            must_look = self._readings % _READINGS_PER_LOOK_AT_PROCESSES == 0
            if must_look and len(self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)) > 1:
                self._handle = self.latest = None
                return
            self.latest = self._nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu / 100
            self._readings, self._read_at = self._readings + 1, now
            self.seconds += max(0.0, gap)
            self._busy_seconds += max(0.0, gap) * self.latest
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        reraise_if_from_handler(error)
        self._handle = self.latest = None
