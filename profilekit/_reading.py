"""From a recorder's raw figures to a `Snapshot`."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from ._data.figures import Deadline, Figures, Place
from ._data.keys import EVAL
from ._data.maps import FrozenMap, KeyMap
from ._data.tallies import add_into, arrange
from ._eta import Forecast
from ._record.folding import LOCK
from ._record.recorder import Recorder


def read(
    recorder: Recorder, total_steps: int | None, limit: float | None, children: Iterable[Figures], wait: bool
) -> dict[str, Any]:
    """Fields of `Figures`. `limit` is a reading of the clock; `wait` allows waiting for a device."""
    recorder.mend()
    values, units = dict(recorder.values.read(wait).items()), recorder.units.read(wait)
    progress, top = recorder.progress, recorder.foreground.top
    with LOCK:
        now, foreground, background = recorder.lanes.read(recorder.clock)
        step = progress.step
        forecast = progress.forecast(top, now, total_steps) if total_steps else None
    for child in children:
        add_into(background, child.sections.items())
        add_into(values, child.values.items())
        add_into(units, child.units.items())
    return {
        "step": step,
        "elapsed": max(0.0, now - progress.origin),
        "taken_at": time.time(),
        "eta": forecast and forecast.seconds,
        "eta_range": forecast and (forecast.low, forecast.high),
        "deadline": None if limit is None else _deadline(limit - now, forecast),
        "foreground": foreground,
        "background": arrange(background),
        "values": KeyMap(values),
        "units": FrozenMap(units),
        "place": Place(top.path, max(0.0, now - top.start)) if top.path else None,
        "evaluation": _evaluation(recorder),
    }


def _deadline(seconds_left: float, forecast: Forecast | None) -> Deadline:
    if forecast is None:
        return Deadline(seconds_left)
    overrun = max(0.0, forecast.seconds + forecast.closing - seconds_left)
    return Deadline(seconds_left, not overrun, overrun, forecast.step_at(max(0.0, seconds_left)))


def _evaluation(recorder: Recorder) -> tuple[int, int] | None:
    if recorder.evaluation is not None:
        node, calls_before, length = recorder.evaluation
        done = node.calls() - calls_before
        if EVAL in recorder.foreground.top.path and 0 <= done <= length:
            return done, length
        recorder.evaluation = None
    return None
