"""What is measured beside the clock, and what a run asks of each sensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from types import BuiltinFunctionType
from typing import Any, TypeVar

from .._data.figures import Ending, Figures
from .._errors import reraise_if_from_handler
from .._notices import warn_of_failure
from .._snapshot import Snapshot

T = TypeVar("T")


def is_real_clock(clock: Callable[[], float]) -> bool:
    """Whether it is one of `time`'s clocks. The program's own may be simulated."""
    return isinstance(clock, BuiltinFunctionType)


@dataclass
class Reading:
    """A snapshot that is being taken, for each sensor to add to."""

    ending: Ending | None
    may_wait: bool
    """Whether a device may be waited for."""
    fields: dict[str, Any] = field(default_factory=dict)
    """Fields of `Figures` that a sensor has set."""
    resources: dict[str, Any] = field(default_factory=dict)
    """Fields of `Resources` that a sensor has set."""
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
        """Its totals so far, as fields of the next `Point` of the run's history."""
        return {}

    def restore(self, saved: Figures) -> None:
        """Called when a loaded state has replaced all that was recorded."""

    def leave_out(self, since: float) -> None:
        """Called when idle time has been taken out of the run, which set the elapsed time back to `since`."""

    def release(self) -> None:
        """The run is over: give back whatever was taken."""

    def release_in_child(self) -> None:
        """The process has forked: give back what the child inherited, and touch nothing of the parent's."""


class Sensors:
    """A run's sensors, called in the order in which they were added.

    One that fails during a snapshot is reported and removed, and the other figures go on.
    """

    def __init__(self, *sensors: Sensor) -> None:
        # It is replaced and never changed, since another thread may be going through it.
        self._sensors = sensors

    def add(self, sensor: Sensor) -> None:
        if sensor not in self._sensors:
            self._sensors += (sensor,)

    def remove(self, sensor: Sensor) -> None:
        self._sensors = tuple(other for other in self._sensors if other is not sensor)
        sensor.release()

    @property
    def due_step(self) -> float:
        return min([math.inf, *(sensor.due_step for sensor in self._sensors)])

    def poll(self, elapsed: float, stepped: bool) -> None:
        for sensor in self._sensors:
            sensor.poll(elapsed, stepped)

    def read(self, ending: Ending | None, may_wait: bool) -> Reading:
        reading = Reading(ending, may_wait)
        for sensor in self._sensors:
            self._guarded(sensor, sensor.read, reading)
        return reading

    def complete(self, snapshot: Snapshot) -> Snapshot:
        for sensor in self._sensors:
            snapshot = self._guarded(sensor, sensor.complete, snapshot) or snapshot
        return snapshot

    def running_totals(self) -> dict[str, Any]:
        return {name: total for sensor in self._sensors for name, total in sensor.running_totals().items()}

    def restore(self, saved: Figures) -> None:
        for sensor in self._sensors:
            sensor.restore(saved)

    def leave_out(self, since: float) -> None:
        for sensor in self._sensors:
            sensor.leave_out(since)

    def release(self) -> None:
        for sensor in self._sensors:
            self.remove(sensor)

    def release_in_child(self) -> None:
        sensors, self._sensors = self._sensors, ()
        for sensor in sensors:
            sensor.release_in_child()

    def _guarded(self, sensor: Sensor, method: Callable[[Any], T], argument: object) -> T | None:
        try:
            return method(argument)
        except Exception as error:
            reraise_if_from_handler(error)
            self.remove(sensor)
            warn_of_failure(f"{type(sensor).__name__} failed and is now off", error)
            return None
