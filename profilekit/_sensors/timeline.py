"""A bounded window of the latest sections, with when and where each ran."""

from __future__ import annotations

import threading
from collections import deque
from typing import NamedTuple

from .._data.keys import Key
from .._record.observers import Observer, Span
from .._record.registry import Registry
from .._record.timers import Stack, Timer

WINDOW = 20_000


class TimelineEntry(NamedTuple):
    """Times are readings of the run's clock."""

    track: tuple[int, str]
    """An id for its thread or task, and the name to show."""
    key: Key
    start: float
    end: float
    state: str = ""
    """`failed`, `open`, or empty."""


class Timeline(Observer):
    """Keeps the latest spans, for `trace=True`."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._window: deque[tuple[Stack, tuple[int, str], Key, Span]] = deque(maxlen=WINDOW)
        self._local = threading.local()

    def __str__(self) -> str:
        return "the timeline"

    def closed(self, stack: Stack, timer: Timer, span: Span, note: object) -> None:
        if not hasattr(self._local, "name"):  # a thread's name is gone once it has ended
            self._local.name = _thread_name(threading.get_ident())
        # Holding the stack keeps its id from being used again.
        self._window.append((stack, self._track(stack, self._local.name), timer.key, span))

    def entries(self, now: float) -> list[TimelineEntry]:
        """The window, and what is still open: that is where a run died."""
        closed = [
            TimelineEntry(track, key, span.start, span.end, "failed" if span.failed else "")
            for _, track, key, span in self._window.copy()
        ]
        return closed + [
            TimelineEntry(
                self._track(stack, _thread_name(stack.thread.ident)), timer.key, timer.start, now, "open"
            )
            for stack in self._registry.stacks.all()
            for timer in stack.top.ancestry()
        ]

    def _track(self, stack: Stack, thread_name: str) -> tuple[int, str]:
        if stack.thread is self._registry.stacks.added:
            return id(stack), "add_time"
        return id(stack), thread_name + ("" if stack is stack.thread.stack else " (task)")


def _thread_name(ident: int) -> str:
    return next((thread.name for thread in threading.enumerate() if thread.ident == ident), f"thread {ident}")
