"""The comparison of a job's ranks, in a size that does not depend on their number."""

from __future__ import annotations

from .._data.figures import Figures, Spread
from .._data.keys import Path
from . import units
from .grid import Table
from .tables import path_label, tree_label

_MAX_LISTED = 8


def rank_table(figures: Figures) -> Table:
    """It has no rows unless ranks were merged."""
    ranks = figures.ranks
    if ranks is None:
        return Table([], [])

    def row(label: str, spread: Spread) -> list[str]:
        return [label, *map(units.duration, (spread.min, spread.median, spread.max)), str(spread.slowest)]

    def longest_first(path: Path) -> list[tuple[float, Path]]:
        spreads = (ranks.sections.get(path[:depth]) for depth in range(1, len(path) + 1))
        return [(-spread.median if spread else 0.0, path[:depth]) for depth, spread in enumerate(spreads, 1)]

    rows = [row(tree_label(path), ranks.sections[path]) for path in sorted(ranks.sections, key=longest_first)]
    title = f"{ranks.world_size:,} ranks" + (", per step" if ranks.per_step else "")
    return Table([title, "Min", "Median", "Max", "Max on rank"], [*rows, row("Untracked", ranks.untracked)])


def rank_lines(figures: Figures) -> list[str]:
    """The whole job's rates, the missing ranks and the straggler."""
    ranks = figures.ranks
    if ranks is None:
        return []
    lines = []
    if ranks.rates:
        rates = (f"{units.compact(rate)} {name}/s" for name, rate in list(ranks.rates.items())[:_MAX_LISTED])
        lines.append(f"whole job: {', '.join(rates)}")
    if missing := ranks.missing:
        listed = ", ".join(map(str, missing[:_MAX_LISTED]))
        more = f" and {len(missing) - _MAX_LISTED:,} more" if len(missing) > _MAX_LISTED else ""
        lines.append(
            f"rank {listed} is missing" if len(missing) == 1 else f"ranks {listed}{more} are missing"
        )
    if slow := ranks.straggler:
        cause = path_label(slow.path) or "untracked code"
        lines.append(
            f"rank {slow.rank} is the straggler: +{units.duration(slow.seconds)} per step in {cause}"
        )
    return lines
