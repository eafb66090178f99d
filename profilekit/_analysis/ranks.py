"""One job's ranks side by side, and the rank that holds the others back.

In a synchronous job every rank takes the same time per step: the healthy ones spend the
difference waiting in a collective. So the time where ranks wait is set aside, and the straggler
is the one that is busy for longest.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from .._data.arrays import np
from .._data.figures import Figures, LoopMarks, Ranks, Spread, Straggler
from .._data.keys import DATA_LOAD, TRAIN_STEP, Path
from .._data.loop import UNTRACKED, own_device_times
from .._data.maps import FrozenMap, PathMap
from .._data.tallies import Section, add_into, arrange

F = TypeVar("F", bound=Figures)


def merge(snapshots: Sequence[F], expect_endings: bool = True) -> F:
    """The lowest rank's figures, with `ranks` comparing it to the rest.

    A rank is missing if it was never heard from. With `expect_endings` it is also missing if the lowest rank
    has ended and it has not, though its last figures are still compared.
    """
    each = sorted({figures.rank: figures for figures in snapshots}.values(), key=lambda figures: figures.rank)
    lead, each = each[0], list(map(_since_resume, each))
    world_size = max(max(figures.world_size, figures.rank + 1) for figures in each)
    if world_size == 1:
        return lead
    present = {figures.rank for figures in each if figures.final or not (lead.final and expect_endings)}
    stepping = [figures for figures in each if figures.step > figures.start_step]
    seconds: dict[Path, dict[int, float]] = {}
    for figures in stepping or each:
        steps = figures.step - figures.start_step if stepping else 1
        for path, section in figures.foreground.items():
            seconds.setdefault(path, {})[figures.rank] = section.counted_total / steps
        untracked = max(0.0, own_device_times(figures)[UNTRACKED] - _untracked_setup(figures))
        seconds.setdefault((), {})[figures.rank] = untracked / steps
    numbers = [figures.rank for figures in stepping or each]
    spreads = {
        path: _spread({rank: by_rank.get(rank, 0.0) for rank in numbers}) for path, by_rank in seconds.items()
    }
    rates: dict[str, float] = {}
    for figures in each:
        add_into(rates, ((name, rate) for name, rate in figures.rates.items() if rate is not None))
    ranks = Ranks(
        world_size=world_size,
        missing=tuple(rank for rank in range(world_size) if rank not in present),
        per_step=bool(stepping),
        untracked=spreads.pop(()),
        sections=PathMap(spreads),
        rates=FrozenMap(rates),
        straggler=find_straggler(each),
    )
    return replace(lead, ranks=ranks)


def _since_resume(figures: F) -> F:
    """The figures less what a resume loaded. Trainers save rank 0's state, and give it to every rank."""
    before = figures.resumed_from
    if before is None or figures.step <= before.step:
        return figures

    def since(now: Section, then: Section) -> Section:
        on_device = now.device_total and max(0.0, now.device_total - (then.device_total or 0.0))
        return replace(
            now,
            count=max(0, now.count - then.count),
            total=max(0.0, now.total - then.total),
            histogram=now.histogram.without(then.histogram),
            device_total=on_device,
        )

    sections = {
        path: since(now, before.foreground.get(path, Section())) for path, now in figures.foreground.items()
    }
    return replace(
        figures,
        start_step=before.step,
        history=(),
        loop_marks=LoopMarks(),
        elapsed=max(0.0, figures.elapsed - before.elapsed),
        foreground=arrange(sections),
        units=FrozenMap({name: amount - before.units.get(name, 0) for name, amount in figures.units.items()}),
    )


def _untracked_setup(figures: Figures) -> float:
    """It is read from the marks, since a rank sends no history."""
    start, paths = figures.loop_marks.start, figures.loop_marks.paths
    if start is None:
        return 0.0
    tracked = (seconds for path, seconds in zip(paths, start.sections or (), strict=False) if len(path) == 1)
    return start.elapsed - sum(tracked)


def median(numbers: Iterable[float]) -> float:
    return float(np.median(list(numbers)))


def _spread(by_rank: dict[int, float]) -> Spread:
    slowest = max(by_rank, key=by_rank.__getitem__)
    return Spread(min(by_rank.values()), median(by_rank.values()), by_rank[slowest], slowest)


# A straggler's excess must be this share of a step, this long per call, and this many standard errors.
_SHARE_OF_STEP = 0.05
_PER_CALL = 0.002
_STANDARD_ERRORS = 4
_MIN_STEPS = 3

