"""The time to any later step, with the pauses still to come, and how sure that is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .pace import Pace
from .pauses import PauseHistory
from .plan import Plan

# A pause that has missed more turns in a row than this is no longer on its cadence.
_MISSED_TURNS = 2
# Keeps a pause that is due exactly at a step on its side of it, however the sums were rounded.
_ROUNDING = 1e-9


class PauseSchedule(NamedTuple):
    """A pause of `seconds` that comes after step `due`, and after each `every` steps from there."""

    due: float
    every: float
    seconds: float
    # The share by which the projected time is typically wrong.
    doubt: float
    # How many steps later than that it may really come, and how many more with each turn.
    blur: float = 0.0
    slip: float = 0.0

    def seconds_before(self, step: float) -> float:
        """One that may well fall after `step` is left out: plans tend to end on a validation."""
        turns = (step - self.due) / self.every
        slack = min(0.5, (self.blur + self.slip * (turns + 1)) / self.every)
        return max(0, math.ceil(turns - slack - _ROUNDING)) * self.seconds

    def after(self, step: float) -> PauseSchedule:
        """Without the turns that were due before `step` ended."""
        passed = max(0, math.ceil((step - self.due) / self.every - _ROUNDING))
        return self._replace(due=self.due + passed * self.every)


def schedules_of(
    histories: Iterable[PauseHistory], unmarked: list[PauseSchedule], step: float, now: float, pace: float
) -> list[PauseSchedule]:
    schedules, timed = list(unmarked), []
    for history in histories:
        every = history.every_seconds
        if every and pace and now - history.turns[-1].time < (_MISSED_TURNS + 1) * every:
            timed.append((history, every))
        elif schedule := by_steps(history, step):
            schedules.append(schedule)
    # The clock also runs through the other pauses.
    pace += sum(schedule.seconds / schedule.every for schedule in schedules)
    for history, every in timed:
        (seconds, doubt), began = history.cost, history.turns[-1].time
        wait = max(0.0, began + every - max(now, began + seconds))
        schedules.append(PauseSchedule(step + wait / pace, (every - seconds) / pace, seconds, doubt))
    return schedules


def by_steps(history: PauseHistory, step: float) -> PauseSchedule | None:
    """What is to come once `step` has ended, if anything."""
    declared = history.declared.every_steps
    if not history.apart or not (history.turns or declared):
        return None
    (seconds, doubt), (every, jitter, intervals) = history.cost, history.cadence
    if not history.turns:
        return PauseSchedule(every * math.ceil(max(step, history.origin + 1) / every), every, seconds, doubt)
    last = history.turns[-1]
    waited = step - last.step
    missed = max(0, math.ceil((waited - last.blur - 2 * jitter) / every - _ROUNDING) - 1)
    if missed > min(_MISSED_TURNS, len(history.turns) - 1) and not declared:
        # Having waited so long already, expect to wait as long again.
        return PauseSchedule(step + waited, 2 * waited, seconds, doubt=1.0) if history.recurs else None
    doubt += jitter / every / math.sqrt(intervals)
    slip = 0.0 if declared else last.blur / intervals
    return PauseSchedule(last.step + (missed + 1) * every, every, seconds, doubt, last.blur, slip)


# The range, in typical errors. Chance goes either way, but more can slow a run down than speed it up.
_CHANCE, _FASTER, _SLOWER = 2, 1.4, 2.4
# Even the steadiest real runs change pace by about this share.
_LEAST_CHANGE = 0.0007
# A total that is only an estimate may leave this many times more to do, or less.
_PLAN_DOUBT = 2


class Forecast:
    """`seconds` until the last step ends, most likely between `low` and `high`.

    `closing` is the validation and checkpoint expected after that.
    """

    def __init__(
        self,
        step: int,
        plan: Plan,
        pace: Pace,
        schedules: Sequence[PauseSchedule],
        lead: float,
        closing: float,
    ) -> None:
        """`lead` is what is left of open pauses, less what has been done of the next step."""
        total = plan.total
        self._step, self._total, self._pace, self._schedules, self._lead = step, total, pace, schedules, lead
        self.closing = closing
        self.seconds = self.low = self.high = self._seconds_to(total)
        if total > step:
            pauses = sum(schedule.seconds_before(total) * schedule.doubt for schedule in schedules)
            noise, change = pace.doubts(step, total)
            chance = _CHANCE * math.hypot(noise, pauses)
            change = math.hypot(change, _LEAST_CHANGE * self.seconds)
            self.low = max(0.0, self.seconds - math.hypot(chance, _FASTER * change))
            self.high = self.seconds + math.hypot(chance, _SLOWER * change) + pace.stalls * (total - step)
        if plan.is_estimate:
            self.low, self.high = self.low / _PLAN_DOUBT, self.high * _PLAN_DOUBT

    def step_at(self, seconds_from_now: float) -> int:
        """The step that the run will have reached by then."""
        if seconds_from_now >= self.seconds:
            return max(self._step, self._total)
        reached, beyond = self._step, self._total
        while beyond - reached > 1:
            middle = (reached + beyond) // 2
            # A step that ends at that very moment counts, however the sums were rounded.
            if self._seconds_to(middle) <= seconds_from_now * (1 + 1e-12):
                reached = middle
            else:
                beyond = middle
        return reached

    def _seconds_to(self, step: int) -> float:
        if step <= self._step:
            return 0.0
        pauses = sum(schedule.seconds_before(step) for schedule in self._schedules)
        return max(0.0, self._pace.between(self._step, step) + pauses + self._lead)
