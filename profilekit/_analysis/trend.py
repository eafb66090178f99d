"""Whether a loop's steps grow slower, and in which section. Pauses are left out."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._data.arrays import Floats, np
from .._data.figures import Figures
from .._data.keys import OPTIMIZER, Path, in_pause
from .._data.loop import weighted_median
from .usage import cores_used, share_denied

_SLICES = 12
_SLOWER = 1.3
# Later points of the history are wider apart, so spikes lift their medians. The means must rise too.
_SLOWER_ON_AVERAGE = 1.2
# The pace at the very start is measured over this part of the steps.
_FIRST_PART = 0.04
_MUCH_OF_A_STEP = 0.1
_QUEUED_STEPS = 40


class Slowdown(NamedTuple):
    early: float
    late: float
    """Seconds per step at the start, and in the last quarter."""
    lost: dict[Path, float]
    """What keeping the early pace would have saved, by the path in which it was lost."""
    evenness: float
    """Of the paths that hold much of a step: 1 if all grew by the step's factor, 0 if one did not grow."""
    denied: float = 0.0
    """The share of the late steps spent waiting for a core, if that explains most of the loss."""


def find_slowdown(figures: Figures) -> Slowdown | None:
    """The costliest within any one training."""
    if (segments := figures.loop.segments) is None:
        return None
    # Until a device's queue is full, the host's steps are faster than the device's.
    filling = min(max(_QUEUED_STEPS, segments.steps.sum() / 4), 5 * _QUEUED_STEPS) * figures.has_device_times
    is_steady = segments.steps.cumsum() > filling
    trainings = (
        is_steady & (segments.trainings == each) for each in set(segments.trainings.tolist()) if each >= 0
    )
    found = (
        _slowdown(
            figures,
            segments.steps[each],
            segments.seconds[each],
            segments.steps[each].sum() / segments.steps.sum(),
        )
        for each in trainings
        if each.sum() >= _SLICES
    )
    slowdown = max(filter(None, found), key=lambda each: sum(each.lost.values()), default=None)
    return slowdown and slowdown._replace(denied=_denied(figures, slowdown))


def _denied(figures: Figures, slowdown: Slowdown) -> float:
    (start, end), history = figures.loop.span, figures.resources.history
    quarter = (end - start) / 4
    early_end = start + quarter * slowdown.early / slowdown.late
    early, late = (
        share_denied(history, start, early_end) or 0.0,
        share_denied(history, end - quarter, end) or 0.0,
    )
    # The program's own workers and threads may be what took the cores.
    own, cores = sum(cores_used(history, end - quarter, end) or ()), figures.resources.cores or 1
    is_explained = late - early >= (1 - slowdown.early / slowdown.late) / 2 and own < 0.85 * cores
    return late if is_explained else 0.0


def _slowdown(figures: Figures, steps: Floats, seconds: Floats, part_of_loop: float) -> Slowdown | None:
    """It compares medians, so that neither one stall nor a spike that recurs is taken for a trend."""
    working = np.array([not in_pause(path, figures.pause_keys) for path in figures.loop.own])
    # The first column is the whole step; then comes each path.
    paces = np.column_stack([seconds @ working, seconds * working]) / steps[:, None]
    ends = steps.cumsum() / steps.sum()

    def weights(start: float, end: float) -> Floats:
        overlap: Floats = np.minimum(ends, end) - np.maximum(ends - steps / steps.sum(), start)
        return overlap.clip(0)

    def pace(start: float, end: float) -> Floats:
        return weighted_median(paces, weights(start, end))

    first, last = pace(0, 0.25), pace(0.75, 1)
    growth = (last - first)[1:].clip(0)
    means_agree = weights(0, 0.25) @ paces[:, 0] * _SLOWER_ON_AVERAGE <= weights(0.75, 1) @ paces[:, 0]
    if not (0 < first[0] * _SLOWER <= last[0] and means_agree and growth.any()):
        return None
    # Steady growth has raised the first quarter already, so follow its slope back to the start.
    slope = max(0.0, pace(0.25, 0.5)[0] - first[0]) / 0.25
    early = min(first[0], max(pace(0, part)[0] - slope * part / 2 for part in (_FIRST_PART, 0.25)))
    slices = np.array([pace(part / _SLICES, (part + 1) / _SLICES)[0] for part in range(_SLICES)])
    lost = (np.minimum(slices, 2 * last[0]).mean() - early) * figures.loop.steps * part_of_loop
    by_path = dict(zip(figures.loop.own, (lost * growth / growth.sum()).tolist(), strict=True))
    # The optimizer's cost stays the same when a step does more work.
    large = (first[1:] >= _MUCH_OF_A_STEP * first[0]) & [OPTIMIZER not in path for path in figures.loop.own]
    least = (last[1:][large] / first[1:][large]).min() if large.sum() > 1 else 1.0
    return Slowdown(early, last[0], by_path, math.log(max(1.0, least), last[0] / first[0]))
