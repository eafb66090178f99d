"""Progress on one line."""

from __future__ import annotations

from collections.abc import Iterable

from .._data.figures import Figures
from . import progress, units

_SEPARATOR = " | "


def progress_line(
    figures: Figures, encoding: str = "ascii", columns: int | None = None, details: Iterable[str] = ()
) -> str:
    """ASCII unless told otherwise, as the text may be bound for any stream."""
    total, finish = figures.total_steps, progress.finish_time(figures, encoding)
    parts = {
        "step": f"Step {units.steps(figures.step, total)}",
        "done": progress.percent(figures.step, total) if total else None,
        "elapsed": None if total else f"Elapsed {units.duration(figures.elapsed)}",
        "epoch": f"Epoch {progress.epoch(figures)}" if figures.epoch else None,
        "pace": None if figures.step_time is None else progress.pace(figures),
        "details": _SEPARATOR.join(details),
        "eta": f"ETA {progress.eta(figures, encoding)}",
        "finish": finish and f"Ends {finish}",
    }

    def joined() -> str:
        return _SEPARATOR.join(filter(None, parts.values()))

    for least_useful in ("finish", "done", "elapsed", "epoch", "pace"):
        if columns is not None and len(joined()) > columns:
            del parts[least_useful]
    return joined()
