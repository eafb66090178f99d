"""Reading the history of a run's resources: which readings are the loop's, and how it used the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from .._data.figures import Usage

# The system counts CPU time in hundredths of a second.
_LEAST_SECONDS = 0.2


def _ends(history: Sequence[Usage], start: float, end: float) -> tuple[Usage, Usage] | None:
    """The first and last readings between two elapsed times, if they are far enough apart."""
    inside = [usage for usage in history if start <= usage.elapsed <= end + 1e-3]
    return (
        (inside[0], inside[-1])
        if inside and inside[-1].elapsed - inside[0].elapsed >= _LEAST_SECONDS
        else None
    )


def readings_in_loop(history: Sequence[Usage]) -> list[Usage]:
    """The readings at which the step had advanced. That leaves out set-up, and what follows the last step."""
    return [now for before, now in pairwise(history) if now.step > before.step]


def cores_used(history: Sequence[Usage], start: float, end: float) -> tuple[float, float] | None:
    """The cores that the main process and its workers each kept busy, between two elapsed times."""
    if (ends := _ends(history, start, end)) is None:
        return None
    first, last = ends
    seconds = last.elapsed - first.elapsed
    return max(0.0, last.cpu - first.cpu) / seconds, max(0.0, last.workers_cpu - first.workers_cpu) / seconds


def share_denied(history: Sequence[Usage], start: float, end: float) -> float | None:
    """The share of that time for which the loop's thread was ready to run, and had no core."""
    ends = _ends(history, start, end)
    if ends is None or ends[0].cpu_denied is None or ends[1].cpu_denied is None:
        return None
    return max(0.0, ends[1].cpu_denied - ends[0].cpu_denied) / (ends[1].elapsed - ends[0].elapsed)
