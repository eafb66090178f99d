"""The pauses that are still to come, placed among the steps."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from .pauses import History

# A pause that has missed more turns in a row than this is no longer on its cadence.
_MISSED_TURNS = 2
# Keeps a pause that is due exactly at a step on its side of it, however the sums were rounded.
_ROUNDING = 1e-9


class Schedule(NamedTuple):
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


def schedules_of(histories: Iterable[History], step: float, now: float, pace: float) -> list[Schedule]:
    schedules, timed = [], []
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
        schedules.append(Schedule(step + wait / pace, (every - seconds) / pace, seconds, doubt))
    return schedules


def by_steps(history: History, step: float) -> Schedule | None:
    """What is to come once `step` has ended, if anything."""
    declared = history.declared.every_steps
    if not history.apart or not (history.turns or declared):
        return None
    (seconds, doubt), (every, jitter, intervals) = history.cost, history.cadence
    if not history.turns:
        return Schedule(every * math.ceil(max(step, history.origin + 1) / every), every, seconds, doubt)
    last = history.turns[-1]
    waited = step - last.step
    missed = max(0, math.ceil((waited - last.blur - 2 * jitter) / every - _ROUNDING) - 1)
    if missed > min(_MISSED_TURNS, len(history.turns) - 1) and not declared:
        # Having waited so long already, expect to wait as long again.
        return Schedule(step + waited, 2 * waited, seconds, doubt=1.0) if history.recurs else None
    doubt += jitter / every / math.sqrt(intervals)
    slip = 0.0 if declared else last.blur / intervals
    return Schedule(last.step + (missed + 1) * every, every, seconds, doubt, last.blur, slip)
