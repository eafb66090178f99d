"""The time to any later step, and how sure that is."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .pace import Pace
from .schedule import Schedule

# The range, in typical errors. It leans late because more can slow a run down than speed it up.
_EARLY, _LATE = 2, 3.5
# Even the steadiest real runs wander by about this share.
_LEAST_DOUBT = 0.002


class Forecast:
    """`seconds` until the last step ends, most likely between `low` and `high`.

    `closing` is the validation and checkpoint expected after that.
    """

    def __init__(
        self, step: int, total: int, pace: Pace, schedules: Sequence[Schedule], lead: float, closing: float
    ) -> None:
        """`lead` is what is left of open pauses, less what has been done of the next step."""
        self._step, self._total, self._pace, self._schedules, self._lead = step, total, pace, schedules, lead
        self.closing = closing
        self.seconds = self.low = self.high = self._seconds_to(total)
        if total > step:
            pauses = sum(schedule.seconds_before(total) * schedule.doubt for schedule in schedules)
            doubt = math.hypot(pace.doubt(total - step), pauses, _LEAST_DOUBT * self.seconds)
            self.low = max(0.0, self.seconds - _EARLY * doubt)
            self.high = self.seconds + _LATE * doubt + pace.stalls * (total - step)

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
        return max(0.0, self._pace.over(step - self._step) + pauses + self._lead)
