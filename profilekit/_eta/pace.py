"""The steady time per step: its level, its drift, and how sure those are."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._data.arrays import Floats, np
from .bins import quantile
from .pattern import Pattern
from .spikes import Spikes

# Bins are compared after smoothing over this many either way, which evens out short swings.
_SMOOTHING = 6
# A stretch whose pace lies this many times the noise from a level is not a part of that level.
_SAME_LEVEL = 2.5
# A new level is a passing spell until it has held for about this share of the run so far.
_LASTING = 0.05
# The recent steps' pace replaces their level's once it differs by this many standard errors.
_SIGNIFICANT = 2
# It is a drift if a line through this many stretches fits them this many times better than any jump.
_DRIFT_STRETCHES = 10
_BETTER_FIT = 1.5


class Pace(NamedTuple):
    """Seconds per average step, after `done` of them."""

    seconds: float
    done: float
    # The change in pace over as many steps again.
    drift: float
    # How far the pace has strayed from `seconds` beyond noise, and the noise of a single step.
    scatter: float
    noise: float
    # What the one-off stalls so far would add to each step, if they did recur.
    stalls: float
    pattern: Pattern | None

    def between(self, first: float, last: float) -> float:
        """The seconds from the end of one step to the end of another."""
        work = self._work(first, last)
        return work * self.seconds + self._drifted(work)

    def doubts(self, first: float, last: float) -> tuple[float, float]:
        """The seconds by which `between` is typically wrong: by chance, and because the pace changes."""
        work = self._work(first, last)
        # Noise is in the steps to come, and in the pace that was measured.
        chance = self.noise * math.sqrt(work + work**2 / self.done)
        return chance, math.hypot(work * self.scatter, self._drifted(work) / 2)

    def _work(self, first: float, last: float) -> float:
        return float(self.pattern.work(np.array([first, last]))[0]) if self.pattern else last - first

    def _drifted(self, work: float) -> float:
        """A drift is followed for about as long as it has been seen, and fades beyond that."""
        ahead = work / self.done / 2
        return work * self.drift * ahead / (1 + ahead**2)


def fit_pace(steps: Floats, spikes: Spikes, pattern: Pattern | None) -> Pace:
    """`steps` are each bin's work. The first bin is warm-up, and counts only while it is alone."""
    first = min(1, len(steps) - 1)
    bins = _Bins(steps[first:], spikes.seconds[first:])
    latest, usual = bins.level_near(float(bins.smooth[-1 - bins.reach // 2])), bins.level_near(bins.median)
    share = float(bins.steps @ (abs(bins.smooth - latest) < abs(bins.smooth - usual))) / bins.done
    pace = latest + (usual - latest) * math.exp(-((share / _LASTING) ** 4))
    trust, drift, drifted = bins.drift()
    pace = max(0.0, pace + trust * (drifted - pace))
    return Pace(
        seconds=pace + sum(spikes.recurring) / bins.done,
        done=bins.done,
        drift=max(-pace, trust * drift),  # the pace ahead stays positive
        scatter=max(bins.scatter(pace), 2 * pace / (len(steps) + 1) ** 2),  # a few steps may agree by chance
        noise=math.hypot(bins.step_noise, math.hypot(*spikes.recurring) / math.sqrt(bins.done)),
        stalls=spikes.one_off / bins.done,
        pattern=pattern,
    )


class _Bins:
    def __init__(self, steps: Floats, seconds: Floats) -> None:
        self.steps, self.seconds, self.paces = steps, seconds, seconds / steps
        self.ends = np.cumsum(steps)
        self.done = float(self.ends[-1])
        # From 0 at the start to 1 now.
        self.lateness = (self.ends - steps / 2) / self.done
        # Nearly even, which is best against noise, but vanishing at the start, where warm-up lingers.
        self.weights = steps * np.sqrt(self.lateness)
        self.reach = reach = max(1, min(_SMOOTHING, len(steps) // 16))
        triangle = reach - abs(np.arange(1.0 - reach, reach))
        self.smooth = np.convolve(seconds, triangle, "same") / np.convolve(steps, triangle, "same")
        # The upper quartile: swings that keep coming are noise, but a few changes of level are not.
        swings = abs(self.smooth[reach:] - self.smooth[:-reach])
        # The floor lets a perfectly even run be divided by its noise.
        floor = 1e-9 * float(self.paces.max()) + 1e-30
        self.noise = max(floor, quantile(swings, 0.75)) if len(swings) else floor
        self.step_noise = self.noise * math.sqrt(reach * self.done / len(steps))
        order = np.argsort(self.smooth)
        weight = np.cumsum(self.weights[order])
        self.median = float(self.smooth[order[np.searchsorted(weight, weight[-1] / 2)]])

    def scatter(self, pace: float) -> float:
        weights, distances = self.steps * self.lateness, abs(self.smooth - pace)
        # Until the run first came near this pace it was warming up, unless that took half of it.
        warm = min(int(np.argmax(distances <= max(self.noise, distances.min()))), len(weights) // 2)
        strayed = float(weights[warm:] @ distances[warm:] / weights[warm:].sum())
        # Noise alone strays by this share of its swings, and averages out.
        return math.sqrt(max(0.0, strayed**2 - (0.6 * self.noise) ** 2))

    def level_near(self, pace: float) -> float:
        """The mean pace of the stretches that ran at about this one."""
        # Slower steps are noisier in proportion.
        band = _SAME_LEVEL * self.noise * (max(1.0, pace / self.median) if self.median else 1.0)
        # Each round moves the band towards the middle of the level.
        for _ in range(3):
            likeness = 1 / (1 + np.square(np.square((self.smooth - pace) / band)))
            weights = self.weights * likeness
            weights /= weights.sum()
            pace = float(weights @ self.paces)
        recent = self.steps * likeness * np.square(self.lateness)
        contrast = recent / recent.sum() - weights
        change = float(contrast @ self.paces)
        error = self.step_noise * math.sqrt(contrast @ (contrast / self.steps))
        return pace + change * _belief(change, _SIGNIFICANT * error)

    def drift(self) -> tuple[float, float, float]:
        """How far to trust a steady drift (0 to 1), its size over the run, and the pace it has led to."""
        if len(self.steps) < 3 * _DRIFT_STRETCHES:
            return 0.0, 0.0, 0.0
        # The first stretch is left out: a fading warm-up is no drift.
        width, count = self.done / _DRIFT_STRETCHES, _DRIFT_STRETCHES - 1
        totals = np.interp(width * np.arange(1, count + 2), self.ends, np.cumsum(self.seconds))
        paces = (totals[1:] - totals[:-1]) / width
        mean = float(paces.mean())
        offsets, places = paces - mean, np.arange(count) - (count - 1) / 2
        spread, variation = float(places @ places), float(offsets @ offsets)
        rise = float(places @ offsets) / spread
        # What a line leaves unexplained, and what the best single jump does.
        before = np.arange(1, count)
        jumps = np.cumsum(offsets)[:-1] ** 2 * count / (before * (count - before))
        off_line = math.sqrt(max(0.0, variation - rise**2 * spread))
        off_jump = math.sqrt(max(0.0, variation - jumps.max()))
        error = max(off_line / math.sqrt(count - 2), self.step_noise / math.sqrt(width)) / math.sqrt(spread)
        # A drift is projected far, so it must be twice as clear as a change of level.
        trust = _belief(rise, 2 * _SIGNIFICANT * error)
        trust *= _belief(off_jump, _BETTER_FIT * max(off_line, error))
        return trust, rise * _DRIFT_STRETCHES, mean + rise * count / 2


def _belief(size: float, bar: float) -> float:
    """From 0 to 1 as `size` passes `bar`: smoothly, so that the ETA does not jump."""
    return 1 - 1 / (1 + (size / bar) ** 4) if bar else 0.0
