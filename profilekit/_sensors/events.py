"""Timing the foreground's sections on a GPU, with one CUDA event at each opening and closing.

The time between two events belongs to the section that was innermost between them. It is the work
that was launched there, and any wait of the device for the host. What is kept for each path is how much
longer or shorter that was than on the host, so that time without events can count as the host's.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from .._data.keys import Path
from .._errors import reraise_if_from_handler
from .._notices import warn_of_failure
from .._record.compilers import never_compiled
from .._record.devices import cuda_device
from .._record.registry import Registry
from .._record.timers import Stack
from .._threads import native

# For edges that the device has not reached. The driver's own queue is about 1,000 deep.
MAX_EVENTS = 4096
# Recording an event and reading it later are taken to cost 10 microseconds, so this is 0.5% of the time.
_EVENTS_PER_SECOND = 500
_SHORTEST_STRETCH = 64
# Reading in small groups saves a query that would fail, and keeps each reading short.
_READ_EVERY = 32


@never_compiled
class Events:
    """It takes the place of the foreground stack's clock, so that sections stay on the fast path.

    Only that thread touches the device: a query from another could break a graph capture.
    """

    def __init__(self, cuda: Any, registry: Registry) -> None:
        self._cuda, self._registry = cuda, registry
        self._pid, self._thread = os.getpid(), 0
        self._stack: Stack | None = None
        self._stream: Any = None
        self.device: int | None = None
        self.has_failed = False
        self._events: list[Any] = []
        # An event belongs to the device of its first use.
        self._free_on: dict[int | None, list[Any]] = {}
        self._free: list[Any] = []
        # Each edge's event, its time on the host, its free list, and the path that led up to it. That is
        # None after a stretch with no events, and False where the edge before is on another stream.
        self._pending: deque[tuple[Any, float, list[Any], Any]] = deque()
        self._last: tuple[Any, float, list[Any], Any] | None = None
        self._path_if_unknown: Any = False
        self._is_continuous = False
        # How far the device was behind the host at the last edge that it has reached.
        self._lag = 0.0
        self._allowed, self._allowed_at = float(MAX_EVENTS), registry.clock()
        self._since_read = 0
        self.forget()

    def __del__(self, getpid: Callable[[], int] = os.getpid, library: Any = ctypes) -> None:
        # An event's destructor calls CUDA, which a forked child cannot use, so there they are never freed.
        if getpid() != self._pid:
            library.pythonapi.Py_IncRef(library.py_object(self._events))

    def forget(self) -> None:
        """Drop what has been measured."""
        self._excess: dict[Path, float] = {}
        self._measured: Counter[Path] = Counter()
        # The same over the stretches that had no events, once one has ended.
        self._excess_between: float | None = None
        self._pending = deque((*edge[:3], edge[3] and None) for edge in self._pending)
        # The calls made while events were on and while they were off, and all calls at the last change.
        self._calls_by_state, self._calls_at_change = {True: 0, False: 0}, self._calls()

    @property
    def is_usable(self) -> bool:
        """Whether the caller may touch the device now."""
        is_ours = native.get_ident() == self._thread and os.getpid() == self._pid
        return is_ours and not self.has_failed and not self._cuda.is_current_stream_capturing()

    def poll(self, stepped: bool) -> None:
        """Follow the foreground and its stream, and go on timing if there is time to spare for it."""
        thread = self._registry.stacks.foreground
        if thread is None or thread.ident != native.get_ident() or self.has_failed:
            return
        if thread.stack is not self._stack:
            self.switch(False)
            self._stack, self._thread = thread.stack, thread.ident
            self._calls_at_change, self._is_continuous, self._path_if_unknown = self._calls(), False, False
        now = self._registry.clock()
        earned, self._allowed_at = max(0.0, now - self._allowed_at) * _EVENTS_PER_SECOND, now
        self._allowed = min(MAX_EVENTS, self._allowed + earned)
        if self.is_usable:
            if stepped or not self._registry.has_steps:
                self._follow_device(and_stream=True)
            self.read()
            has_room = len(self._pending) + _SHORTEST_STRETCH <= MAX_EVENTS
            if has_room and self._allowed >= _SHORTEST_STRETCH:
                self.switch(True)

    def switch(self, on: bool) -> None:
        if (stack := self._stack) is not None and on != self._is_on:
            calls = self._calls()
            self._calls_by_state[not on] += max(0, calls - self._calls_at_change)
            self._calls_at_change = calls
            self._is_continuous, self._path_if_unknown = False, self._path_if_unknown or None
            stack.clock = self.edge if on else self._registry.clock

    @property
    def _is_on(self) -> bool:
        return self._stack is not None and self._stack.clock == self.edge

    def _calls(self) -> int:
        return sum(timer.accumulator.calls() for timer in self._stack.timers) if self._stack else 0

    def edge(self) -> float:
        """The clock's reading, as a section opens or closes."""
        now = self._registry.clock()
        try:
            stack: Any = self._stack
            if not self.is_usable:
                self._is_continuous, self._path_if_unknown = False, None
                return now
            path = stack.top.path
            if not path:
                self._follow_device(and_stream=False)
            self._since_read += 1
            if self._since_read >= _READ_EVERY:
                self.read()
            if self.device is None:
                return now
            if not self._free and len(self._events) < MAX_EVENTS:
                self._events.append(self._cuda.Event(enable_timing=True))
                self._free.append(self._events[-1])
            self._allowed -= 1
            if self._free and self._allowed >= 0:
                event = self._free.pop()
                event.record(self._stream)
                self._pending.append(
                    (event, now, self._free, path if self._is_continuous else self._path_if_unknown)
                )
                self._is_continuous = True
            else:
                self.switch(False)
        except Exception as error:
            self.fail(error)
        return now

    def began_earlier(self, path: Path) -> None:
        """The section that has just opened also holds the time since the edge before."""
        if self._is_continuous and self._pending and isinstance(self._pending[-1][3], tuple):
            self._pending[-1] = (*self._pending[-1][:3], path)

    def fail(self, error: Exception) -> None:
        reraise_if_from_handler(error)
        self.switch(False)
        if not self.has_failed:
            self.has_failed = True
            warn_of_failure("GPU timing failed and is now off", error)

    def _follow_device(self, and_stream: bool) -> None:
        device = cuda_device(self._cuda)
        if device != self.device or and_stream:
            stream = None if device is None else self._cuda.current_stream(device)
            if device != self.device or stream != self._stream:
                self.device, self._stream, self._free = device, stream, self._free_on.setdefault(device, [])
                self._is_continuous, self._path_if_unknown = False, False

    def read(self, patience: float = 0.0) -> None:
        """Take the edges that the device has reached, waiting this long for the rest."""
        self._since_read, pending, give_up = 0, self._pending, time.monotonic() + patience
        # Events complete in order, so one query often answers for them all.
        are_done = bool(pending) and pending[-1][3] is not False and pending[-1][0].query()
        are_done = are_done and pending[0][2] is pending[-1][2]
        while pending:
            if are_done or pending[0][0].query():
                self._take(pending.popleft())
            elif time.monotonic() < give_up:
                time.sleep(0.001)
            else:
                break

    def _take(self, edge: tuple[Any, float, list[Any], Any]) -> None:
        (event, end, _, path), last, self._last = edge, self._last, edge
        if last is None:
            return
        before, start, free, _ = last
        if path is False:
            self._lag = 0.0
        else:
            excess = before.elapsed_time(event) / 1000 - (end - start)
            if path is not None:
                self._excess[path] = self._excess.get(path, 0.0) + excess
                self._measured[path] += 1
                origin = self._registry.progress.origin
                self._registry.device_spans.append((start - origin, start + self._lag - origin, end - origin))
            else:
                self._excess_between = (self._excess_between or 0.0) + excess
            self._lag = max(0.0, self._lag + excess)
        free.append(before)

    def excess(self) -> dict[Path, float]:
        """For each path, its own time on the device less that on the host.

        Edges that the device has not reached, and calls that had no events, count at the mean of the rest.
        """
        calls = dict(self._calls_by_state)
        calls[self._is_on] += max(0, self._calls() - self._calls_at_change)
        scale = sum(calls.values()) / calls[True] if calls[True] and not self.has_failed else 1.0
        waiting = Counter(edge[3] for edge in self._pending.copy())
        measured = self._excess.copy()
        scaled = {path: seconds * scale for path, seconds in measured.items()}
        if self._excess_between is not None and (ahead := sum(each for each in scaled.values() if each > 0)):
            # The sum is how far the device has fallen behind, which is known, and does not scale.
            surplus = sum(scaled.values()) - sum(measured.values()) - self._excess_between
            scaled = {path: each - surplus * max(0.0, each) / ahead for path, each in scaled.items()}
        return {
            path: each * (1 + waiting[path] / (self._measured[path] or 1)) for path, each in scaled.items()
        }
