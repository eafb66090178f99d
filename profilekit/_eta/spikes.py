"""Finds single slow steps, and tells unmarked pauses from stalls."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from .._data.arrays import Floats, np
from .bins import END, GAP_END, GAP_SECONDS, GAP_STEPS, SECONDS, quantile
from .pauses import MAX_SIGHTINGS, SAME_INTERVAL, PauseHistory, Sighting
from .plan import Plan

# A spike is this many times the typical bin's deviation: four standard deviations of normal noise.
_STANDS_OUT = 6
# It also adds this share to its gap, since most bins of a very even run do not deviate at all.
_LEAST_SPIKE = 0.2
# Spikes within this factor of each other can be the same pause.
_ALIKE = 2
# One that exceeds its kind by this factor holds a second pause as well.
_SHARED = 1.25
# Off any cadence, a stall is a one-off until more than this many of its size have come.
_ONE_OFFS = 2
# A cadence shows from the start of the run, so only the first few spikes can begin one.
_FIRST_SPIKES = 16
# One that does not line up with the start needs this many, since fewer often line up by chance.
_LEAST_LINKS = 4
# Validation seldom takes more than this share of the time of the steps before it.
_LIKELY_COST = 0.25


class Spikes(NamedTuple):
    # Each bin's seconds without them.
    seconds: Floats
    regular: list[PauseHistory]
    # The others' seconds: of each that is to be projected, and of all that are not.
    recurring: list[float]
    one_off: float


def spike_seconds(bins: Floats, steps: Floats) -> Floats:
    """The seconds of each bin's spike, or zero. The first bin is warm-up, and has none."""
    if len(bins) < 4:
        return np.zeros(len(bins))
    seconds, gap = bins[:, SECONDS], bins[:, GAP_STEPS]
    others = steps - gap
    paces = np.divide(seconds - bins[:, GAP_SECONDS], others, out=seconds / steps, where=others >= gap)
    # The median of five neighbours follows a change of pace and ignores a spike.
    mirrored = np.concatenate([paces[3:1:-1], paces[2:3], paces[1:], paces[-2:-4:-1]])
    usual = np.sort([mirrored[shift : shift + len(bins)] for shift in range(5)], axis=0)[2]
    usual_gap = usual * gap
    in_gap, in_bin = bins[:, GAP_SECONDS] - usual_gap, seconds - usual * steps
    # What most bins have is part of the pace, so it raises the bar.
    bar = _STANDS_OUT * quantile(abs(in_gap[1:]), 0.5)
    found = in_gap > np.maximum(bar, _LEAST_SPIKE * usual_gap)
    found[0] = False
    # The slowest gap may hide a second spike in its bin.
    hides = in_bin - in_gap > max(bar, _STANDS_OUT * quantile(abs(in_bin), 0.5))
    return np.where(found, np.minimum(np.where(hides, in_bin, in_gap), seconds), 0.0)


def sort_spikes(bins: Floats, origin: float, excess: Floats, plan: Plan, marked: Collection[float]) -> Spikes:
    """Those that keep to a cadence are pauses, and the others are stalls."""
    gaps = np.array([bins[:, GAP_END], bins[:, GAP_STEPS], excess]).T[excess > 0]
    left = [Sighting(end - steps, steps, 0.0, seconds) for end, steps, seconds in gaps.tolist()]
    seconds, step = bins[:, SECONDS] - excess, float(bins[-1, END])

    regular: list[PauseHistory] = []

    def is_first_pause(spike: Sighting) -> bool:
        """Whether it has a pause's place or cost, and has missed no turn."""
        last = spike.step + spike.blur
        if step - last > last - origin or spike.step in marked:
            return False
        before = seconds[1:].sum() / (step - bins[0, END]) * (spike.step - origin)
        if plan.has_boundary(origin, spike.step, last):
            return bool(spike.seconds < before)
        # Most runs validate, so a large spike in a run with no other pause is likely the first validation.
        is_alone = not regular and max(marked, default=origin) <= origin
        stands_out = 2 * spike.seconds > sum(each.seconds for each in left)
        return is_alone and stands_out and bool(spike.seconds < _LIKELY_COST * before)

    while left:
        chain = _strongest_chain(left, origin, step)
        if not chain:
            chain = [max(range(len(left)), key=lambda index: left[index].seconds)]
            if not is_first_pause(left[chain[0]]):
                break
        regular.append(PauseHistory(origin, apart=True, sightings=_take(left, chain)[-MAX_SIGHTINGS:]))
    sizes = sorted((spike.seconds for spike in left), reverse=True)
    recurring = [min(size, sizes[_ONE_OFFS]) for size in sizes] if len(sizes) > _ONE_OFFS else []
    return Spikes(seconds, regular, recurring, sum(sizes) - sum(recurring))


def _strongest_chain(spikes: list[Sighting], origin: float, step: float) -> list[int]:
    places = [spike.step for spike in spikes]
    sizes = sorted(spike.seconds for spike in spikes)
    firsts = range(min(len(spikes), _FIRST_SPIKES))
    chains = [_chain(spikes, places, origin, first, step) for first in firsts]
    # A run that begins between two pauses has a shorter first interval, so count from a spike too.
    if len(spikes) >= _LEAST_LINKS:
        large = [index for index, spike in enumerate(spikes) if _ALIKE * spike.seconds > sizes[-_LEAST_LINKS]]
        for start, first in pairwise(large[:3]):
            chain = [start, *_chain(spikes, places, places[start], first, step)]
            if len(chain) >= _LEAST_LINKS:
                chains.append(chain)
    best: list[int] = []
    most = 0.0
    for chain in filter(None, chains):
        smallest = min(spikes[link].seconds for link in chain)
        # Among many spikes as large, a short chain is chance.
        rivals = len(sizes) - bisect_left(sizes, smallest) - len(chain)
        if rivals <= (len(chain) - 1) ** 2 and smallest * len(chain) > most:
            best, most = chain, smallest * len(chain)
    return best


def _chain(spikes: list[Sighting], places: list[float], start: float, first: int, until: float) -> list[int]:
    """The spikes at each multiple of the first one's distance from `start`, if few are missing."""
    chain, every, turn = [first], places[first] - start, 1
    while 4 * len(chain) >= 3 * turn:
        turn += 1
        last = spikes[chain[-1]]
        due, reach = start + turn * every, SAME_INTERVAL * every + 2 * last.steps
        least = min(last.seconds, spikes[first].seconds) / _ALIKE
        near = range(bisect_left(places, due - reach, chain[-1] + 1), bisect_left(places, due + reach))
        if misses := [(abs(places[index] - due), index) for index in near if spikes[index].seconds > least]:
            chain.append(min(misses)[1])
            every = (places[chain[-1]] - start) / turn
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
