"""A bounded sample of the run's course, for plots and for telling warm-up from slowing down."""

from __future__ import annotations

from .._data.figures import Point
from .._data.keys import CHECKPOINT, EVAL, Path
from .._data.maps import FrozenMap
from .recorder import Recorder

_FIRST_STEPS = 8
_MAX_POINTS = 200


class History:
    def __init__(self, points: tuple[Point, ...] = ()) -> None:
        self.points = points

    @property
    def wants_every_step(self) -> bool:
        return len(self.points) < _FIRST_STEPS

    def note(self, recorder: Recorder, elapsed: float, step: int) -> None:
        """Call at the end of a step, as often as is convenient."""
        points = self.points
        if points and step <= points[-1].step:  # the first `step()` has replaced the count
            points = tuple(point for point in points if point.step < step)
        elif not self.wants_every_step and elapsed - points[-1].elapsed < elapsed / (_MAX_POINTS / 2):
            return
        points += (Point(elapsed, step, _paused(recorder), FrozenMap(recorder.units.totals)),)
        if len(points) > _MAX_POINTS:
            # Running totals lose nothing when a point goes: drop the one with the closest neighbours.
            spans = [
                (points[i + 1].elapsed - points[i - 1].elapsed, i)
                for i in range(_FIRST_STEPS, len(points) - 1)
            ]
            _, dropped = min(spans)
            points = points[:dropped] + points[dropped + 1 :]
        self.points = points


def _paused(recorder: Recorder) -> float:
    settled = list(recorder.lanes.settled[True].items())
    return sum(section.total for path, section in settled if _is_pause(path)) + sum(
        node.seconds() for node in recorder.foreground.nodes if _is_pause(node.path)
    )


def _is_pause(path: Path) -> bool:
    return path[-1] in (EVAL, CHECKPOINT) and EVAL not in path[:-1] and CHECKPOINT not in path[:-1]
