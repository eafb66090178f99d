"""One job's ranks side by side: a pure function of their figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import TypeVar

from .figures import Figures, Ranks, Spread
from .keys import Path
from .maps import FrozenMap, PathMap
from .straggler import find_straggler
from .tallies import add_into

F = TypeVar("F", bound=Figures)


def merge(snapshots: Sequence[F], expect_endings: bool = True) -> F:
    """The lowest rank's figures, with `ranks` comparing it to the rest.

    Once it has ended, a rank that has not is missing, though its last figures are still compared.
    Without `expect_endings`, only ranks that were never heard from are.
    """
    each = sorted({figures.rank: figures for figures in snapshots}.values(), key=lambda figures: figures.rank)
    lead = each[0]
    world_size = max(max(figures.world_size, figures.rank + 1) for figures in each)
    if world_size == 1:
        return lead
    present = {figures.rank for figures in each if figures.final or not (lead.final and expect_endings)}
    stepping = [figures for figures in each if figures.step > figures.start_step]
    seconds: dict[Path, dict[int, float]] = {}
    for figures in stepping or each:
        steps = figures.step - figures.start_step if stepping else 1
        for path, section in figures.foreground.items():
            seconds.setdefault(path, {})[figures.rank] = section.total / steps
        seconds.setdefault((), {})[figures.rank] = figures.untracked / steps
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


def _spread(by_rank: dict[int, float]) -> Spread:
    slowest = max(by_rank, key=by_rank.__getitem__)
    return Spread(min(by_rank.values()), median(by_rank.values()), by_rank[slowest], slowest)
