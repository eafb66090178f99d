"""How far a run is and when it will end, as short text."""

from __future__ import annotations

import time
from collections.abc import Iterable

from .._data.figures import Deadline, Figures
from . import units
from .text import printable

_HOUR = 3600
_DAY = 24 * _HOUR


def percent(done: int, total: int) -> str:
    """The progress as a percentage, rounded down so that 100% means finished."""
    return f"{min(100, 100 * done // total)}%"


def epoch(figures: Figures) -> str:
    return units.steps(figures.epoch or 1, figures.epochs)


def pace(figures: Figures) -> str:
    """Wall time per step since the last report, or over the loop if no step has ended since."""
    return f"{units.duration(figures.interval.step_time or figures.step_time)}/step"


def eta(figures: Figures, encoding: str) -> str:
    """`9m 42s ± 25s`, with half the width of the range."""
    if figures.eta is None:
        return "N/A"
    low, high = figures.eta_range or (0.0, 0.0)
    margin = (high - low) / 2
    if margin <= 0.5:
        return units.clock_span(figures.eta)
    return f"{units.clock_span(figures.eta)} {plus_or_minus(encoding)} {_roughly(margin)}"


def plus_or_minus(encoding: str) -> str:
    return "±" if printable("±", encoding) == "±" else "+/-"


def _roughly(seconds: float) -> str:
    for unit, size, limit in (("s", 1, 99.5), ("m", 60, 99.5), ("h", _HOUR, 47.5)):
        if seconds / size < limit:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds / _DAY:.0f}d"


def finish_time(figures: Figures, encoding: str) -> str | None:
    """The local time of the last step, when that is between an hour and a year away."""
    if figures.eta is None or figures.taken_at is None or not _HOUR < figures.eta < 365 * _DAY:
        return None
    end = time.localtime(figures.taken_at + figures.eta)
    today = end[:3] == time.localtime(figures.taken_at)[:3]
    day = "" if today else "%a " if figures.eta < 6 * _DAY else "%b %d "
    return printable(time.strftime(f"{day}%H:%M", end), encoding)


def deadline_text(deadline: Deadline, total_steps: int) -> str:
    if deadline.fits:
        return f"will finish within the time limit, which is {units.clock_span(deadline.seconds_left)} away"
    miss = f"will miss the time limit by {units.clock_span(max(1.0, deadline.overrun or 0.0))}"
    if deadline.last_step is None or deadline.last_step >= total_steps:
        return f"{miss}, in the work after the last step"
    return f"{miss}, reaching step {units.steps(deadline.last_step, total_steps)}"


_SEPARATOR = " | "


def progress_line(
    figures: Figures, encoding: str = "ascii", columns: int | None = None, details: Iterable[str] = ()
) -> str:
    """A report on one line, less whatever does not fit. It is ASCII unless an encoding is given."""
    total, finish = figures.total_steps, finish_time(figures, encoding)
    parts = {
        "step": f"Step {units.steps(figures.step, total)}",
        "done": percent(figures.step, total) if total else None,
        "elapsed": None if total else f"Elapsed {units.duration(figures.elapsed)}",
        "epoch": f"Epoch {epoch(figures)}" if figures.epoch else None,
        "pace": None if figures.step <= figures.start_step else pace(figures),
        "details": _SEPARATOR.join(details),
        "eta": f"ETA {eta(figures, encoding)}",
        "finish": finish and f"Ends {finish}",
    }

    def joined() -> str:
        return _SEPARATOR.join(filter(None, parts.values()))

    for least_useful in ("finish", "done", "elapsed", "epoch", "pace"):
        if columns is not None and len(joined()) > columns:
            del parts[least_useful]
    return joined()
