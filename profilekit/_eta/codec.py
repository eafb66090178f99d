"""The estimator's observations as strict JSON data. Checkpoints hold it, so the format is kept."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._data.arrays import np
from .bins import END, GAP_END, GAP_STEPS, StepBins, differences
from .pauses import Declared, PauseHistory, Sighting

_VERSION = 1


class Observations(NamedTuple):
    steps_seen: StepBins
    histories: dict[str, PauseHistory]


def encode(steps_seen: StepBins, histories: dict[str, PauseHistory]) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "first_step": steps_seen.origin,
        "stride": steps_seen.stride,
        "bins": steps_seen.bins.tolist(),
        "pauses": {
            key: {
                "recurs": history.recurs,
                "apart": history.apart,
                "every_steps": history.declared.every_steps,
                "seconds": history.declared.seconds,
                "sightings": [list(sighting) for sighting in history.sightings],
                "earlier": history.earlier and list(history.earlier),
            }
            for key, history in histories.items()
        },
    }


def decode(data: Any) -> Observations:
    try:
        if data["version"] != _VERSION:
            raise ValueError(f"unknown version {data['version']!r}")
        steps_seen = _step_bins(data)
        return Observations(
            steps_seen, {key: _history(each, steps_seen) for key, each in data["pauses"].items()}
        )
    except KeyError as error:
        raise ValueError(f"damaged ETA data: {error} is missing") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"damaged ETA data: {error}") from None


def _number(value: Any, least: float = 0.0) -> float:
    # The upper bound is far beyond any run, and keeps the arithmetic from overflowing.
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 1e30:
        raise ValueError(f"expected a number of at least {least:g}, got {value!r}")
    return float(value)


def _step_bins(data: Any) -> StepBins:
    steps_seen = StepBins(_number(data["first_step"]))
    steps_seen.stride = _number(data["stride"], 1)
    if rows := [[_number(value) for value in row] for row in data["bins"]]:
        bins = steps_seen.bins = np.array(rows).reshape(len(rows), steps_seen.bins.shape[1])
        steps = differences(bins[:, END], steps_seen.origin)
        gap_offset = bins[:, END] - bins[:, GAP_END]
        if (
            (bins[:, GAP_STEPS] < 1).any()
            or (gap_offset < 0).any()
            or (gap_offset + bins[:, GAP_STEPS] > steps).any()
        ):
            raise ValueError("the steps are out of order")
    return steps_seen


def _history(data: Any, steps_seen: StepBins) -> PauseHistory:
    every, seconds = data["every_steps"], data["seconds"]
    history = PauseHistory(
        steps_seen.origin,
        bool(data["recurs"]),
        bool(data["apart"]),
        Declared(
            None if every is None else int(_number(every, 1)), None if seconds is None else _number(seconds)
        ),
        tuple(_sighting(row) for row in data["sightings"]),
        None if data["earlier"] is None else _sighting(data["earlier"]),
    )
    steps = [sighting.step for sighting in history.past]
    if steps != sorted(set(steps)) or max(steps, default=0) > steps_seen.step:
        raise ValueError("the pauses are out of order")
    return history


def _sighting(row: Any) -> Sighting:
    step, steps, time, seconds, turns = row
    return Sighting(
        _number(step), _number(steps, 1), _number(time, -1e30), _number(seconds), int(_number(turns, 1))
    )
