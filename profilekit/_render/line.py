"""Progress on one line."""

from __future__ import annotations

from collections.abc import Iterable

from .._data.figures import Figures
from . import progress, units


def progress_line(figures: Figures, encoding: str = "ascii", details: Iterable[str] = ()) -> str:
    """ASCII unless told otherwise: a caller's text may be bound for any stream."""
    step = f"Step {units.steps(figures.step, figures.total_steps)}"
    if figures.total_steps:
        parts = [f"{step} ({progress.percent(figures.step, figures.total_steps)})"]
    else:
        parts = [step, f"Elapsed {units.duration(figures.elapsed)}"]
    if figures.epoch:
        parts.append(f"Epoch {progress.epoch(figures)}")
    if figures.step_time is not None:
        parts.append(progress.pace(figures))
    parts += [*details, f"ETA {progress.eta(figures, encoding)}"]
    if finish := progress.finish_time(figures, encoding):
        parts.append(f"Ends {finish}")
    return " | ".join(parts)
