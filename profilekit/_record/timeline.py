"""A bounded window of the latest sections, with when and where each ran."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .._data.keys import Key
from .nodes import Lane, Node
from .probes import Closed, Probe
from .recorder import Recorder

WINDOW = 20_000


class Stretch(NamedTuple):
    """Times are readings of the run's clock."""

    track: tuple[int, str]
    """What tells its thread or task from others, and the name to show."""
    key: Key
    start: float
    end: float
    state: str = ""
    """`failed`, `open`, or empty."""


class Timeline(Probe):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._window: deque[tuple[Lane, Key, Closed]] = deque(maxlen=WINDOW)

    def __str__(self) -> str:
        return "the timeline"

    def closed(self, lane: Lane, node: Node, closed: Closed) -> None:
        self._window.append((lane, node.key, closed))

    def stretches(self, now: float) -> list[Stretch]:
        """The window, and what is still open: that is where a run died."""
        closed = [
            Stretch(self._track(lane), key, call.start, call.end, "failed" if call.failed else "")
            for lane, key, call in self._window.copy()
        ]
        return closed + [
            Stretch(self._track(lane), node.key, node.start, now, "open")
            for lane in list(self._recorder.lanes.all)
            for node in lane.top.ancestry()
        ]

    def _track(self, lane: Lane) -> tuple[int, str]:
        if lane is self._recorder.lanes.elsewhere:
            return id(lane), "add_time"
        return id(lane), lane.thread.name + ("" if lane.home is lane else " (task)")
