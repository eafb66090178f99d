"""How long a run is meant to be, from the user's options or from an adapter, and the forecast for that."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ._data.figures import Deadline
from ._eta import Forecast, Plan
from ._record.registry import Registry

# The steps to come in a run that only a time limit will end.
_ENDLESS = 10**10


@dataclass
class RunPlan:
    """A run's planned length and its limits in time. Times are readings of the registry's clock."""

    total_steps: int | None = None
    steps_per_epoch: int | None = None
    holds_until: float = math.inf
    """The plan is dropped if the run goes past this step."""
    is_estimate: bool = False
    stops_at: float = math.inf
    """When a trainer will end the run, whatever step it has reached."""
    time_limit: float | None = None

    def forecast(self, registry: Registry, step: int, now: float) -> tuple[int | None, Forecast | None]:
        """The step at which the run will end, and the forecast of the time until then."""

        def to(total: int | None) -> Forecast | None:
            plan = Plan(total or 0, self.steps_per_epoch, self.is_estimate)
            return registry.progress.forecast(registry.foreground_top, now, plan) if total else None

        total, left = self.total_steps if step <= self.holds_until else None, max(0.0, self.stops_at - now)
        forecast = to(total or (step + _ENDLESS if left < math.inf else None))
        if forecast is not None and forecast.seconds > left:
            total = max(1, forecast.step_at(left))
            if forecast := to(total):
                forecast.low = forecast.high = forecast.seconds  # the time is certain, and the step is not
        return total, forecast if total else None

    def deadline(self, now: float, forecast: Forecast | None) -> Deadline | None:
        """How the forecast compares with the time limit, if there is one."""
        if self.time_limit is None:
            return None
        seconds_left = self.time_limit - now
        if forecast is None:
            return Deadline(seconds_left)
        overrun = max(0.0, forecast.seconds + forecast.closing - seconds_left)
        return Deadline(seconds_left, not overrun, overrun, forecast.step_at(max(0.0, seconds_left)))
