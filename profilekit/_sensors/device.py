"""The `device` and `sync` options, and peak memory.

Device time comes from CUDA events, which are recorded at the edges of sections and read once complete.
"""

from __future__ import annotations

import ctypes
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import ignoring
from .._record.devices import cuda_device, initialised, synchronise
from .._record.observers import Observer, Span
from .._record.registry import Registry
from .._record.timers import Stack, Timer
from .._threads import native
from . import Reading, Sensor

if sys.platform != "win32":
    import resource

# Two for each call that the device has not finished. The driver's own queue is about 1,000 deep.
MAX_EVENTS = 4096
# Reading in small groups saves a query that would fail, and keeps each reading short.
_READ_EVERY = 16
# At a normal end the device may still be working through its queue.
_FINAL_PATIENCE = 10.0


class DeviceSensor(Sensor):
    """Turns event timing on once the program uses CUDA, and reads the peaks of memory."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._wanted = False
        self._events: EventTiming | None = None
        self._synchroniser: Synchroniser | None = None
        self._peak_device_memory: int | None = None

    def configure(self, device: bool | None, sync: bool | Callable[[], object]) -> None:
        self._wanted = device is not False
        if self._events is not None and not self._wanted:
            self._registry.remove_observer(self._events)
        if self._synchroniser is not None:
            self._registry.remove_observer(self._synchroniser)
        if sync:
            self._synchroniser = Synchroniser(sync if callable(sync) else synchronise)
            self._registry.add_observer(self._synchroniser)
        self.poll(0.0, False)

    def poll(self, elapsed: float, stepped: bool) -> None:
        if self._wanted and self._events is None and (cuda := initialised("cuda")):
            self._events = EventTiming(cuda)
            self._registry.add_observer(self._events)

    def read(self, reading: Reading) -> None:
        """Only the foreground thread touches the device, so the totals on a signal never do."""
        events, foreground = self._events, self._registry.stacks.foreground
        in_foreground = foreground is not None and foreground.ident == native.get_ident()
        if events and events in self._registry.observers and in_foreground and (cuda := initialised("cuda")):
            try:
                # Kept as a maximum, since programs reset torch's own peak. First: it outlives an error.
                if (device := cuda_device(cuda)) is not None:
                    peak = cuda.max_memory_allocated(device)
                    self._peak_device_memory = max(self._peak_device_memory or 0, peak)
                events.read(_FINAL_PATIENCE if reading.may_wait and reading.ending else 0.0)
            except Exception as error:
                self._registry.drop_observer(events, error)
        reading.fields.update(peak_memory=_peak_memory(), peak_device_memory=self._peak_device_memory)


def _peak_memory() -> int | None:
    """Of this process, in bytes."""
    if sys.platform == "win32":
        return None
    # On Linux, getrusage starts from the peak of whatever launched the process.
    with ignoring(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"VmHWM:")[2].split(maxsplit=1)[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Synchroniser(Observer):
    """Waits for the device at each edge of the foreground's sections.

    Other threads are left alone: a prefetcher that waited would hold up the loop.
    """

    at_edges = True

    def __init__(self, wait: Callable[[], object]) -> None:
        self._wait = wait

    def __str__(self) -> str:
        return "sync"

    def opening(self, stack: Stack, timer: Timer) -> None:
        if stack.thread.is_foreground:
            self._wait()

    closing = opening


class _EventPair(NamedTuple):
    device: int
    stream: Any
    start: Any
    end: Any


class EventTiming(Observer):
    """Times the foreground's sections on the GPU. A query from another thread could break a graph capture."""

    at_edges = True

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._pid = os.getpid()
        self._events: list[Any] = []
        self._free: dict[int, list[tuple[Any, Any]]] = {}
        # The pairs that the device may not have reached yet, and whether each finishes a call.
        self._pending: deque[tuple[Timer, _EventPair, bool]] = deque()
        self._since_read = 0
        # How many calls found no free events; and the seconds and number of the spans that did.
        self._missed: dict[Timer, int] = {}
        self._measured: dict[Timer, tuple[float, int]] = {}

    def __str__(self) -> str:
        return "GPU timing"

    def __del__(self, getpid: Callable[[], int] = os.getpid, library: Any = ctypes) -> None:
        # An event's destructor calls CUDA, which a forked child cannot use, so there they are never freed.
        if getpid() != self._pid:
            library.pythonapi.Py_IncRef(library.py_object(self._events))

    def opening(self, stack: Stack, timer: Timer) -> _EventPair | None:
        if not stack.is_foreground or os.getpid() != self._pid:
            return None
        device = cuda_device(self._cuda)
        if device is None or not self._may_call_cuda():
            return None
        free = self._free.setdefault(device, [])  # an event belongs to the device of its first use
        if not free and len(self._events) >= MAX_EVENTS:
            self.read()
        if not free and len(self._events) < MAX_EVENTS:
            free.append((self._cuda.Event(enable_timing=True), self._cuda.Event(enable_timing=True)))
            self._events += free[-1]
        if not free:
            self._missed[timer] = self._missed.get(timer, 0) + 1
            return None
        pair = _EventPair(device, self._cuda.current_stream(device), *free.pop())
        pair.start.record(pair.stream)
        return pair

    def closed(self, stack: Stack, timer: Timer, span: Span, note: Any) -> None:
        if note is None or not stack.is_foreground or not self._may_call_cuda():
            self.cancelled(note)
            return
        note.end.record(note.stream)
        self._pending.append((timer, note, span.call is not None))
        self._since_read += 1
        if self._since_read >= _READ_EVERY:
            self.read()

    def cancelled(self, note: Any) -> None:
        if note is not None:
            self._recycle(note)

    def read(self, patience: float = 0.0) -> None:
        """Add the spans that the device has finished, waiting this long for the rest."""
        self._since_read = 0
        if not self._pending or not self._may_call_cuda():
            return
        give_up = time.monotonic() + patience
        while self._pending:
            timer, pair, ends_call = self._pending[0]
            if pair.end.query():
                self._pending.popleft()
                self._add(timer, pair.start.elapsed_time(pair.end) / 1000, ends_call)
                self._recycle(pair)
            elif time.monotonic() < give_up:
                time.sleep(0.001)
            else:
                break

    def _may_call_cuda(self) -> bool:
        return os.getpid() == self._pid and not self._cuda.is_current_stream_capturing()

    def _add(self, timer: Timer, seconds: float, ends_call: bool) -> None:
        """Calls that found no free events count at the mean of those that did."""
        total, spans = self._measured.get(timer, (0.0, 0))
        self._measured[timer] = total, spans = total + seconds, spans + 1
        missed = self._missed.pop(timer, 0)
        timer.add_device_time(seconds + missed * total / spans, ends_call + missed)

    def _recycle(self, pair: _EventPair) -> None:
        self._free[pair.device].append((pair.start, pair.end))
