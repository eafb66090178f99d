"""When to say whether the run will meet its time limit.

A pickled `Log` names this module and its class, so neither can be moved or renamed.
"""

from __future__ import annotations

from .._data.figures import Figures
from .._render.progress import deadline_text

_BACK_OFF = 4


class Verdicts:
    """Decides when a text output says whether the run will fit its time limit.

    A miss is said at once. It is taken back only when the ETA's whole range fits, and each time that must
    hold for more reports in a row, so that a close call does not flip back and forth.
    """

    def __init__(self) -> None:
        self._said_fits: bool | None = None
        self._clear_reports = 0
        self._clear_reports_needed = 1

    def news(self, figures: Figures) -> str | None:
        """The line to print with this report, if the answer has changed."""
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
        return f"profilekit: {deadline_text(deadline, total)}"
