"""How sensors and files hear of each section, value and count. With no observer it costs nothing."""

from __future__ import annotations

from typing import NamedTuple

from .._data.keys import Key, Path
from .timers import Stack, Timer


class Span(NamedTuple):
    """One unbroken stay in a section. A generator's call is made of many."""

    start: float
    end: float
    seconds: float
    """What it adds to the section's total: nothing for a key entered while already open."""
    call: float | None
    """The length of the call that it finishes, if it finishes one."""
    failed: bool


class Observer:
    """Its methods run on the thread that made the call. One that raises is reported and removed."""

    # Whether it needs `opening` and `closing`, which take every call off the fast path.
    at_edges = False

    def opening(self, stack: Stack, timer: Timer) -> object:
        """A section is about to read its start. What this returns comes back as its `note`."""

    def closing(self, stack: Stack, timer: Timer) -> None:
        """A section is about to read its end. It may have opened before the observer was added."""

    def closed(self, stack: Stack, timer: Timer, span: Span, note: object) -> None:
        """A span has ended. `add_time` and re-entered keys come here too, with no note."""

    def called(self, stack: Stack, timer: Timer, seconds: float, end: float) -> None:
        """`closed` for the commonest case: a whole call that did not fail."""
        self.closed(stack, timer, Span(end - seconds, end, seconds, seconds, False), None)

    def cancelled(self, note: object) -> None:
        """A section was taken back, and will not close."""

    def recorded(self, key: Key, value: float) -> None:
        """`record` was given a value that is not on a device."""

    def counted(self, path: Path, name: str, amount: float) -> None:
        """`count` was given an amount that is not on a device."""
