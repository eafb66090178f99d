"""What has been seen and declared of one kind of pause: how often it comes, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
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
FIRST_COST_DOUBT = 0.3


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


class PauseCost(NamedTuple):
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


def cost_of(sightings: Sequence[Sighting], earlier: Sighting | None) -> PauseCost:
    """The first is left out once there is another: it fills caches and compiles."""
    costs = [sighting.seconds for sighting in sightings]
    if len(costs) <= 2:
        return PauseCost(costs[-1], FIRST_COST_DOUBT / len(costs))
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
    return PauseCost(mean, (error / mean if mean else 0.0) + FIRST_COST_DOUBT / len(sightings))


MAX_SIGHTINGS = 48


class Pause(NamedTuple):
    key: str
    seconds: float
    # Whether it is expected to recur from its first sighting.
    recurs: bool
    open: bool = False


class Declared(NamedTuple):
    every_steps: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class PauseHistory:
    """One key's pauses in a run that began at step `origin`."""

    origin: float
    recurs: bool = False
    # Whether its time is kept out of the pace. A key that is not known to recur earns that by coming
    # back after steps without it: until then it may be a one-off, or a part of every step.
    apart: bool = False
    declared: Declared = field(default_factory=Declared)
    sightings: tuple[Sighting, ...] = ()
    # The sightings that no longer fit, as one that spans them all.
    earlier: Sighting | None = None

    def with_sighting(self, new: Sighting, recurs: bool) -> PauseHistory:
        sightings, earlier = self.sightings, self.earlier
        came_back = bool(sightings) and new.step > sightings[-1].step + sightings[-1].steps
        if sightings and sightings[-1].step == new.step:
            sightings = sightings[:-1]  # it was presumed, on resuming
        if len(sightings) >= MAX_SIGHTINGS:
            earlier, sightings = earlier.joined(sightings[0]) if earlier else sightings[0], sightings[1:]
        recurs = recurs or self.recurs
        apart = self.apart or recurs or came_back
        return replace(self, recurs=recurs, apart=apart, sightings=(*sightings, new), earlier=earlier)

    def renumbered(self, new_step: Callable[[float], int]) -> PauseHistory:
        every = self.declared.every_steps
        by_step = {float(new_step(sighting.step)): sighting for sighting in self.sightings}
        return replace(
            self,
            origin=float(new_step(self.origin)),
            declared=self.declared._replace(every_steps=every and new_step(every)),
            sightings=tuple(sighting._replace(step=step) for step, sighting in by_step.items()),
            earlier=None,
        )

    @property
    def past(self) -> tuple[Sighting, ...]:
        return (self.earlier, *self.sightings) if self.earlier else self.sightings

    @cached_property
    def turns(self) -> list[Sighting]:
        """A validation before the first step is a sanity check, and says nothing of the cadence."""
        return [sighting for sighting in self.sightings if sighting.step > self.origin]

    @cached_property
    def cost(self) -> PauseCost:
        if not self.turns and self.declared.seconds is not None:
            return PauseCost(self.declared.seconds, FIRST_COST_DOUBT)
        return cost_of(self.turns or self.sightings, self.earlier) if self.sightings else PauseCost(0.0, 0.0)

    @cached_property
    def cadence(self) -> Cadence:
        """In steps. It needs a turn or a declaration."""
        if self.declared.every_steps:
            return Cadence(self.declared.every_steps, 0.0, 1)
        lead = self.turns[0].step - self.origin
        if len(self.turns) == 1:
            return Cadence(lead, 0.0, 1)
        cadence = step_cadence_of(self.turns, self.earlier)
        if self.recurs or len(self.turns) > 2:
            return cadence
        # Any section may come twice in quick succession without being about to go on so.
        return cadence._replace(every=max(cadence.every, lead))

    @cached_property
    def every_seconds(self) -> float | None:
        """The interval, if the pause keeps to the clock at least twice as well as to the steps."""
        if len(self.turns) < 3:
            return None
        step_jitter = (self.cadence.jitter - self.turns[-1].blur / 2) / self.cadence.every
        if step_jitter <= 0:
            return None
        every, jitter, _ = cadence_of([turn.time for turn in self.turns])
        return every if 2 * jitter < step_jitter * every and every > self.cost.seconds else None
