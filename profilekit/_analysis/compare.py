"""Runs side by side, in time per step of their loops and in work per second."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._data.figures import Figures, Line
from .._data.keys import Key, Path
from .._data.loop import UNTRACKED
from .._data.tallies import Section, add_into, ratio

_STANDARD_ERRORS = 3
# Two runs of the same code differ by this much, however steady each one is.
_LEAST_CHANGE = 0.02


class StepCost(NamedTuple):
    """Seconds per step, and their standard error."""

    seconds: float
    error: float = 0.0


class Change(NamedTuple):
    """One cost in two runs. A side is `None` if that run lacks the section."""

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
    """One run's loop, per step."""

    whole: StepCost
    untracked: StepCost
    foreground: dict[Path, StepCost]
    background: dict[Path, StepCost]

    @classmethod
    def of(cls, figures: Figures) -> StepCosts:
        """The costs of a run, which must have taken a step."""
        loop = figures.loop
        in_loop = add_into({}, ((_portable(path), loop.total(path)) for path in figures.foreground))
        foreground = {
            path: _cost(section, in_loop[path], loop.steps)
            for path, section in _portable_sections(figures.foreground).items()
            if in_loop[path] > 1e-9 or not section.total
        }
        background = {
            path: _cost(each, each.total, loop.steps)
            for path, each in _portable_sections(figures.background).items()
        }
        errors = (cost.error for path, cost in foreground.items() if len(path) == 1)
        whole = StepCost(loop.seconds / loop.steps, math.hypot(*errors))
        # Nothing measures the spread of untracked time, so it is judged against the whole step.
        untracked = StepCost(loop.own[UNTRACKED] / loop.steps, whole.seconds * _LEAST_CHANGE / 10)
        return cls(whole, untracked, foreground, background)


def common_unit(runs: Sequence[Figures]) -> str | None:
    """A unit of work that all the runs count, if any. Tokens are preferred, as samples vary in length."""
    shared = [
        name
        for name in runs[0].loop.units
        if all(run.loop.units.get(name) and run.rates[name] for run in runs)
    ]
    return min(shared, key=lambda name: {"tokens": 0, "samples": 1}.get(name, 2), default=None)


def overall_change(before: Figures, after: Figures, unit: str | None) -> Change:
    """The change in time per unit of work; with no unit, in time per step."""

    def cost(run: Figures) -> StepCost:
        whole, per_step = StepCosts.of(run).whole, run.loop.units[unit] / run.loop.steps if unit else 1
        return StepCost(whole.seconds / per_step, whole.error / per_step)

    return Change(cost(before), cost(after))


def line_costs(runs: Sequence[Figures]) -> dict[Line, list[StepCost | None]]:
    """Each line's time per step in each run. An edit moves lines, so those of one function count as one."""
    found: dict[tuple[object, ...], tuple[Line, list[float]]] = {}
    for index, run in enumerate(runs):
        for line in run.lines:
            place = line.number if line.function == "<module>" and not line.library else None
            name = (os.path.basename(line.file), line.function, line.library, place)
            found.setdefault(name, (line, [0.0] * len(runs)))[1][index] += line.seconds / run.loop.steps
    return {line: [StepCost(each) if each else None for each in seconds] for line, seconds in found.values()}


def _portable(path: Path) -> Path:
    """The path without its enums' modules, so that an enum still matches after it has moved."""
    return tuple(Key(key.label, key.origin.rpartition(":")[2]) for key in path)


def _portable_sections(sections: Mapping[Path, Section]) -> dict[Path, Section]:
    return add_into({}, ((_portable(path), section) for path, section in sections.items()))


def _cost(section: Section, seconds: float, steps: int) -> StepCost:
    """A section's cost per step, given its `seconds` in the loop.

    If part of it lay outside the loop, its longest call is taken to be that part and left out of the error.
    """
    is_whole = seconds >= section.total * (1 - 1e-9)
    histogram = section.histogram if is_whole else section.histogram.without_longest()
    return StepCost(seconds / steps, (histogram.deviation() or 0.0) * math.sqrt(section.count) / steps)
