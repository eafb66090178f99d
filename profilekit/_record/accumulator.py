"""Collecting one path's raw samples, and folding them into its `Section`."""

from __future__ import annotations

import math

from .._data import arrays
from .._data.histogram import Histogram
from .._data.maps import FrozenMap
from .._data.tallies import Section, add_into
from .._threads import LOCK
from .timers import BATCH

# What rounding may leave of a total that has been taken back.
_RESIDUE = 1e-9
# numpy is faster from this many calls on.
_WORTH_NUMPY = 48


class Accumulator:
    """All that has been recorded for one path in one thread.

    That thread writes with no lock while another may be folding. This is exact without a GIL too:
    the lists are only appended to and cut from the front, and folding only reads the running sums.
    """

    __slots__ = (
        "_calls",
        "_folded_sums",
        "_folded_units",
        "_section",
        "_summed",
        "_sums",
        "samples",
        "units",
    )

    def __init__(self) -> None:
        # Calls that are not yet folded. Those in `_calls` have had their time added apart.
        self.samples: list[float] = []
        self._calls: list[float] = []
        # Running sums, by `Section` field and by unit, and how much of each is in `_section`.
        self._sums: dict[str, float] = {}
        self.units: dict[str, float] = {}
        self._folded_sums: dict[str, float] = {}
        self._folded_units: dict[str, float] = {}
        self._section: Section | None = None
        # How many samples `seconds` has added up, and their sum. It holds until a fold replaces the dict.
        self._summed = self._folded_sums, 0, 0.0

    def add(self, field: str, amount: float) -> None:
        """Add to one of the `Section`'s sums, such as `total` or `errors`, without counting a call."""
        try:
            self._sums[field] += amount
        except KeyError:
            self._sums[field] = amount

    def add_call(self, seconds: float) -> None:
        """Count a call of this length, whose time is in the total already."""
        self._calls.append(seconds)
        if len(self._calls) >= BATCH:
            self.fold()

    def add_pass(self, first_wait: float) -> None:
        """Count a pass over a loader, which took this long to start and give its first item."""
        self.add("passes", 1)
        self.add("first_wait", first_wait)

    def merge(self, section: Section) -> None:
        """Add finished figures. Any thread may call this."""
        with LOCK:
            self._section = self._section + section if self._section else section

    def take_back(self, seconds: float) -> None:
        """Remove time from the total. A section that is left with nothing is no longer listed."""
        self.add("total", -seconds)
        if not self.calls() and self.seconds() < _RESIDUE:
            self.take()

    def seconds(self) -> float:
        """The closed time so far."""
        with LOCK:
            folded = self._folded_sums
            _, count, total = self._summed if self._summed[0] is folded else (None, 0, 0.0)
            new = self.samples[count:]
            total += sum(new)
            self._summed = folded, count + len(new), total
            unfolded = total + self._sums.get("total", 0.0) - folded.get("total", 0.0)
            return unfolded + (self._section.total if self._section else 0.0)

    def calls(self) -> int:
        return len(self.samples) + len(self._calls) + (self._section.count if self._section else 0)

    def counted(self) -> dict[str, float]:
        """The units so far."""
        unfolded = _growth(self.units.copy(), self._folded_units)
        return add_into(dict(self._section.units), unfolded.items()) if self._section else unfolded

    def fold(self) -> Section | None:
        """Bring the `Section` up to date, and return it; None if nothing has been recorded."""
        with LOCK:
            while True:
                before, samples, calls = self._section, self.samples[:], self._calls[:]
                sums, units = self._sums.copy(), self.units.copy()
                new_sums, new_units = _growth(sums, self._folded_sums), _growth(units, self._folded_units)
                if not (samples or calls or new_sums or new_units):
                    return before
                batch = _section_of(samples, calls, new_sums, new_units)
                after, sample_count, call_count = (
                    before + batch if before else batch,
                    len(samples),
                    len(calls),
                )
                if self._section is before:  # or else a signal handler on this thread has folded
                    # There is no call between these lines, so Ctrl-C cannot come between them.
                    self._section, self._folded_sums, self._folded_units = after, sums, units
                    del self.samples[:sample_count], self._calls[:call_count]
                    return after

    def take(self) -> Section | None:
        """Return the figures so far, and start again from nothing."""
        with LOCK:
            section, self._section = self.fold(), None
            return section


def _growth(now: dict[str, float], before: dict[str, float]) -> dict[str, float]:
    return {name: amount - before.get(name, 0) for name, amount in now.items() if amount != before.get(name)}


def _section_of(
    samples: list[float], calls: list[float], sums: dict[str, float], units: dict[str, float]
) -> Section:
    total = sums.get("total", 0.0)
    low = high = None
    histogram = Histogram()
    durations = samples + calls if calls else samples
    if len(durations) >= _WORTH_NUMPY and arrays.is_loaded():
        array = arrays.as_array(durations)
        total += float(array[: len(samples)].sum())
        low, high = float(array.min()), float(array.max())
        histogram = Histogram.of_array(array, low, high)
    elif durations:
        total += math.fsum(samples)
        low, high, histogram = float(min(durations)), float(max(durations)), Histogram.of(durations)
    return Section(
        count=len(samples) + len(calls),
        total=total,
        min=low,
        max=high,
        histogram=histogram,
        errors=int(sums.get("errors", 0)),
        self_time=total,
        passes=int(sums.get("passes", 0)),
        first_wait=sums.get("first_wait", 0.0),
        last_wait=sums.get("last_wait", 0.0),
        units=FrozenMap(units),
    )
