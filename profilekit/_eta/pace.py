"""The steady time per step, told apart from the spikes in it."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from .bins import END, GAP_END, GAP_SECONDS, GAP_STEPS, SECONDS, Floats, differences, quantile
from .pauses import MAX_SIGHTINGS, SAME_INTERVAL, PauseHistory, Sighting

# A spike is this many times the typical bin's deviation: four standard deviations of normal noise.
_STANDS_OUT = 6
# Spikes within this factor of each other can be the same pause.
_ALIKE = 2
# One that exceeds its kind by this factor holds a second pause as well.
_SHARED = 1.25
# Off any cadence, a stall is a one-off until more than this many of its size have come.
_ONE_OFFS = 2
# A cadence shows from the start of the run, so only the first few spikes can begin one.
_FIRST_SPIKES = 16


class Spikes(NamedTuple):
    # Each bin's seconds without them.
    seconds: Floats
    regular: list[PauseHistory]
    # The others' seconds: of each that is to be projected, and of all that are not.
    recurring: list[float]
    one_off: float


def find_spikes(bins: Floats, origin: float) -> Spikes:
    excess = _excess(bins, origin)
    gaps = np.array([bins[:, GAP_END], bins[:, GAP_STEPS], excess]).T[excess > 0]
    left = [Sighting(end - steps, steps, 0.0, seconds) for end, steps, seconds in gaps.tolist()]
    regular = []
    while chain := _strongest_chain(left, origin, float(bins[-1, END])):
        regular.append(PauseHistory(origin, apart=True, sightings=_take(left, chain)[-MAX_SIGHTINGS:]))
    sizes = sorted((spike.seconds for spike in left), reverse=True)
    recurring = [min(size, sizes[_ONE_OFFS]) for size in sizes] if len(sizes) > _ONE_OFFS else []
    return Spikes(bins[:, SECONDS] - excess, regular, recurring, sum(sizes) - sum(recurring))


def _excess(bins: Floats, origin: float) -> Floats:
    """The seconds of each bin's spike, or zero. The first bin is warm-up, and has none."""
    if len(bins) < 4:
        return np.zeros(len(bins))
    steps, seconds = differences(bins[:, END], origin), bins[:, SECONDS]
    others = steps - bins[:, GAP_STEPS]
    paces = np.divide(seconds - bins[:, GAP_SECONDS], others, out=seconds / steps, where=2 * others >= steps)
    # The median of five neighbours follows a change of pace and ignores a spike.
    mirrored = np.concatenate([paces[3:1:-1], paces[2:3], paces[1:], paces[-2:-4:-1]])
    usual = np.sort([mirrored[shift : shift + len(bins)] for shift in range(5)], axis=0)[2]
    usual_gap = usual * bins[:, GAP_STEPS]
    in_gap, in_bin = bins[:, GAP_SECONDS] - usual_gap, seconds - usual * steps
    # What most bins have is part of the pace, so it raises the bar.
    bar = _STANDS_OUT * max(quantile(abs(in_gap[1:]), 0.5), quantile(abs(in_bin), 0.5))
    found = in_gap > np.maximum(bar, usual_gap / 2)
    found[0] = False
    # The slowest gap may hide a second spike in its bin.
    return np.where(found, np.minimum(np.where(in_bin - in_gap > bar, in_bin, in_gap), seconds), 0.0)


def _strongest_chain(spikes: list[Sighting], origin: float, step: float) -> list[int]:
    places = [spike.step - origin for spike in spikes]
    sizes = sorted(spike.seconds for spike in spikes)
    best: list[int] = []
    most = 0.0
    for first in range(min(len(spikes), _FIRST_SPIKES)):
        if chain := _chain(spikes, places, first, step - origin):
            smallest = min(spikes[link].seconds for link in chain)
            # Among many spikes as large, a short chain is chance.
            rivals = len(sizes) - bisect_left(sizes, smallest) - len(chain)
            if rivals <= (len(chain) - 1) ** 2 and smallest * len(chain) > most:
                best, most = chain, smallest * len(chain)
    return best


def _chain(spikes: list[Sighting], places: list[float], first: int, until: float) -> list[int]:
    """The spikes at the multiples of the first one's place, if at most one in four is missing."""
    chain, every, turn = [first], places[first], 1
    while 4 * len(chain) >= 3 * turn:
        turn += 1
        last = spikes[chain[-1]]
        due, reach = turn * every, SAME_INTERVAL * every + 2 * last.steps
        least = min(last.seconds, spikes[first].seconds) / _ALIKE
        near = range(bisect_left(places, due - reach, chain[-1] + 1), bisect_left(places, due + reach))
        if misses := [(abs(places[index] - due), index) for index in near if spikes[index].seconds > least]:
            chain.append(min(misses)[1])
            every = places[chain[-1]] / turn
        elif due + reach >= until:
            alike = len(chain) > 2 or last.seconds <= _ALIKE * spikes[first].seconds
            return chain if len(chain) > 1 and alike else []
    return []


def _take(spikes: list[Sighting], chain: list[int]) -> tuple[Sighting, ...]:
    """Remove the chain's spikes, but for the share of any other pause that fell in the same bin."""
    usual = sorted(spikes[link].seconds for link in chain)[(len(chain) - 1) // 2]
    taken = []
    for link in reversed(chain):
        spike = spikes.pop(link)
        if spike.seconds > _SHARED * usual:
            spikes.insert(link, spike._replace(seconds=spike.seconds - usual))
            spike = spike._replace(seconds=usual)
        taken.append(spike)
    return tuple(reversed(taken))


# Bins are compared after smoothing over this many either way, which evens out patterns within an epoch.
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
    """Seconds per step, after `done` steps."""

    seconds: float
    done: float
    # The change in pace over as many steps again.
    drift: float
    # How far the pace has strayed from `seconds` beyond noise, and the noise of a single step.
    scatter: float
    noise: float
    # What the one-off stalls so far would add to each step, if they did recur.
    stalls: float

    def over(self, steps: float) -> float:
        """A drift is followed for about as long as it has been seen, and fades beyond that."""
        ahead = steps / self.done / 2
        return steps * (self.seconds + self.drift * ahead / (1 + ahead**2))

    def doubt(self, steps: float) -> float:
        """The seconds by which `over` is typically wrong."""
        drifted = self.over(steps) - steps * self.seconds
        # Noise is in the steps to come, and in the pace that was measured.
        noise = self.noise * math.sqrt(steps + steps**2 / self.done)
        return math.hypot(steps * self.scatter, noise, drifted / 2)


def fit_pace(steps: Floats, spikes: Spikes) -> Pace:
    """`steps` are each bin's. The first bin is warm-up, and counts only while it is alone."""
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
        scatter=max(bins.scatter(pace), pace / (len(steps) + 1) ** 2),  # a few steps may agree by chance
        noise=math.hypot(bins.step_noise, math.hypot(*spikes.recurring) / math.sqrt(bins.done)),
        stalls=spikes.one_off / bins.done,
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
        # Noise alone strays by half of its swings, and averages out.
        return math.sqrt(max(0.0, strayed**2 - (self.noise / 2) ** 2))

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
        recent = self.steps * likeness * np.square(np.square(self.lateness))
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
