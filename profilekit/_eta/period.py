"""Finds after how many steps the step times repeat, by comparing the run with its own past."""

from __future__ import annotations

from .._data.arrays import Floats, Integers, np

# The run repeats if it matches its past by this many standard errors, and at least this well.
_CLEAR = 4.0
_LEAST_MATCH = 0.4
# Fewer bins than this can match by chance.
_LEAST_OVERLAP = 6
# Multiples of the period match too, so it is the shortest lag with this share of the best match.
_NEAR_BEST = 0.8


def find_period(edges: Floats, totals: Floats, steps_per_epoch: int | None) -> int | None:
    """`totals` are the running totals of seconds at the steps in `edges`. The epoch is tried first."""
    count = len(edges) - 1
    if count < 2 * _LEAST_OVERLAP or totals[-1] <= totals[0]:
        return None
    width = float(edges[-1] - edges[0]) / count
    even = np.interp(edges[0] + width * np.arange(count + 1), edges, totals)
    # The logarithm tames stalls, and the added tenth tames steps that the clock did not see.
    match = _match(np.log(even[1:] - even[:-1] + (totals[-1] - totals[0]) / count / 10))
    overlaps = np.arange(count, _LEAST_OVERLAP, -1)
    is_clear = match > np.maximum(_LEAST_MATCH, np.tanh(_CLEAR / np.sqrt(overlaps)))
    if not is_clear.any():
        return None
    if steps_per_epoch:
        # An epoch is seldom a whole number of bins, but some multiple of it nearly is.
        epoch = max(1.0, steps_per_epoch / width)
        if is_clear[np.arange(epoch + 0.5, len(match) - 0.25, epoch).astype(int)].any():
            return steps_per_epoch
    # The less of a second period has been seen, the better it must match: a slow spell resembles warm-up.
    is_clear &= match > 1 - overlaps / count
    inner = match[1:-1]
    peaks = 1 + np.flatnonzero(is_clear[1:-1] & (inner >= match[:-2]) & (inner > match[2:]))
    return round(_shortest_lag(match, peaks) * width) if len(peaks) else None


def _match(values: Floats) -> Floats:
    """For each lag from 0, how well the values repeat those that far back: 1 is exactly, 0 is by chance."""
    count, values = len(values), values - values[-1]

    def sums(one: Floats, other: Floats) -> Floats:
        """For each lag, the sum of the products of the pairs that far apart, taken both ways round."""
        products = np.correlate(one, other, "full")
        return (products[count - 1 :] + products[count - 1 :: -1])[:-_LEAST_OVERLAP]

    # Early values weigh less, since warm-up does not repeat.
    weights = np.square(np.arange(1.0, count + 1))
    weighted, pairs = weights * values, sums(weights, weights)
    mean, square = sums(weighted, weights) / pairs, sums(weighted * values, weights) / pairs
    mismatch = square - sums(weighted, weighted) / pairs
    # A slow change matches at any short lag, so a lag must also do better than the shorter ones.
    shorter = mismatch.cumsum() / np.maximum(np.arange(len(mismatch)), 1)
    chance = np.minimum(square - mean**2, shorter)
    match: Floats = (chance - mismatch) / np.maximum(chance, 1e-9)
    return match


def _shortest_lag(match: Floats, peaks: Integers) -> float:
    lag = _summit(match, int(peaks[np.argmax(match[peaks] >= _NEAR_BEST * match[peaks].max())]))
    # The peak at a multiple gives the lag more exactly. Doubling keeps the next one within reach.
    turns = 1
    while (more := min(2 * turns, int(0.75 * len(match) / lag))) > turns:
        turns = more
        nearest = int(peaks[abs(peaks - turns * lag).argmin()])
        if abs(nearest - turns * lag) < max(1.0, lag / 8):
            lag = _summit(match, nearest) / turns
    return lag


def _summit(match: Floats, peak: int) -> float:
    """The top of the parabola through a peak and its neighbours."""
    before, top, after = match[peak - 1 : peak + 2]
    return peak + float((after - before) / ((top - before) + (top - after))) / 2
