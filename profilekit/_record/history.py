"""A bounded sample of the run's totals, for plots and for telling warm-up from slowing down."""

from __future__ import annotations

from .._data.figures import Point
from .._data.keys import is_pause, pause_keys
from .._data.maps import FrozenMap
from .registry import Registry

_FIRST_STEPS = 8
_MAX_POINTS = 200


class History:
    """The running totals at each of the first steps, and then at steps ever wider apart."""

    def __init__(self, points: tuple[Point, ...] = ()) -> None:
        self.points = points

    @property
    def wants_every_step(self) -> bool:
        return len(self.points) < _FIRST_STEPS

    def note(self, registry: Registry, elapsed: float, step: int) -> None:
        """Call at the end of a step, as often as is convenient."""
        points = self.points
        if points and step <= points[-1].step:  # the first `step()` has replaced the count
            points = tuple(point for point in points if point.step < step)
        elif not self.wants_every_step and elapsed - points[-1].elapsed < elapsed / (_MAX_POINTS / 2):
            return
        pauses = pause_keys(registry.progress.declared_pauses)
        paused = registry.stacks.foreground_seconds(lambda path: is_pause(path, pauses))
        points += (Point(elapsed, step, paused, FrozenMap(registry.units.in_order(registry.stacks.units()))),)
        if len(points) > _MAX_POINTS:
            # Running totals lose nothing when a point goes: drop the one with the closest neighbours.
            spans = [
                (points[i + 1].elapsed - points[i - 1].elapsed, i)
                for i in range(_FIRST_STEPS, len(points) - 1)
            ]
            _, dropped = min(spans)
            points = points[:dropped] + points[dropped + 1 :]
        self.points = points
