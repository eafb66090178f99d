"""The tables of the totals, as a progress report."""

from __future__ import annotations

from dataclasses import replace

from .._data.figures import Figures
from .._data.maps import FrozenMap, KeyMap
from .grid import Table, fitted
from .line import progress_line
from .selection import Selection
from .tables import longest_first, rate_table, section_table, value_table


def report_table(figures: Figures, shown: Selection, encoding: str, columns: int) -> list[str]:
    chosen = replace(
        figures,
        values=KeyMap((key, value) for key, value in figures.values.items() if shown.has_label(key.label)),
        units=FrozenMap((unit, amount) for unit, amount in figures.units.items() if shown.has_rate(unit)),
    )
    lines = [progress_line(figures, encoding, columns)]
    for table in (_sections(figures, shown), value_table(chosen), rate_table(chosen)):
        if table.rows:
            lines += [*fitted(table, encoding, columns), ""]
    return lines


def _sections(figures: Figures, shown: Selection) -> Table:
    """The shown sections, under those that enclose them."""
    matches = filter(shown.has_section, figures.sections)
    paths = {path[: depth + 1] for path in matches for depth in range(len(path))}
    wanted = [
        *(path in paths for path, _ in longest_first(figures.foreground)),
        shown.has_label("Untracked"),
        *(path in paths for path, _ in longest_first(figures.background)),
    ]
    table = section_table(figures)
    rows = [row for row, keep in zip(table.rows, wanted, strict=True) if keep]
    return Table(table.headers, rows, optional=("p50", "Max", "p99", "Calls", "Total"))
