"""Splits the steps' time into unmarked pauses, a repeating pattern, and the pace that is left."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .._data.arrays import Floats, np
from .bins import END, GAP_SECONDS, SECONDS
from .forecast import PauseSchedule, by_steps
from .pace import Pace, fit_pace
from .pattern import PARTS, find_pattern
from .plan import Plan
from .spikes import sort_spikes, spike_seconds


class Fit(NamedTuple):
    pace: Pace
    unmarked: list[PauseSchedule]


def fit_bins(bins: Floats, origin: float, plan: Plan, marked: Collection[float]) -> Fit:
    """`marked` are the steps that a section came after."""
    edges = np.concatenate([[origin], bins[:, END]])
    work = edges[1:] - edges[:-1]
    excess = spike_seconds(bins, work)
    pattern = None
    if excess.any() and work[-1] < PARTS:
        # A short pattern has a time for each of its steps, so it holds the spikes too.
        pattern = find_pattern(edges[1:], bins[:, SECONDS], plan.steps_per_epoch, longest=PARTS)
    # A longer one would smear them, so single slow gaps stay out of it.
    apart = np.zeros(len(bins)) if pattern else np.minimum(excess, bins[:, GAP_SECONDS])
    if pattern := pattern or find_pattern(edges[1:], bins[:, SECONDS] - apart, plan.steps_per_epoch):
        work, excess = pattern.work(edges), apart
    spikes = sort_spikes(bins, origin, excess, plan, marked)
    unmarked = [by_steps(history, float(edges[-1])) for history in spikes.regular]
    return Fit(fit_pace(work, spikes, pattern), list(filter(None, unmarked)))
