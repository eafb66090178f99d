"""What a run's history says of its pace: the warm-up, and any slowing down.

Pauses are left out of every time here.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from .._data.figures import Figures, Point
from .._data.tallies import Section

# A slow start counts as warm-up only within this part of the steps.
_WARM_UP_REACH = 0.25
_SLICES = 12
_SLOWER = 1.3


class WarmUp(NamedTuple):
    steps: int = 0
    seconds: float = 0.0
    """What the set-up and those steps took beyond the later pace."""


class Slowdown(NamedTuple):
    early: float
    late: float
    """Seconds per step in the first and the last quarter."""
    seconds: float
    """What keeping the early pace would have saved."""


def ordered_points(figures: Figures) -> list[Point]:
    """The start of the run, then the points of its history that are in order."""
    points = [Point(0.0, figures.start_step)]
    for point in figures.history:
        if point.step > points[-1].step and point.elapsed >= points[-1].elapsed:
            points.append(point)
    return points


def pace(earlier: Point, later: Point) -> float:
    """Seconds per step."""
    return max(0.0, _working(later) - _working(earlier)) / (later.step - earlier.step)


def _working(point: Point) -> float:
    return point.elapsed - point.paused


def excess_until(points: Sequence[Point], index: int) -> WarmUp:
    start, point = points[0], points[index]
    steps = point.step - start.step
    return WarmUp(steps, max(0.0, pace(start, point) - pace(point, points[-1])) * steps)


def warm_up(points: Sequence[Point]) -> WarmUp:
    """The fewest first steps that hold nearly all of the early excess."""
    reach = points[0].step + (points[-1].step - points[0].step) * _WARM_UP_REACH
    options = [excess_until(points, i) for i in range(1, len(points) - 1) if points[i].step <= reach]
    most = max((option.seconds for option in options), default=0.0)
    return next((option for option in options if option.seconds >= 0.9 * most), WarmUp())


def longest_call_excess(section: Section) -> float:
    """The most of a slow first step that this section can have held."""
    if section.max is None or section.count < 2:
        return 0.0
    others = (section.total - section.open_time - section.max) / (section.count - 1)
    return max(0.0, section.max - others)


def slowdown(points: Sequence[Point]) -> Slowdown | None:
    """Compares medians of slices of the run, so that one stall is not taken for a trend."""
    if len(points) <= _SLICES:
        return None
    edges = np.linspace(points[0].step, points[-1].step, _SLICES + 1)
    times = np.interp(edges, [point.step for point in points], [_working(point) for point in points])
    slices = np.maximum(np.diff(times), 0.0).tolist()
    quarter = _SLICES // 4
    early, late = median(slices[:quarter]), median(slices[-quarter:])
    if not 0 < early * _SLOWER <= late:
        return None
    steps = (points[-1].step - points[0].step) / _SLICES
    lost = sum(min(seconds, late) - early for seconds in slices)
    return Slowdown(early / steps, late / steps, lost)
