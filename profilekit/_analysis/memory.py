"""Whether memory grows steadily with the steps, and at which step it will run out."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from .._data.arrays import Floats, np
from .._data.figures import Figures, Resources, Usage
from .usage import readings_in_loop

_LEAST_READINGS, _LEAST_READINGS_IN_WINDOW = 10, 9
# Growth is looked for in the last 90% of the steps, and then in the last 45%, in case it began late.
_WINDOWS = (0.9, 0.45)
_LEAST_RISE = 32 * 2**20
# This share of the rise must lie above the earlier peak, or it is only the next tooth of a sawtooth.
_ABOVE_EARLIER_PEAK = 0.7
# A window is cut into slices. From each to the next, the slope is within these multiples of the window's.
_SLICES = 4
_SLOWEST, _FASTEST = 0.6, 1.8
# Growth is slowing if its second half has less than this share of the first half's slope.
_SLOWING = 0.8
# The last share of a window, which is checked for having gone flat.
_END = 0.12
# The free room is noisier than our own memory, so its slope is used only if it differs by this factor.
_ANOTHER_PACE = 1.2
# A filling cache looks like a leak. So no warning comes mid-run until growth has used this share of the room.
_PART_OF_THE_WAY = 0.17
# Nor does one come while allocators may be warming up: until this many steps or seconds have passed.
_WARM_STEPS, _WARM_SECONDS = 50, 120.0


class Growth(NamedTuple):
    """Memory that rises steadily. Amounts are bytes."""

    where: str
    """`main`, `workers` or `device`."""
    per_step: float
    per_second: float
    risen: float
    step: int
    """The step of the last reading."""
    steps_left: float | None
    """From that step until memory reaches the limit."""
    limit: int | None

    @property
    def is_device(self) -> bool:
        return self.where == "device"

    @property
    def last_step(self) -> int | None:
        """The step at which memory will reach the limit."""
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


def find_growth(resources: Resources) -> tuple[Growth, ...]:
    """The steady growth on the host and on the device. The one that runs out first comes first."""
    return _find_growth(
        resources.history, resources.memory_limit, resources.device_memory, resources.device_memory_limit
    )


# A snapshot, its warning and its table all ask about the same readings, and each search takes a millisecond.
@functools.lru_cache(maxsize=1)
def _find_growth(
    history: tuple[Usage, ...], limit: int | None, device_peak: int | None, device_limit: int | None
) -> tuple[Growth, ...]:
    readings = readings_in_loop(history)
    readings = readings[:-1] if readings and history[-1].step == readings[-1].step else readings
    if len(readings) < _LEAST_READINGS or readings[-1].step <= readings[0].step:
        return ()
    found = filter(None, [_on_host(readings, limit), _on_device(readings, device_peak, device_limit)])
    return tuple(sorted(found, key=lambda each: math.inf if each.steps_left is None else each.steps_left))


def _on_host(readings: list[Usage], limit: int | None) -> Growth | None:
    steps = np.array([usage.step for usage in readings], float)
    main, workers = np.array([(usage.memory, usage.workers_memory) for usage in readings], float).T
    if (slope := _steady_slope(steps, main + workers)) is None:
        return None
    half = len(steps) // 2
    where = "workers" if _slope(steps[half:], workers[half:]) > slope / 2 else "main"
    # The room may shrink faster than our memory grows (other ranks), or slower (a per-process limit).
    rooms = np.array([usage.room or 0 for usage in readings], float)
    falling = _steady_slope(steps, -rooms) or slope
    falling = slope if 1 / _ANOTHER_PACE < falling / slope < _ANOTHER_PACE else falling
    steps_left = None if readings[-1].room is None else readings[-1].room / falling
    return _growth(where, readings, main + workers, slope, steps_left, limit)


def _on_device(readings: list[Usage], peak: int | None, limit: int | None) -> Growth | None:
    readings = [usage for usage in readings if usage.device_memory is not None]
    steps, sizes = np.array([(usage.step, usage.device_memory) for usage in readings], float).reshape(-1, 2).T
    if len(readings) < _LEAST_READINGS or (slope := _steady_slope(steps, sizes)) is None:
        return None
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
    """Bytes per step, if memory rises at one pace up to the last reading."""
    for share in _WINDOWS:
        start = steps[-1] - share * (steps[-1] - steps[0])
        inside = steps >= start
        if inside.sum() < _LEAST_READINGS_IN_WINDOW:
            continue
        window = _Window(steps[inside], sizes[inside], steps[-1] - start)
        if (
            window.rise >= _LEAST_RISE
            and sizes[inside].max() - sizes[~inside].max() >= _ABOVE_EARLIER_PEAK * window.rise
            and window.is_straight()
            and not window.is_slowing()
            and not window.ends_flat()
        ):
            return window.slope
    return None


class _Window:
    """The latest readings, and how well a straight line describes them. `length` is in steps."""

    def __init__(self, steps: Floats, sizes: Floats, length: float) -> None:
        self._steps, self._sizes = steps, sizes
        self.slope = _slope(steps, sizes)
        self.rise = self.slope * length
        self._residuals = sizes - self.slope * steps

    @functools.cached_property
    def _paces(self) -> Floats:
        """The slope from each slice to the next, as a multiple of the whole window's."""
        # Memory comes and goes within a step, so a slice is judged by its lower readings.
        floors = np.array([np.quantile(each, 0.25) for each in np.array_split(self._residuals, _SLICES)])
        return 1 + np.diff(floors) / (self.rise / _SLICES)

    def is_straight(self) -> bool:
        """Unlike one jump, or a large sawtooth."""
        scatter = np.ptp(self._residuals[: len(self._steps) // 2])
        return bool(
            _SLOWEST <= self._paces.min() <= self._paces.max() <= _FASTEST and scatter < self.rise / 2
        )

    def is_slowing(self) -> bool:
        """Like an allocator that is settling."""
        steps, sizes, half = self._steps, self._sizes, len(self._steps) // 2
        early, late = _slope(steps[:half], sizes[:half]), _slope(steps[half:], sizes[half:])
        return bool(late < _SLOWING * early and self._paces[-1] < self._paces[0])

    def ends_flat(self) -> bool:
        """Like a cache that has just filled: the last readings fall below the line by more than the noise."""
        residuals = self._residuals
        count = max(2, round(_END * len(residuals)))
        shortfall = np.median(residuals[-2 * count : -count]) - residuals[-2:].max()
        noise = np.median(np.abs(np.diff(residuals)))
        return bool(shortfall > (1 - _SLOWEST) * _END * self.rise + noise)
