"""What has been seen and declared of one kind of pause."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from .cadence import FIRST_COST_DOUBT, Cadence, Cost, Sighting, cadence_of, cost_of, step_cadence_of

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
class History:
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

    def with_sighting(self, new: Sighting, recurs: bool) -> History:
        sightings, earlier = self.sightings, self.earlier
        came_back = bool(sightings) and new.step > sightings[-1].step + sightings[-1].steps
        if sightings and sightings[-1].step == new.step:
            sightings = sightings[:-1]  # it was presumed, on resuming
        if len(sightings) >= MAX_SIGHTINGS:
            earlier, sightings = earlier.joined(sightings[0]) if earlier else sightings[0], sightings[1:]
        recurs = recurs or self.recurs
        apart = self.apart or recurs or came_back
        return replace(self, recurs=recurs, apart=apart, sightings=(*sightings, new), earlier=earlier)

    @property
    def past(self) -> tuple[Sighting, ...]:
        return (self.earlier, *self.sightings) if self.earlier else self.sightings

    @cached_property
    def turns(self) -> list[Sighting]:
        """A validation before the first step is a sanity check, and says nothing of the cadence."""
        return [sighting for sighting in self.sightings if sighting.step > self.origin]

    @cached_property
    def cost(self) -> Cost:
        if not self.turns and self.declared.seconds is not None:
            return Cost(self.declared.seconds, FIRST_COST_DOUBT)
        return cost_of(self.turns or self.sightings, self.earlier) if self.sightings else Cost(0.0, 0.0)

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
