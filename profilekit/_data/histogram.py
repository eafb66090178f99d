"""Durations counted in fixed logarithmic buckets, which merge by addition."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from .arrays import Floats, np

# Each bucket is 1% wider than the last, so its middle is within 0.5% of anything in it.
# Bucket 0 holds what is under a nanosecond, and the last one what is over three years.
_SHORTEST, _LONGEST = 1e-9, 1e8
_PER_E_FOLD = 1 / math.log(1.01)
_OFFSET = 1 - math.log(_SHORTEST) * _PER_E_FOLD
BUCKETS = 3936


def bucket_of(seconds: float) -> int:
    if _SHORTEST <= seconds <= _LONGEST:
        return int(math.log(seconds) * _PER_E_FOLD + _OFFSET)
    return bucket_of(_LONGEST) if seconds > _LONGEST else 0


def _middle(bucket: int) -> float:
    return math.exp((bucket + 0.5 - _OFFSET) / _PER_E_FOLD) if bucket else 0.0


class Histogram:
    """The count of each bucket that is in use. It is immutable."""

    __slots__ = ("_counts",)

    def __init__(self, counts: dict[int, int] | None = None) -> None:
        self._counts = counts or {}

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Histogram:
        return cls(dict(Counter(map(bucket_of, seconds))))

    @classmethod
    def of_array(cls, seconds: Floats, low: float, high: float) -> Histogram:
        """As `of`, but faster for a large batch. `low` and `high` are its minimum and maximum."""
        if low < _SHORTEST or high > _LONGEST:
            seconds = seconds.clip(_SHORTEST / 1.005, _LONGEST)
        first = max(0, bucket_of(low) - 1)  # numpy's logarithm may round the other way
        scaled = np.log(seconds)
        scaled *= _PER_E_FOLD
        scaled += _OFFSET - first
        counts = np.bincount(scaled.astype(np.intp))
        (used,) = counts.nonzero()
        return cls.from_sparse((used + first).tolist(), counts[used].tolist())

    @classmethod
    def from_sparse(cls, buckets: Sequence[int], counts: Sequence[int]) -> Histogram:
        return cls(dict(zip(buckets, counts, strict=True)))

    def sparse(self) -> tuple[list[int], list[int]]:
        """The used buckets and their counts."""
        buckets = sorted(filter(self._counts.get, self._counts))
        return buckets, list(map(self._counts.__getitem__, buckets))

    def __add__(self, other: Histogram) -> Histogram:
        if not self._counts or not other._counts:
            return self if self._counts else other
        counts = self._counts.copy()
        for bucket, count in other._counts.items():
            counts[bucket] = counts.get(bucket, 0) + count
        return Histogram(counts)

    def without(self, earlier: Histogram) -> Histogram:
        """The calls that have been added since it was `earlier`."""
        return Histogram(dict(Counter(self._counts) - Counter(dict(zip(*earlier.sparse(), strict=True)))))

    def without_longest(self) -> Histogram:
        return self.without(Histogram({max(self._counts, default=0): 1}))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Histogram) and self.sparse() == other.sparse()

    def __reduce__(self) -> tuple[object, ...]:
        return Histogram.from_sparse, self.sparse()

    def percentile(self, percent: float) -> float | None:
        """The shortest duration that at least `percent` of the calls do not exceed."""
        buckets, counts = self.sparse()
        if not buckets:
            return None
        cumulative = list(accumulate(counts))
        rank = max(1, math.ceil(round(cumulative[-1] * percent / 100, 9)))
        return _middle(buckets[bisect_left(cumulative, min(rank, cumulative[-1]))])

    def deviation(self) -> float | None:
        """The standard deviation of the calls, as far as the buckets resolve it."""
        if (calls := sum(self._counts.values())) < 2:
            return None
        middles = [(_middle(bucket), count) for bucket, count in self._counts.items()]
        mean = sum(middle * count for middle, count in middles) / calls
        return math.sqrt(sum((middle - mean) ** 2 * count for middle, count in middles) / (calls - 1))
