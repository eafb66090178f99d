"""Time to the last step, from step marks and the pauses between them. Arithmetic only: no I/O, no clock."""

from profilekit._eta.estimator import Estimator, Forecast, Pause

__all__ = ["Estimator", "Forecast", "Pause"]
