"""How often a pause comes and what it costs, from the times that it was seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# Intervals this close are the same one: epochs differ a little in length, and timers are polled.
SAME_INTERVAL = 0.05
# This many equal intervals in a row are the cadence, whatever came before them.
_SETTLED = 4
# Costs drift, so their mean starts from this many and looks further back only while that agrees.
_RECENT_COSTS = 6
_AGREEING_ERRORS = 2
# The share by which a cost that was seen once, or only declared, is typically wrong.
FIRST_COST_DOUBT = 0.1


class Sighting(NamedTuple):
    """`turns` pauses of `seconds` in all, in the `steps` steps that began at `step` and `time`."""

    step: float
    steps: float
    time: float
    seconds: float
    turns: int = 1

    @property
    def blur(self) -> float:
        """With `step(n)`, a pause may lie anywhere in its gap: up to so many steps after `step`."""
        return self.steps - 1

    def joined(self, later: Sighting) -> Sighting:
        steps = later.step + later.steps - self.step
        return Sighting(self.step, steps, self.time, self.seconds + later.seconds, self.turns + later.turns)


class Cadence(NamedTuple):
    every: float
    # How far one interval lies from `every` on average, and how many intervals that is the mean of.
    jitter: float
    intervals: int


class Cost(NamedTuple):
    seconds: float
    # The share by which it is typically wrong.
    doubt: float


def cadence_of(places: Sequence[float], blur: float = 0.0) -> Cadence:
    """`places` are two or more steps or times, each known to within `blur`."""
    intervals = [after - before for before, after in pairwise(places)]
    latest = intervals[-1]
    reach = SAME_INTERVAL * latest + 2 * blur
    alike = next((back for back, each in enumerate(reversed(intervals)) if abs(each - latest) > reach), 0)
    if alike >= _SETTLED:
        intervals = intervals[-alike:]
    every = sum(intervals) / len(intervals)
    return Cadence(every, sum(abs(each - every) for each in intervals) / len(intervals), len(intervals))


def step_cadence_of(sightings: Sequence[Sighting], earlier: Sighting | None) -> Cadence:
    """Reaches back to the earlier sightings if they agree: a long baseline sees through the blur."""
    last = sightings[-1]
    recent = cadence_of([sighting.step for sighting in sightings], last.blur)
    if earlier:
        intervals = len(sightings) - 1 + earlier.turns
        every = (last.step - earlier.step) / intervals
        error = last.blur / recent.intervals + recent.jitter / math.sqrt(recent.intervals)
        if abs(every - recent.every) <= error:
            return Cadence(every, recent.jitter, intervals)
    return recent


def cost_of(sightings: Sequence[Sighting], earlier: Sighting | None) -> Cost:
    """The first is left out once there is another: it fills caches and compiles."""
    costs = [sighting.seconds for sighting in sightings]
    if len(costs) <= 2:
        return Cost(costs[-1], FIRST_COST_DOUBT / len(costs))
    # An extreme that comes once is a one-off; if it comes twice, it is part of the pattern.
    ranked = sorted(costs[1:] if len(costs) > 3 else costs)
    least, most = ranked[1], ranked[-2]
    costs = [least if cost < least else most if cost > most else cost for cost in costs[1:]]
    scatter = sum(abs(after - before) for before, after in pairwise(costs)) / (len(costs) - 1)
    latest = costs[-_RECENT_COSTS:], costs[-3 * _RECENT_COSTS :], costs
    windows = [(sum(window), len(window)) for window in latest]
    if earlier:
        windows.append((sum(costs) + earlier.seconds, len(costs) + earlier.turns))
    mean, error = 0.0, math.inf
    for seconds, count in windows:
        if abs(seconds / count - mean) > _AGREEING_ERRORS * error:
            break
        mean, error = seconds / count, scatter / math.sqrt(count)
    return Cost(mean, (error / mean if mean else 0.0) + FIRST_COST_DOUBT / len(sightings))
