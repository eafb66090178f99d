"""Time to the last step, from step marks and the pauses between them. Arithmetic only: no I/O, no clock."""

from .estimator import Estimator
from .forecast import Forecast
from .pauses import Pause
from .plan import Plan

__all__ = ["Estimator", "Forecast", "Pause", "Plan"]
