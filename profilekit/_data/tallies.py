"""What is known of each section and value. Both are immutable and merge with `+`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from .histogram import Histogram
from .keys import Path
from .maps import FrozenMap, PathMap

K = TypeVar("K")
T = TypeVar("T", "Section", "Value", float)

NO_UNITS: FrozenMap[str, float] = FrozenMap()


def ratio(amount: float, per: float) -> float | None:
    """`amount / per`, or `None` if there is nothing to divide by."""
    quotient = amount / per if per > 0 else math.nan
    return quotient if math.isfinite(quotient) else None


def rates_of(units: Mapping[str, float], seconds: float) -> FrozenMap[str, float | None]:
    return FrozenMap({name: ratio(amount, seconds) for name, amount in units.items()})


def add_into(totals: dict[K, T], more: Iterable[tuple[K, T]]) -> dict[K, T]:
    """Add each item to the one under the same key, in place."""
    for key, item in more:
        totals[key] = totals[key] + item if key in totals else item
    return totals


def _either(pick: Callable[[float, float], float], a: float | None, b: float | None) -> float | None:
    return b if a is None else a if b is None else pick(a, b)


@dataclass(frozen=True)
class Section:
    """The figures of one path. Times are seconds."""

    count: int = 0
    """Finished calls, failed ones included."""
    total: float = 0.0
    """All time inside the section, with open calls counted up to now."""
    min: float | None = None
    max: float | None = None
    histogram: Histogram = field(default_factory=Histogram, repr=False)
    errors: int = 0
    self_time: float = 0.0
    """The part of `total` that no section inside this one covers."""
    open_calls: int = 0
    open_time: float = 0.0
    passes: int = 0
    """How often `iterate` began a pass, such as an epoch."""
    first_wait: float = 0.0
    """The part of `total` spent starting those passes and waiting for their first items."""
    device_total: float | None = None
    """`total` on the device's clock: the work launched here, and the device's waits for the host."""
    device_calls: int = 0
    units: FrozenMap[str, float] = field(default_factory=lambda: NO_UNITS)
    """What `count` was given while this was the innermost open section."""
    last_wait: float = 0.0
    """The part of `total` spent ending the passes of `iterate`, as when a loader's workers stop."""

    @property
    def mean(self) -> float | None:
        """Time per finished call. It is capped at `max`, since `total` may hold time that is in no call."""
        mean = ratio(self.total - self.open_time, self.count)
        return mean if mean is None or self.max is None else min(mean, self.max)

    @property
    def counted_total(self) -> float:
        """The total that shares are taken from: the device's if there is one, since the host runs ahead."""
        return self.total if self.device_total is None else self.device_total

    @property
    def rates(self) -> FrozenMap[str, float | None]:
        """Units per second of this section."""
        return rates_of(self.units, self.total)

    def percentile(self, percent: float) -> float | None:
        """The nearest-rank percentile (0 to 100) of the finished calls, within 1%."""
        if not 0 <= percent <= 100:
            raise ValueError(f"a percentile is between 0 and 100, not {percent!r}")
        estimate = self.histogram.percentile(percent)
        if estimate is None or self.min is None or self.max is None:
            return None
        if percent in (0, 100):
            return self.max if percent else self.min
        return min(max(estimate, self.min), self.max)

    def __add__(self, other: Section) -> Section:
        return Section(
            count=self.count + other.count,
            total=self.total + other.total,
            min=_either(min, self.min, other.min),
            max=_either(max, self.max, other.max),
            histogram=self.histogram + other.histogram,
            errors=self.errors + other.errors,
            self_time=self.self_time + other.self_time,
            open_calls=self.open_calls + other.open_calls,
            open_time=self.open_time + other.open_time,
            passes=self.passes + other.passes,
            first_wait=self.first_wait + other.first_wait,
            last_wait=self.last_wait + other.last_wait,
            device_total=_either(lambda a, b: a + b, self.device_total, other.device_total),
            device_calls=self.device_calls + other.device_calls,
            units=FrozenMap(add_into(dict(self.units), other.units.items())) if other.units else self.units,
        )


@dataclass(frozen=True)
class Value:
    """The figures of one recorded value. NaN and infinity show in `last` and `nonfinite` only."""

    count: int = 0
    last: float | None = None
    min: float | None = None
    max: float | None = None
    sum: float = 0.0
    nonfinite: int = 0

    @classmethod
    def of(cls, batch: list[float]) -> Value:
        """The figures of a batch, which must not be empty."""
        total = sum(batch)
        finite = batch if math.isfinite(total) else list(filter(math.isfinite, batch))
        low, high = min(finite, default=None), max(finite, default=None)
        total = total if finite is batch else sum(finite, 0.0)
        return cls(len(batch), batch[-1], low, high, total, len(batch) - len(finite))

    @property
    def mean(self) -> float | None:
        return ratio(self.sum, self.count - self.nonfinite)

    def __add__(self, later: Value) -> Value:
        return Value(
            count=self.count + later.count,
            last=self.last if later.last is None else later.last,
            min=_either(min, self.min, later.min),
            max=_either(max, self.max, later.max),
            sum=self.sum + later.sum,
            nonfinite=self.nonfinite + later.nonfinite,
        )


def arrange(sections: Mapping[Path, Section]) -> PathMap[Section]:
    """Put each section before those inside it, add missing parents, and work out own times."""
    children: dict[Path, dict[Path, None]] = {}
    for path in sections:
        for depth in range(len(path)):
            children.setdefault(path[:depth], {})[path[: depth + 1]] = None
    arranged = {}
    waiting = list(reversed(children.get((), {})))
    while waiting:
        path = waiting.pop()
        section = sections.get(path) or Section()
        inside = children.get(path, {})
        own = max(0.0, section.total - sum(sections[child].total for child in inside if child in sections))
        arranged[path] = section if own == section.self_time else replace(section, self_time=own)
        waiting.extend(reversed(inside))
    return PathMap(arranged)


def with_device_times(
    sections: PathMap[Section], excess: Mapping[Path, float], restored: PathMap[Section]
) -> PathMap[Section]:
    """Set each section's `device_total`.

    `excess` is each path's own time on the device less that on the host. It covers only this process;
    `restored` holds the figures that a resume loaded.
    """
    inside: dict[Path, float] = {}
    for path, seconds in excess.items():
        add_into(inside, ((path[:depth], seconds) for depth in range(1, len(path) + 1)))
    for path, section in restored.items():
        if section.device_total is not None:
            inside[path] = inside.get(path, 0.0) + section.device_total - section.total
    return PathMap(
        (path, replace(each, device_total=max(0.0, each.total + inside[path]), device_calls=each.count))
        if path in inside
        else (path, each)
        for path, each in sections.items()
    )
