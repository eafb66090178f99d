"""When reports and progress callbacks fall due. Times are elapsed seconds."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._notices import describe, warn

_FIRST_GAP = 2.0
_BACK_OFF = 1.5
_LONGEST_GAP = 60.0
# Ten steps of 0.1 s add up to a hair under one second.
_SLACK = 1e-9


class Schedule:
    def __init__(
        self, every_seconds: float | None, every_steps: int | None, steps_per_epoch: int | None
    ) -> None:
        self._backs_off = every_seconds is None and every_steps is None
        self._gap = _FIRST_GAP if self._backs_off else every_seconds or math.inf
        self._cadences = [steps for steps in (every_steps, steps_per_epoch) if steps]
        self.next_time = self.next_step = math.inf
        self._waiting_for_step = False

    def restart(self, elapsed: float, step: int) -> None:
        self.next_time, self._waiting_for_step = elapsed + self._gap - _SLACK, False
        self.recount(step)

    def recount(self, step: int) -> None:
        self.next_step = min(((step // steps + 1) * steps for steps in self._cadences), default=math.inf)

    def reported(self, elapsed: float, step: int) -> None:
        if self._backs_off and (self._waiting_for_step or elapsed >= self.next_time):
            self._gap = min(self._gap * _BACK_OFF, _LONGEST_GAP)
        self.restart(elapsed, step)

    def due_at_step(self, elapsed: float, step: int) -> bool:
        return self._waiting_for_step or elapsed >= self.next_time or step >= self.next_step

    def due_between_steps(self, elapsed: float, steps_expected: bool) -> bool:
        """A row that covers whole steps reads better, so wait one more gap for the step to end."""
        if elapsed < self.next_time:
            return False
        if steps_expected and not self._waiting_for_step:
            self.next_time, self._waiting_for_step = elapsed + self._gap, True
            return False
        return True


class Percent:
    """Calls `on_progress` each time the run gains a whole percent."""

    def __init__(self, callback: Callable[[int], object] | None) -> None:
        self._callback = callback
        self._total = 0
        self._told = 0

    def replan(self, total: int | None, step: int) -> None:
        """What a resumed run had done already is no news."""
        self._total = total or 0
        self._told = max(self._told, min(99, 100 * step // total if total else 0))

    @property
    def next_step(self) -> float:
        if self._callback is None or not self._total or self._told == 100:
            return math.inf
        return -(-(self._told + 1) * self._total // 100)

    def reach(self, step: int) -> None:
        if self._callback is not None and step >= self.next_step:
            self._told = min(100, 100 * step // self._total)
            try:
                self._callback(self._told)
            except Exception as error:
                self._callback = None
                warn(f"on_progress failed and is dropped ({describe(error)})")