_COLLECTIVE = re.compile(
    r"backward|bwd|reduce|gather|broadcast|barrier|(?<!a)sync|\bcomm(s|unicat\w*)?\b", re.I
)


def is_collective(path: Path) -> bool:
    """Whether ranks wait for each other here, going by the name."""
    return any(_COLLECTIVE.search(key.label) for key in path)


class _Rank:
    """One rank's seconds per step, split into parts that add up to the whole."""

    def __init__(self, figures: Figures) -> None:
        self.number = figures.rank
        self.steps = figures.step - figures.start_step
        self.sections = dict(figures.foreground.items())
        self.parts = {UNTRACKED: figures.elapsed / self.steps}
        for path, section in self.sections.items():
            seconds = (section.counted_total - section.open_time) / self.steps
            self.parts[path] = self.parts.get(path, 0.0) + seconds
            self.parts[path[:-1]] = self.parts.get(path[:-1], 0.0) - seconds
        # The section in which a run died or hangs says nothing of its pace.
        for path, section in self.sections.items():
            if len(path) == 1:
                self.parts[UNTRACKED] -= section.open_time / self.steps

    def sum(self, paths: set[Path]) -> float:
        return sum(seconds for path, seconds in self.parts.items() if path in paths)

    def noise(self, path: Path) -> float:
        """The standard error of a part. One long call, such as a warm-up, shifts it by about this much."""
        section = self.sections.get(path)
        deviation = section.histogram.deviation() if section else 0.0
        if section is None or deviation is None:
            return 0.0 if section is None else section.total / self.steps
        return deviation * math.sqrt(section.count) / self.steps


def find_straggler(each: Sequence[Figures]) -> Straggler | None:
    """The rank that is clearly slower than the others at work where ranks do not wait, if any."""
    ranks = [_Rank(figures) for figures in each if figures.step - figures.start_step >= _MIN_STEPS]
    if len(ranks) < 2:
        return None
    paths = {path for rank in ranks for path in rank.parts}
    collectives = set(filter(is_collective, paths))
    waiting = collectives or {path for path in paths if path[-1:] == (TRAIN_STEP,)}
    # Ranks never wait for each other in a loader, so that is always a suspect. They may wait in
    # untracked code, so that is a suspect only if the collectives are known to be elsewhere.
    candidates = [{path for path in paths if DATA_LOAD in path}, paths - waiting - {UNTRACKED}]
    if collectives:
        candidates.append(paths - waiting)
    suspects = (_slowest(ranks, busy, waiting) for busy in candidates if busy)
    return max(filter(None, suspects), key=lambda straggler: straggler.seconds, default=None)


def _slowest(ranks: list[_Rank], busy: set[Path], waiting: set[Path]) -> Straggler | None:
    """The rank that spends longest in the `busy` paths, if its excess is too large to be noise."""
    suspect = max(ranks, key=lambda rank: rank.sum(busy))
    others = [rank for rank in ranks if rank is not suspect]

    def excess(paths: set[Path]) -> float:
        return suspect.sum(paths) - median(rank.sum(paths) for rank in others)

    def part_excess(path: Path) -> float:
        return suspect.parts.get(path, 0.0) - median(rank.parts.get(path, 0.0) for rank in others)

    cause = max(busy, key=part_excess)
    seconds = part_excess(cause)
    step_time = median(rank.sum(set(rank.parts) - {UNTRACKED}) for rank in ranks)
    if min(seconds, excess(busy)) < _SHARE_OF_STEP * step_time:
        return None
    waited, noisy = -excess(waiting), {cause}
    if cause == UNTRACKED:  # it includes a start-up that differs by rank, so go by what the others waited
        seconds, noisy = min(seconds, waited), waiting
    elif DATA_LOAD not in cause and len(ranks) == 2 and max(waited, excess(set(suspect.parts))) < seconds / 2:
        return None  # the section may hide a collective, and two ranks have no majority to tell by
    noise = math.hypot(*(rank.noise(path) for path in noisy for rank in (suspect, others[0])))
    calls = max((suspect.sections[path].count for path in noisy if path in suspect.sections), default=1)
    least = max(_SHARE_OF_STEP * step_time, _STANDARD_ERRORS * noise, _PER_CALL * calls / suspect.steps)
    return Straggler(suspect.number, seconds, cause) if seconds > least else None
