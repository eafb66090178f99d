"""The difference between two moments of one run."""

from __future__ import annotations

import math

from .._data.figures import Figures, Interval, Lap, Resources
from .._data.maps import FrozenMap, KeyMap, PathMap
from .._data.tallies import Section, Value, ratio

_NO_SECTION = Section()
_NO_VALUE = Value()


def between(earlier: Figures, later: Figures) -> Interval:
    """What happened from one snapshot to a later one, as a progress report shows it."""
    sections_before = dict(earlier.sections.items())
    laps = {}
    for path, now in later.sections.items():
        then = sections_before.get(path, _NO_SECTION)
        seconds = (now.total - now.open_time) - (then.total - then.open_time)
        if now.count > then.count or seconds > 1e-9:
            calls = max(0, now.count - then.count)
            # The device lags behind the host, so it has finished another number of calls.
            on_device = (now.device_total or 0.0) - (then.device_total or 0.0)
            device_total = ratio(on_device * calls, now.device_calls - then.device_calls)
            laps[path] = Lap(calls, max(0.0, seconds), device_total)
    values_before = dict(earlier.values.items())
    means = {
        key: _mean_since(before, value)
        for key, value in later.values.items()
        if value.count > (before := values_before.get(key, _NO_VALUE)).count
    }
    start = later.loop_marks.start  # set-up is no part of the first steps' pace
    began = max(earlier.elapsed, start.elapsed if start and later.step > earlier.step else 0.0)
    return Interval(
        seconds=max(0.0, later.elapsed - began),
        steps=max(0, later.step - earlier.step),
        sections=PathMap(laps),
        values=KeyMap(means),
        units=FrozenMap({name: done - earlier.units.get(name, 0) for name, done in later.units.items()}),
        device_busy=_busy_since(earlier.resources, later.resources),
    )


def _busy_since(before: Resources, now: Resources) -> float | None:
    seconds = now.device_seconds - before.device_seconds
    if now.device_busy is None or before.device_busy is None or seconds <= 0:
        return now.device_busy
    busy_seconds = now.device_busy * now.device_seconds - before.device_busy * before.device_seconds
    return min(1.0, max(0.0, busy_seconds / seconds))


def _mean_since(before: Value, now: Value) -> float:
    if now.nonfinite > before.nonfinite:
        return now.last if now.last is not None and math.isinf(now.last) else math.nan
    return (now.sum - before.sum) / (now.count - before.count)
