"""Device time from CUDA events, recorded at the edges of sections and read once they are complete."""

from __future__ import annotations

import ctypes
import os
import time
import weakref
from collections import deque
from typing import Any, NamedTuple

from .accelerators import cuda_device
from .nodes import Lane, Node
from .probes import Closed, Probe

# Two for each call that the device has not finished. The driver's own queue is about 1,000 deep.
MAX_EVENTS = 4096
# Reading in small groups saves a query that would fail, and keeps the stall short.
_READ_EVERY = 16


class _Span(NamedTuple):
    device: int
    stream: Any
    start: Any
    end: Any


class EventTimer(Probe):
    """Call it on the foreground thread only: a query from another could break a graph capture."""

    at_edges = True

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._pid = os.getpid()
        self._events: list[Any] = []
        self._free: dict[int, list[tuple[Any, Any]]] = {}
        self._pending: deque[tuple[Node, _Span, bool]] = deque()
        self._since_read = 0
        # For calls that found no free events: how many, and what those that did have taken.
        self._missed: dict[Node, int] = {}
        self._measured: dict[Node, tuple[float, int]] = {}
        _timers.add(self)

    def __str__(self) -> str:
        return "GPU timing"

    def _may_call_cuda(self) -> bool:
        return os.getpid() == self._pid and not self._cuda.is_current_stream_capturing()

    def opening(self, lane: Lane, node: Node) -> None:
        if not lane.foreground or os.getpid() != self._pid:
            return
        device = cuda_device(self._cuda)
        if device is None or not self._may_call_cuda():
            return
        free = self._free.setdefault(device, [])  # an event belongs to the device of its first use
        if not free and len(self._events) >= MAX_EVENTS:
            self.read()
        if not free and len(self._events) < MAX_EVENTS:
            free.append((self._cuda.Event(enable_timing=True), self._cuda.Event(enable_timing=True)))
            self._events += free[-1]
        if free:
            node.attachment = span = _Span(device, self._cuda.current_stream(device), *free.pop())
            span.start.record(span.stream)
        else:
            self._missed[node] = self._missed.get(node, 0) + 1

    def closed(self, lane: Lane, node: Node, closed: Closed) -> None:
        span = node.attachment
        if span is None or node in lane.top.ancestry():  # if it is still open, this was a re-entry
            return
        if not lane.foreground or not self._may_call_cuda():
            self._recycle(span)
            return
        span.end.record(span.stream)
        self._pending.append((node, span, closed.call is not None))
        self._since_read += 1
        if self._since_read >= _READ_EVERY:
            self.read()

    def read(self, patience: float = 0.0) -> None:
        """Book the calls that the device has finished, waiting this long for the rest."""
        self._since_read = 0
        if not self._pending or not self._may_call_cuda():
            return
        give_up = time.monotonic() + patience
        while self._pending:
            node, span, ends_call = self._pending[0]
            if span.end.query():
                self._pending.popleft()
                self._book(node, span.start.elapsed_time(span.end) / 1000, ends_call)
                self._recycle(span)
            elif time.monotonic() < give_up:
                time.sleep(0.001)
            else:
                break

    def _book(self, node: Node, seconds: float, ends_call: bool) -> None:
        total, stretches = self._measured.get(node, (0.0, 0))
        self._measured[node] = total, stretches = total + seconds, stretches + 1
        missed = self._missed.pop(node, 0)
        node.add("device_total", seconds + missed * total / stretches)
        node.add("device_calls", ends_call + missed)

    def _recycle(self, span: _Span) -> None:
        self._free[span.device].append((span.start, span.end))


_timers: weakref.WeakSet[EventTimer] = weakref.WeakSet()


def _keep_events_for_ever() -> None:
    """An event's destructor calls CUDA, which a forked child cannot use."""
    for timer in list(_timers):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(timer._events))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_events_for_ever)
