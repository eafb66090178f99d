"""The whole run's step times, in a bounded number of bins."""

from __future__ import annotations

import math

from .._data.arrays import Floats, np

# Bins double in width as the run grows, so one never spans more than 1/128 of it.
MAX_BINS = 256
# A bin is a row: its last step and its seconds, then the same and the width of its slowest gap.
# A gap is the stretch between two marks. Keeping the slowest is what locates unmarked pauses.
END, SECONDS, GAP_END, GAP_SECONDS, GAP_STEPS = range(5)


class StepBins:
    def __init__(self, origin: float) -> None:
        self.origin = origin
        self.bins: Floats = np.empty((0, 5))
        # The steps in the latest gap, which the next is expected to repeat.
        self.stride = 1.0

    @property
    def step(self) -> float:
        return float(self.bins[-1, END]) if len(self.bins) else self.origin

    def extend(self, ends: Floats, seconds: Floats) -> None:
        """Add gaps. The bins depend on the marks alone, not on how they were batched."""
        last, end = self.step, float(ends[-1])
        steps = differences(ends, last)
        self.stride = float(steps[-1])
        width = self._width(end)
        if len(self.bins) and width == self._width(last) and end <= self._bin_end(last, width):
            slowest, row = (seconds / steps).argmax(), self.bins[-1]
            row[END], row[SECONDS] = end, row[SECONDS] + seconds.sum()
            if seconds[slowest] / steps[slowest] > row[GAP_SECONDS] / row[GAP_STEPS]:
                row[GAP_END:] = ends[slowest], seconds[slowest], steps[slowest]
        else:
            gaps = np.array([ends, seconds, ends, seconds, steps])
            self.bins = _merged(np.concatenate([self.bins.T, gaps], axis=1), self.origin, width)

    def add(self, first: float, last: float, seconds: float) -> None:
        """Spread seconds, which may be negative, over steps that are already here."""
        bins = self.bins
        shares = differences(np.interp(bins[:, END], [first, last], [0.0, 1.0]), 0.0)
        bins[:, SECONDS] += seconds * shares
        inside = (first < bins[:, GAP_END]) & (bins[:, GAP_END] <= last)
        bins[:, GAP_SECONDS] += seconds * inside * bins[:, GAP_STEPS] / (last - first)
        np.maximum(bins, 0.0, out=bins)

    def full_bins(self) -> Floats:
        """All but a last one that the next gap would still fall in."""
        step = self.step
        filling = len(self.bins) > 1 and step + self.stride <= self._bin_end(step, self._width(step))
        return self.bins[:-1] if filling else self.bins

    def _width(self, step: float) -> float:
        return 2.0 ** math.ceil(math.log2(max(1.0, (step - self.origin) / MAX_BINS)))

    def _bin_end(self, step: float, width: float) -> float:
        return self.origin + math.ceil((step - self.origin) / width) * width


def differences(values: Floats, before: float) -> Floats:
    """`np.diff` with `prepend`, at a fifth of the cost."""
    result = values - before
    np.subtract(values[1:], values[:-1], out=result[1:])
    return result


def quantile(values: Floats, share: float) -> float:
    """`np.quantile` without interpolation, at a tenth of the cost."""
    return float(np.sort(values)[int((len(values) - 1) * share)])


def _merged(columns: Floats, origin: float, width: float) -> Floats:
    places = np.ceil((columns[END] - origin) / width)
    firsts = np.flatnonzero(differences(places, -1.0))
    stops = np.append(firsts[1:], len(places))
    paces = columns[GAP_SECONDS] / columns[GAP_STEPS]
    slowest = np.flatnonzero(paces == np.repeat(np.maximum.reduceat(paces, firsts), stops - firsts))
    bins: Floats = columns.T[slowest[np.searchsorted(slowest, firsts)]]
    bins[:, END] = columns[END, stops - 1]
    bins[:, SECONDS] = np.add.reduceat(columns[SECONDS], firsts)
    return bins
