"""Timing the foreground's sections on a GPU, with one CUDA event at each edge: an opening or a closing.

The time between two events belongs to the section that was innermost between them. It is the work that was
launched there, and any wait of the device for the host. For each path we keep the excess: its time on the
device less its time on the host. Time without events then simply counts as the host's.
"""

from __future__ import annotations

import ctypes
import enum
import os
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from .._data.keys import Path
from .._errors import reraise_if_from_handler
from .._notices import warn_of_failure
from .._record.compilers import never_compiled
from .._record.devices import cuda_device
from .._record.registry import Registry
from .._record.timers import Stack
from .._threads import native

# The most edges that may wait for the device. The driver's own queue is about 1,000 deep.
MAX_EVENTS = 4096
# Recording an event and reading it later are taken to cost 10 microseconds, so this is 0.5% of the time.
_EVENTS_PER_SECOND = 500
# After a pause, timing resumes only when there is room for this many events.
_SHORTEST_STRETCH = 64
# Edges between readings of the finished events. Fewer would waste queries, and more make each reading long.
_READ_EVERY = 32


class _Gap(enum.Enum):
    """Why the time between two edges belongs to no path."""

    UNTIMED = "edges between them had no events"
    NEW_STREAM = "their events cannot be compared"


class _Edge(NamedTuple):
    event: Any
    host_time: float
    pool: list[Any]
    """The free events of its device, to which its own returns."""
    path: Path | _Gap
    """What the time since the previous edge belongs to."""


@never_compiled
class Events:
    """Records and reads the events. `edge` replaces the foreground stack's clock, which keeps the fast path.

    Only the foreground thread touches the device: a query from another could break a graph capture.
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
        # The edges that the device has not been seen to reach, and the last one that it has.
        self._pending: deque[_Edge] = deque()
        self._last: _Edge | None = None
        # What has come between the newest edge and now, if anything.
        self._gap: _Gap | None = _Gap.NEW_STREAM
        # How far the device was behind the host at the last edge that it has reached.
        self._lag = 0.0
        # The budget of events, and when it was last topped up.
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
        # The excess over the stretches that had no events; None until one has ended.
        self._excess_between: float | None = None
        self._pending = deque(
            edge if isinstance(edge.path, _Gap) else edge._replace(path=_Gap.UNTIMED)
            for edge in self._pending
        )
        # The calls made while events were on and while they were off, and all calls at the last change.
        self._calls_by_state, self._calls_at_change = {True: 0, False: 0}, self._calls()

    @property
    def is_usable(self) -> bool:
        """Whether the caller may touch the device now."""
        is_ours = native.get_ident() == self._thread and os.getpid() == self._pid
        return is_ours and not self.has_failed and not self._cuda.is_current_stream_capturing()

    def poll(self, stepped: bool) -> None:
        """Follow the foreground and its stream, read finished events, and resume if the budget allows."""
        thread = self._registry.stacks.foreground
        if thread is None or thread.ident != native.get_ident() or self.has_failed:
            return
        if thread.stack is not self._stack:
            self.switch(False)
            self._stack, self._thread = thread.stack, thread.ident
            self._calls_at_change, self._gap = self._calls(), _Gap.NEW_STREAM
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
        """Start or stop recording an event at each edge."""
        if (stack := self._stack) is not None and on != self._is_on:
            calls = self._calls()
            self._calls_by_state[not on] += max(0, calls - self._calls_at_change)
            self._calls_at_change = calls
            self._gap = self._gap or _Gap.UNTIMED
            stack.clock = self.edge if on else self._registry.clock

    @property
    def _is_on(self) -> bool:
        return self._stack is not None and self._stack.clock == self.edge

    def _calls(self) -> int:
        return sum(timer.accumulator.calls() for timer in self._stack.timers) if self._stack else 0

    def edge(self) -> float:
        """Record an event as a section opens or closes, and return the clock's reading."""
        now = self._registry.clock()
        try:
            stack: Any = self._stack
            if not self.is_usable:
                self._gap = self._gap or _Gap.UNTIMED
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
                self._pending.append(_Edge(event, now, self._free, self._gap or path))
                self._gap = None
            else:
                self.switch(False)
        except Exception as error:
            self.fail(error)
        return now

    def began_earlier(self, path: Path) -> None:
        """Give the time since the previous edge to the section that has just opened."""
        if not self._gap and self._pending and not isinstance(self._pending[-1].path, _Gap):
            self._pending[-1] = self._pending[-1]._replace(path=path)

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
                self._gap = _Gap.NEW_STREAM

    def read(self, patience: float = 0.0) -> None:
        """Take the edges that the device has reached, waiting this long for the rest."""
        self._since_read, pending, give_up = 0, self._pending, time.monotonic() + patience
        # Events complete in order, so one query often answers for them all.
        are_done = bool(pending) and pending[-1].path is not _Gap.NEW_STREAM and pending[-1].event.query()
        are_done = are_done and pending[0].pool is pending[-1].pool
        while pending:
            if are_done or pending[0].event.query():
                self._take(pending.popleft())
            elif time.monotonic() < give_up:
                time.sleep(0.001)
            else:
                break

    def _take(self, edge: _Edge) -> None:
        """Account for the time up to an edge that the device has reached."""
        (event, end, _, path), last, self._last = edge, self._last, edge
        if last is None:
            return
        before, start, free, _ = last
        if path is _Gap.NEW_STREAM:
            self._lag = 0.0
        else:
            excess = before.elapsed_time(event) / 1000 - (end - start)
            if path is not _Gap.UNTIMED:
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
        waiting = Counter(edge.path for edge in self._pending.copy())
        measured = self._excess.copy()
        scaled = {path: seconds * scale for path, seconds in measured.items()}
        if self._excess_between is not None and (ahead := sum(each for each in scaled.values() if each > 0)):
            # The excesses must add up to the device's lag, which was measured, and is not scaled.
            surplus = sum(scaled.values()) - sum(measured.values()) - self._excess_between
            scaled = {path: each - surplus * max(0.0, each) / ahead for path, each in scaled.items()}
        return {
            path: each * (1 + waiting[path] / (self._measured[path] or 1)) for path, each in scaled.items()
        }
