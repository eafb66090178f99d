"""A pattern of step times that repeats, as when each epoch's batches are sorted by length."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from .._data.arrays import Floats, np
from .period import find_period

# The pattern has one step time for each of this many equal parts of its period.
PARTS = 48
# How strongly neighbouring parts are pulled together. This fills in the parts that no bin tells apart.
_STIFFNESS = 0.02
# A pattern that moves the work by less than this share of a period adds more noise than it removes.
_LEAST_SWING = 0.02

_SHARES = [part / PARTS for part in range(PARTS + 1)]


@functools.cache
def _roughness() -> Floats:
    neighbours = np.eye(PARTS) - np.roll(np.eye(PARTS), 1, axis=1)
    return neighbours.T @ neighbours


class Pattern(NamedTuple):
    """Measures steps as work: an average step is 1, and one that takes twice as long is 2."""

    period: float
    # How far the work is ahead of the steps, at the edges of the period's parts.
    ahead: Floats

    def work(self, steps: Floats) -> Floats:
        """The work between each of these steps and the next."""
        ahead = np.interp(steps / self.period % 1, _SHARES, self.ahead)
        work: Floats = steps[1:] - steps[:-1] + (ahead[1:] - ahead[:-1])
        return work


def find_pattern(
    edges: Floats, seconds: Floats, steps_per_epoch: int | None, longest: float = math.inf
) -> Pattern | None:
    """`seconds` are those of the bins that end at `edges`. The first is warm-up, and shows no pattern."""
    totals = seconds.cumsum()
    period = find_period(edges, totals, steps_per_epoch)
    if period is None or period > longest:
        return None
    shape = _shape(edges, _extra_work(edges, totals, period), period)
    ahead = np.concatenate([[0.0], (shape - 1).cumsum() / PARTS])
    return Pattern(period, ahead * period) if ahead.max() - ahead.min() > _LEAST_SWING else None


def _extra_work(edges: Floats, totals: Floats, period: float) -> Floats:
    """Each bin's work less its steps, at the pace of the periods around it, since the pace may change."""
    steps, done = edges[1:] - edges[:-1], edges[-1] - edges[0]
    # Whole periods that cover at least four bins.
    span = period * np.ceil(4 * done / len(steps) / period)
    starts = (edges[1:] - (steps + span) / 2).clip(edges[0], edges[-1] - span)
    paces = (np.interp(starts + span, edges, totals) - np.interp(starts, edges, totals)) / span
    least = 1e-6 * (totals[-1] - totals[0]) / done
    extra: Floats = (totals[1:] - totals[:-1]) / np.maximum(paces, least) - steps
    return extra


def _shape(edges: Floats, extra_work: Floats, period: float) -> Floats:
    """The work of a step in each part, by least squares.

    Bins end at other places in each period, so together they show detail that is finer than one bin.
    """
    turns, share = np.divmod(edges / period, 1)
    passes = turns[:, None] + (share[:, None] * PARTS - np.arange(PARTS)).clip(0, 1)
    # How many of each bin's steps lie in each part.
    parts = (passes[1:] - passes[:-1]) * (period / PARTS)
    # Later bins weigh more, since warm-up lingers in the first period.
    weighted = parts.T * ((edges[1:] - edges[0]) / (edges[-1] - edges[0]) / (edges[1:] - edges[:-1]))
    pull = _STIFFNESS * period / PARTS * _roughness()
    shape: Floats = 1 + np.linalg.solve(weighted @ parts + pull, weighted @ extra_work)
    shape = np.maximum(shape, 0.01)  # no step is free
    return shape / float(shape.mean())
