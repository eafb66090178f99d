"""Two runs side by side, in time per step."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._data.figures import Figures
from .._data.histogram import Histogram
from .._data.keys import Key, Path, in_pause
from .._data.maps import PathMap
from .._data.tallies import Section, add_into, ratio
from .trend import excess_until, longest_call_excess, ordered_points

_STANDARD_ERRORS = 3
# Two runs of the same code differ by this much, however steady each one is.
_LEAST_CHANGE = 0.02


class StepCost(NamedTuple):
    """Seconds per step, and their standard error."""

    seconds: float
    error: float = 0.0


class Change(NamedTuple):
    """A side is `None` if that run lacks the section."""

    before: StepCost | None
    after: StepCost | None

    @property
    def seconds(self) -> float:
        return (self.after.seconds if self.after else 0.0) - (self.before.seconds if self.before else 0.0)

    @property
    def fraction(self) -> float | None:
        return ratio(self.seconds, self.before.seconds) if self.before and self.after else None

    @property
    def is_noise(self) -> bool:
        if self.before is None or self.after is None:
            return False
        spread = _STANDARD_ERRORS * math.hypot(self.before.error, self.after.error)
        return abs(self.seconds) <= max(spread, _LEAST_CHANGE * self.before.seconds)


class StepCosts(NamedTuple):
    """One run, less the warm-up of its first step, which would count against a shorter run."""

    warm_up: float
    whole: StepCost
    untracked: StepCost
    foreground: dict[Path, StepCost]
    background: dict[Path, StepCost]

    @classmethod
    def of(cls, figures: Figures) -> StepCosts:
        """The run must have a step."""
        steps, warm_up = figures.step - figures.start_step, _first_step_excess(figures)
        sections = _portable(figures.foreground)
        cuts = _warm_up_by_section(sections, warm_up, frozenset(map(_portable_key, figures.pause_keys)))
        foreground = {path: _cost(section, cuts[path], steps) for path, section in sections.items()}
        background = {path: _cost(s, 0.0, steps) for path, s in _portable(figures.background).items()}
        top = [cost for path, cost in foreground.items() if len(path) == 1]
        whole = StepCost((figures.elapsed - warm_up) / steps, math.hypot(*(cost.error for cost in top)))
        # Nothing measures the spread of untracked time, so it is judged against the whole step.
        untracked = StepCost(
            max(0.0, whole.seconds - sum(cost.seconds for cost in top)), whole.seconds * _LEAST_CHANGE / 10
        )
        return cls(warm_up, whole, untracked, foreground, background)


def changes(before: dict[Path, StepCost], after: dict[Path, StepCost]) -> dict[Path, Change]:
    return {path: Change(before.get(path), after.get(path)) for path in {**before, **after}}


def _first_step_excess(figures: Figures) -> float:
    points = ordered_points(figures)
    if len(points) < 3:
        return 0.0
    steps, seconds = excess_until(points, 1)
    stands_out = seconds > figures.elapsed * steps / (points[-1].step - points[0].step)
    return min(seconds, figures.elapsed) if stands_out else 0.0


def _portable(sections: PathMap[Section]) -> dict[Path, Section]:
    return add_into({}, ((tuple(map(_portable_key, path)), section) for path, section in sections.items()))


def _portable_key(key: Key) -> Key:
    """An enum is the same one after it has moved to another module."""
    return Key(key.label, key.origin.rpartition(":")[2])


def _warm_up_by_section(
    sections: dict[Path, Section], warm_up: float, pauses: frozenset[Key]
) -> dict[Path, float]:
    """Nothing records where the warm-up went, so it is put down to the longest calls."""
    room: dict[Path, float] = {}
    inside: dict[Path, float] = {}
    for path in sorted(sections, key=len, reverse=True):
        section = sections[path]
        own = 0.0 if in_pause(path, pauses) else longest_call_excess(section)
        room[path] = min(section.total, max(own, inside.get(path, 0.0)))
        add_into(inside, [(path[:-1], room[path])])
    cuts: dict[Path, float] = {}
    left: dict[Path, float] = {(): warm_up}
    for path in sorted(sections, key=lambda path: (len(path), -room[path])):
        cuts[path] = left[path] = min(room[path], left[path[:-1]])
        left[path[:-1]] -= cuts[path]
    return cuts


def _cost(section: Section, warm_up: float, steps: int) -> StepCost:
    histogram = _without_longest(section.histogram) if warm_up else section.histogram
    deviation = histogram.deviation() or 0.0
    return StepCost((section.total - warm_up) / steps, deviation * math.sqrt(section.count) / steps)


def _without_longest(histogram: Histogram) -> Histogram:
    counts = histogram.counts.copy()
    counts[-1:] -= 1
    return Histogram(histogram.first, counts)
