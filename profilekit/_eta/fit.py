"""Splits the steps' time into unmarked pauses, a repeating pattern, and the pace that is left."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .._data.arrays import Floats, np
from .bins import END, GAP_SECONDS, SECONDS
from .cycle import find_cycle
from .pace import Pace, fit_pace
from .pauses import PauseHistory
from .plan import Plan
from .spikes import sort_spikes, spike_seconds


class Fit(NamedTuple):
    pace: Pace
    unmarked: list[PauseHistory]


def fit_bins(bins: Floats, origin: float, plan: Plan, marked: Collection[float]) -> Fit:
    """`marked` are the steps that a section came after. The first bin is warm-up, and shows no pattern."""
    edges = np.concatenate([[origin], bins[:, END]])
    work = edges[1:] - edges[:-1]
    excess = spike_seconds(bins, work)
    # A slow stretch of several gaps may belong to the pattern, so only single gaps are taken out.
    in_gaps = np.minimum(excess, bins[:, GAP_SECONDS])
    if cycle := find_cycle(edges[1:], (bins[:, SECONDS] - in_gaps).cumsum(), plan.steps_per_epoch):
        work, excess = cycle.work(edges), in_gaps
    spikes = sort_spikes(bins, origin, excess, plan, marked)
    return Fit(fit_pace(work, spikes, cycle), spikes.regular)
