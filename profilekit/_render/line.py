"""Progress on one line."""

from __future__ import annotations

from .._data.figures import Figures
from . import units


def progress_line(figures: Figures) -> str:
    eta = "N/A" if figures.eta is None else units.clock_span(figures.eta)
    pace = units.duration(figures.interval.step_time or figures.step_time)
    return f"Step {units.steps(figures.step, figures.total_steps)} | {pace}/step | ETA {eta}"
