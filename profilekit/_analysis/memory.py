"""Whether memory grows steadily with the steps, and at which step it will run out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._data.arrays import Floats, np
from .._data.figures import Figures, Resources, Usage
from .usage import readings_in_loop

_LEAST_READINGS = 10
_LEAST_RISE = 32 * 2**20
# Growth is looked for over each of these last parts of the steps, so that a late start is found too.
_WINDOWS = (0.9, 0.45)
_SLICES = 4
# Each slice's slope lies within these multiples of the whole window's, and so does that of its very end.
_SLOWEST, _FASTEST = 0.6, 1.8
_END = 0.12
# The room is a noisier figure than our own memory, so its pace counts only if it differs by this factor.
_ANOTHER_PACE = 1.2
# Growth whose second half has less than this part of the first half's slope is levelling off.
_SLOWING = 0.8
# Most of the rise must lie above all that came before, or it is only a sawtooth's next tooth.
_ABOVE_EARLIER_PEAK = 0.7
# A filling cache looks like a leak. So nothing is said mid-run until it has used this much of its room.
_PART_OF_THE_WAY = 0.17
# Nor while allocators may be warming up: for this many steps, unless they take this long.
_WARM_STEPS, _WARM_SECONDS = 50, 120.0


class Growth(NamedTuple):
    """Amounts are bytes."""

    where: str
    """`main`, `workers` or `device`."""
    per_step: float
    per_second: float
    risen: float
    step: int
    """The step of the last reading."""
    steps_left: float | None
    """From there until the limit."""
    limit: int | None

    @property
    def is_device(self) -> bool:
        return self.where == "device"

    @property
    def last_step(self) -> int | None:
        return None if self.steps_left is None else self.step + round(self.steps_left)

    def is_urgent(self, figures: Figures) -> bool:
        """Whether it will end the run, and has gone on for too long to be a cache."""
        if self.last_step is None or self.last_step >= (figures.total_steps or math.inf):
            return False
        # A cache of the data set is full after one epoch, so wait for that if the memory lasts so long.
        began_at = figures.resumed_from.step if figures.resumed_from else figures.start_step
        first_epoch = began_at + 1.2 * (figures.steps_per_epoch or 0)
        is_early = self.step - began_at < _WARM_STEPS and self.risen < _WARM_SECONDS * self.per_second
        if is_early or self.step < first_epoch < self.last_step - 0.25 * (self.last_step - self.step):
            return False
        return self.risen >= _PART_OF_THE_WAY * (self.risen + self.per_step * (self.last_step - self.step))


def find_growth(history: Sequence[Usage], resources: Resources | None = None) -> list[Growth]:
    """On the host and on the device; the one that runs out first comes first."""
    readings = readings_in_loop(history)
    readings = readings[:-1] if readings and history[-1].step == readings[-1].step else readings
    if len(readings) < _LEAST_READINGS or readings[-1].step <= readings[0].step:
        return []
    resources = resources or Resources()
    found = filter(None, [_on_host(readings, resources), _on_device(readings, resources)])
    return sorted(found, key=lambda growth: math.inf if growth.steps_left is None else growth.steps_left)


def _on_host(readings: list[Usage], resources: Resources) -> Growth | None:
    steps = np.array([usage.step for usage in readings], float)
    main, workers = np.array([(usage.memory, usage.workers_memory) for usage in readings], float).T
    if (slope := _steady_slope(steps, main + workers)) is None:
        return None
    half = len(steps) // 2
    where = "workers" if _slope(steps[half:], workers[half:]) > slope / 2 else "main"
    # The room may go faster, as other ranks use it up too; or slower, under a limit for each process.
    rooms = np.array([usage.room or 0 for usage in readings], float)
    falling = _steady_slope(steps, -rooms) or slope
    falling = slope if 1 / _ANOTHER_PACE < falling / slope < _ANOTHER_PACE else falling
    steps_left = None if readings[-1].room is None else readings[-1].room / falling
    return _growth(where, readings, main + workers, slope, steps_left, resources.memory_limit)


def _on_device(readings: list[Usage], resources: Resources) -> Growth | None:
    readings = [usage for usage in readings if usage.device_memory is not None]
    steps, sizes = np.array([(usage.step, usage.device_memory) for usage in readings], float).reshape(-1, 2).T
    if len(readings) < _LEAST_READINGS or (slope := _steady_slope(steps, sizes)) is None:
        return None
    peak, limit = resources.device_memory, resources.device_memory_limit
    steps_left = max(0, limit - peak) / slope if peak and limit else None
    return _growth("device", readings, sizes, slope, steps_left, limit)


def _growth(
    where: str,
    readings: list[Usage],
    sizes: Floats,
    slope: float,
    steps_left: float | None,
    limit: int | None,
) -> Growth:
    middle, last = readings[len(readings) // 2], readings[-1]
    pace = (last.step - middle.step) / max(1e-9, last.elapsed - middle.elapsed)
    risen = min(sizes[-1] - sizes.min(), slope * (last.step - readings[0].step))
    return Growth(where, slope, slope * pace, float(risen), last.step, steps_left, limit)


def _slope(steps: Floats, sizes: Floats) -> float:
    offsets = steps - steps.mean()
    return float(offsets @ (sizes - sizes.mean()) / (offsets @ offsets or math.inf))


def _steady_slope(steps: Floats, sizes: Floats) -> float | None:
    """Bytes per step, if they rise at one pace up to the end."""
    for part in _WINDOWS:
        start = steps[-1] - part * (steps[-1] - steps[0])
        inside = steps >= start
        if inside.sum() < _LEAST_READINGS * min(_WINDOWS) * 2:
            continue
        slope = _slope(steps[inside], sizes[inside])
        rise = slope * (steps[-1] - start)
        if rise < _LEAST_RISE or sizes[inside].max() - sizes[~inside].max() < _ABOVE_EARLIER_PEAK * rise:
            continue
        # Memory comes and goes within a step, so each slice is judged by how far its floor is off the line.
        residue = sizes[inside] - slope * steps[inside]
        slices = np.array_split(residue, _SLICES)
        floors = np.array([np.quantile(each, 0.25) for each in slices])
        paces = 1 + np.diff(floors) / (rise / _SLICES)
        ending = residue[-max(2, round(_END * len(residue))) :]
        # A level end falls away from the line, by more than the readings before it did.
        sag = np.median(residue[-2 * len(ending) : -len(ending)]) - ending[-2:].max()
        scatter = np.ptp(residue[: len(residue) // 2] - np.median(residue))
        is_steady = bool(((paces >= _SLOWEST) & (paces <= _FASTEST)).all()) and scatter < rise / 2
        half = np.flatnonzero(inside)[len(residue) // 2]
        early, late = (
            _slope(steps[each], sizes[each]) for each in (slice(-len(residue), half), slice(half, None))
        )
        is_slowing = late < _SLOWING * early and paces[-1] < paces[0]
        if (
            is_steady
            and not is_slowing
            and sag <= (1 - _SLOWEST) * _END * rise + np.median(np.abs(np.diff(residue)))
        ):
            return slope
    return None
