"""What is measured beside the clock, and what a run asks of each sensor."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from .._data.figures import Ending, Figures
from .._snapshot import Snapshot


@dataclass
class Reading:
    """A snapshot that is being taken, for each sensor to add to."""

    ending: Ending | None
    may_wait: bool
    """Whether a device may be waited for."""
    fields: dict[str, Any] = field(default_factory=dict)
    """Fields of `Figures` that a sensor has set."""
    resources: dict[str, Any] = field(default_factory=dict)
    """And of its `Resources`."""
    others: list[Figures] = field(default_factory=list)
    """Other processes' sections, values and units, which are added to the run's."""


class Sensor:
    """Follows a run from `Run.add_sensor` to its end. A subclass overrides what it needs."""

    due_step = math.inf
    """A step at which it must be polled."""

    def poll(self, elapsed: float, stepped: bool) -> None:
        """Called from the program's own calls: at each of the first steps, then 1 to 10 times a second."""

    def read(self, reading: Reading) -> None:
        """Called for each snapshot, from any thread, before the registry is read."""

    def complete(self, snapshot: Snapshot) -> Snapshot:
        """Called with each snapshot, for a sensor whose figures depend on the rest."""
        return snapshot

    def running_totals(self) -> dict[str, Any]:
        """Fields of a `Point` of the history."""
        return {}

    def restore(self, saved: Figures) -> None:
        """A loaded state has replaced all that was recorded."""

    def leave_out(self, since: float) -> None:
        """The elapsed time has been set back to this, as the program was idle."""

    def release(self) -> None:
        """The run is over: give back whatever was taken."""

    def release_in_child(self) -> None:
        """The process has forked: give back what the child inherited, and touch nothing of the parent's."""
