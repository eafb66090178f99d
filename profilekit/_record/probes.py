"""Extra measurements at the edges of sections. While there are none, they cost nothing."""

from __future__ import annotations

from typing import NamedTuple

from .._data.keys import Key
from .nodes import Lane, Node


class Closed(NamedTuple):
    """One stretch of time in a section."""

    start: float
    end: float
    seconds: float
    """What it adds to the section's total: nothing for a key entered while already open."""
    call: float | None
    """The length of the call that it finishes, if any. A generator's call spans many stretches."""
    failed: bool


class Probe:
    """Methods run on the thread that made the call. A probe that raises is reported and removed."""

    # Whether it has `opening` and `closing`, which take every call off the fast path.
    at_edges = False

    def opening(self, lane: Lane, node: Node) -> None:
        """Before the clock is read. `node.attachment` follows the call until it closes."""

    def closing(self, lane: Lane, node: Node) -> None:
        """Before the clock is read. The section may have opened before the probe was added."""

    def closed(self, lane: Lane, node: Node, closed: Closed) -> None:
        """Also for `add_time` and re-entered keys, which have no `opening` or `closing`."""

    def recorded(self, key: Key, value: float) -> None:
        """A value that was at hand, not on a device."""

    def counted(self, node: Node, name: str, amount: float) -> None:
        """An amount that was at hand, not on a device."""
