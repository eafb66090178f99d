"""Following the CPU and the memory of a run from a hidden thread, and warning of memory that will run out."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

import psutil

from .._analysis.memory import Growth, find_growth
from .._analysis.usage import cores_used
from .._data.figures import Figures, Resources, Usage
from .._errors import ignoring
from .._record.registry import Registry
from .._render.resources import growth_line
from .._snapshot import Snapshot
from .._threads import HiddenThread, native
from . import Reading, Sensor
from .device import DeviceSensor
from .machine import Machine

# The gap between readings is this share of the loop's age, within these bounds.
_GAP_BY_AGE, _SHORTEST_GAP, _LONGEST_GAP = 0.01, 0.1, 10.0
# The share of a core that reading may take: at first, and once the loop is a minute old.
_EARLY_COST, _LATE_COST, _FULL_AGE = 0.015, 0.0004, 60.0
_MAX_HISTORY = 200
# Seconds before the first reading. A reading opens files, and a starting program may rearrange descriptors.
_QUIET_START = 0.5
# Looking for growth takes a millisecond, so it is repeated only when the run is this many times as old.
_LOOK_AGAIN_AFTER = 1.03


class ResourceSensor(Sensor):
    """Gives most of `Snapshot.resources`. Raises OSError, psutil.Error or RuntimeError if it cannot start.

    `peek` gives the run's figures, `notice` tells the user, and `save` writes the run's files.
    """

    def __init__(
        self,
        registry: Registry,
        device: DeviceSensor,
        peek: Callable[[], Figures],
        notice: Callable[[str], None],
        save: Callable[[], None],
    ) -> None:
        self._registry, self._device = registry, device
        self._peek, self._notice, self._save = peek, notice, save
        self._machine = Machine()
        self._cores = self._machine.cores()
        self._history: tuple[Usage, ...] = ()
        self._peak = 0
        self._limit: int | None = None
        self._age_origin = self._read_at = time.perf_counter()
        self._cost = self._next_look = 0.0
        self._room_when_saved: int | None = None
        self._foreground: int | None = None
        self._has_stepped = self._has_warned = self._stopped = False
        self._reading = native.allocate_lock()
        self._wakeup = native.allocate_lock()
        self._wakeup.acquire()
        # CPU seconds count from here. The other figures wait for the thread.
        self._start = (self._elapsed, time.process_time())
        self._thread = HiddenThread(self._run)

    @property
    def _elapsed(self) -> float:
        return max(0.0, self._registry.clock() - self._registry.progress.origin)

    def _run(self) -> None:
        quiet_until = time.perf_counter() + _QUIET_START
        while not self._stopped and (rest := quiet_until - time.perf_counter()) > 0:
            self._wakeup.acquire(timeout=rest)
        while not self._stopped:
            age = time.perf_counter() - self._age_origin
            share = max(_LATE_COST, _EARLY_COST * max(0.0, 1 - age / _FULL_AGE) ** 2)
            gap = max(_SHORTEST_GAP, min(_LONGEST_GAP, age * _GAP_BY_AGE), self._cost / share)
            self._wakeup.acquire(timeout=gap)
            if not self._stopped:
                self._measure()

    def _measure(self, patience: float = 0.0) -> None:
        """Add a reading to the history. If another thread is taking one, wait at most `patience` seconds."""
        if not self._reading.acquire(timeout=patience):
            return
        try:
            with ignoring(OSError, ValueError, psutil.Error):  # as when the program has no descriptor left
                began, elapsed, step = time.thread_time(), self._elapsed, self._registry.progress.step
                use = self._machine.read(self._foreground)
                usage = Usage(round(elapsed, 3), step, *use[:-1], self._device.busy, self._device.memory)
                self._history = _thinned((*self._history, usage))
                self._peak, self._limit = max(self._peak, use.memory + use.workers_memory), use.limit
                self._cost, self._read_at = time.thread_time() - began, time.perf_counter()
        finally:
            self._reading.release()

    def poll(self, elapsed: float, stepped: bool) -> None:
        if not stepped:
            return
        if not self._has_stepped:
            self._has_stepped, self._age_origin = True, time.perf_counter()
            self._foreground = native.get_native_id()
            self._wake()
        if not self._history:
            return
        # A killed run says nothing more, so its dump should show how near the limit it came.
        room = self._history[-1].room
        if room is not None and room < (self._room_when_saved or 0) / 2:
            self._room_when_saved = room
            self._save()
        self._room_when_saved = self._room_when_saved or room
        if not self._has_warned and self._history[-1].elapsed >= self._next_look:
            self._next_look = self._history[-1].elapsed * _LOOK_AGAIN_AFTER
            if find_growth(Resources(history=self._history, memory_limit=self._limit)):
                figures = self._peek()
                if urgent := [each for each in find_growth(figures.resources) if each.is_urgent(figures)]:
                    self._warn(urgent[0], figures)

    def _warn(self, growth: Growth, figures: Figures) -> None:
        self._has_warned = True
        self._notice(growth_line(growth, figures))

    def read(self, reading: Reading) -> None:
        waited = time.perf_counter() - self._read_at
        if reading.ending or (reading.may_wait and waited >= max(_SHORTEST_GAP, self._cost / _EARLY_COST)):
            self._measure(patience=0.2)
            self._cores = self._machine.cores()
        reading.resources.update(cores=self._cores, history=self._history, memory_limit=self._limit)

    def complete(self, snapshot: Snapshot) -> Snapshot:
        resources = snapshot.resources
        if not resources.history:
            return snapshot
        start = snapshot.loop_marks.start
        cpu = cores_used(resources.history, start.elapsed if start else 0.0, snapshot.elapsed)
        growths = find_growth(resources)
        latest = resources.history[-1]
        resources = replace(
            resources,
            cpu=sum(cpu) if cpu else self._own_cores(latest),
            memory=max(self._peak, snapshot.peak_memory or 0),
            memory_growth=next((each.per_step for each in growths if not each.is_device), None),
            device_memory_growth=next((each.per_step for each in growths if each.is_device), None),
        )
        snapshot = replace(snapshot, resources=resources)
        if snapshot.final and not self._has_warned and growths:
            self._warn(growths[0], snapshot)
        return snapshot

    def _own_cores(self, latest: Usage) -> float | None:
        """The cores that this process has kept busy, for a run too short to have two readings."""
        elapsed, cpu = self._start
        if latest.elapsed <= elapsed:
            return None
        return max(0.0, time.process_time() - cpu) / (self._elapsed - elapsed)

    def restore(self, saved: Figures) -> None:
        self._history, self._has_stepped, self._next_look = (), False, 0.0
        self._start = (self._elapsed, time.process_time())

    def leave_out(self, since: float) -> None:
        self._history = tuple(usage for usage in self._history if usage.elapsed < since)

    def release(self) -> None:
        self._stopped = True
        self._wake()
        self._thread.join(0.2)

    def release_in_child(self) -> None:
        self._stopped = True

    def _wake(self) -> None:
        with ignoring(RuntimeError):  # it has been woken already
            self._wakeup.release()


def _thinned(history: tuple[Usage, ...]) -> tuple[Usage, ...]:
    """Keep the history bounded, by dropping the reading whose neighbours are closest together."""
    if len(history) <= _MAX_HISTORY:
        return history
    dropped = min(
        range(1, len(history) - 1), key=lambda at: history[at + 1].elapsed - history[at - 1].elapsed
    )
    return history[:dropped] + history[dropped + 1 :]
