"""When to say whether the run will meet its time limit."""

from __future__ import annotations

from .._data.figures import Figures
from .._render.progress import verdict

_BACK_OFF = 4


class Verdicts:
    """A miss is said at once. Taking it back needs a clear margin, for longer each time."""

    def __init__(self) -> None:
        self._said_fits: bool | None = None
        self._clear_reports = 0
        self._clear_reports_needed = 1

    def news(self, figures: Figures) -> str | None:
        deadline, total = figures.deadline, figures.total_steps
        if deadline is None or deadline.fits is None or not total or figures.step >= total:
            return None
        clear = deadline.fits and (figures.eta_range or (0.0, 0.0))[1] <= deadline.seconds_left
        self._clear_reports = self._clear_reports + 1 if clear else 0
        if deadline.fits == self._said_fits:
            return None
        if deadline.fits and self._said_fits is False:
            if self._clear_reports < self._clear_reports_needed:
                return None
            self._clear_reports_needed *= _BACK_OFF
        self._said_fits = deadline.fits
        return f"profilekit: {verdict(deadline, total)}"
