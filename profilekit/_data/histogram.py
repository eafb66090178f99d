"""Durations counted in fixed logarithmic buckets, which merge by addition."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Each bucket is 1% wider than the last, so its middle is within 0.5% of anything in it.
# Bucket 0 holds what is under a nanosecond, and the last one what is over three years.
_SHORTEST, _LONGEST = 1e-9, 1e8
_PER_E_FOLD = 1 / math.log(1.01)
_OFFSET = 1 - math.log(_SHORTEST) * _PER_E_FOLD
BUCKETS = 3936


def bucket_of(seconds: float) -> int:
    if seconds < _SHORTEST:
        return 0
    return int(math.log(min(seconds, _LONGEST)) * _PER_E_FOLD + _OFFSET)


def _middles(buckets: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.where(buckets > 0, np.exp((buckets + 0.5 - _OFFSET) / _PER_E_FOLD), 0.0)


class Histogram:
    """Immutable. Holds only the span of buckets that is in use."""

    __slots__ = ("counts", "first")

    def __init__(self, first: int = 0, counts: NDArray[np.int64] | None = None) -> None:
        self.first = first
        self.counts = np.zeros(0, np.int64) if counts is None else counts

    @classmethod
    def of(cls, seconds: NDArray[np.float64], low: float, high: float) -> Histogram:
        """`bucket_of` for a whole batch, given its minimum and maximum."""
        if low < _SHORTEST or high > _LONGEST:
            seconds = seconds.clip(_SHORTEST / 1.005, _LONGEST)
        first = max(0, bucket_of(low) - 1)  # numpy's logarithm may round the other way
        scaled = np.log(seconds)
        scaled *= _PER_E_FOLD
        scaled += _OFFSET - first
        return cls(first, np.bincount(scaled.astype(np.intp)))

    @classmethod
    def from_sparse(cls, buckets: Sequence[int], counts: Sequence[int]) -> Histogram:
        if not len(buckets):
            return cls()
        index = np.asarray(buckets)
        first = int(index.min())
        dense = np.zeros(int(index.max()) - first + 1, np.int64)
        dense[index - first] = counts
        return cls(first, dense)

    def sparse(self) -> tuple[list[int], list[int]]:
        """The used buckets and their counts."""
        used = np.flatnonzero(self.counts)
        return (used + self.first).tolist(), self.counts[used].tolist()

    def __add__(self, other: Histogram) -> Histogram:
        if not len(self.counts) or not len(other.counts):
            return self if len(self.counts) else other
        first = min(self.first, other.first)
        end = max(self.first + len(self.counts), other.first + len(other.counts))
        counts = np.zeros(end - first, np.int64)
        for part in (self, other):
            counts[part.first - first : part.first - first + len(part.counts)] += part.counts
        return Histogram(first, counts)

    def without(self, earlier: Histogram) -> Histogram:
        """The calls that have been added since it was `earlier`."""
        remaining = self + Histogram(earlier.first, -earlier.counts)
        return Histogram(remaining.first, remaining.counts.clip(0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Histogram) and self.sparse() == other.sparse()

    def __reduce__(self) -> tuple[object, ...]:
        return Histogram.from_sparse, self.sparse()

    def percentile(self, percent: float) -> float | None:
        """The shortest duration that at least `percent` of the calls do not exceed."""
        if not len(self.counts):
            return None
        cumulative = self.counts.cumsum()
        rank = max(1, math.ceil(round(int(cumulative[-1]) * percent / 100, 9)))
        return float(_middles(np.asarray(self.first + cumulative.searchsorted(rank))))

    def deviation(self) -> float | None:
        """The standard deviation of the calls, as far as the buckets resolve it."""
        if self.counts.sum() < 2:
            return None
        middles = _middles(np.arange(self.first, self.first + len(self.counts)))
        return math.sqrt(np.cov(middles, fweights=self.counts))
