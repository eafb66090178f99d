"""The sections, values and rates of a progress report: their titles and figures, and their table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from .._data.figures import Figures, Lap
from .._data.keys import Key, Path, in_pause
from .._data.maps import FrozenMap, KeyMap
from .._data.tallies import ratio
from . import units
from .progress import progress_line
from .selection import Selection
from .tables import BACKGROUND_MARK, Table, fitted, longest_first, rate_table, section_table, value_table
from .text import path_label


class Measure(NamedTuple):
    """What one column holds. Only a section's path is longer than one key."""

    kind: Literal["progress", "section", "value", "rate", "forecast"]
    path: Path


def measures(figures: Figures, shown: Selection) -> dict[Measure, str]:
    """The figure of each thing that was active since the last report."""
    interval = figures.interval
    found = {
        Measure("section", path): _mean_times(lap)
        for path, lap in interval.sections.items()
        if lap.count and shown.has_section(path)
    }
    for key, mean in interval.values.items():
        if shown.has_label(key.label):
            found[Measure("value", (key,))] = units.number(mean)
    for unit, rate in interval.rates.items():
        if shown.has_rate(unit):
            found[Measure("rate", (Key(f"{unit[:1].upper()}{unit[1:]}/s"),))] = units.compact(rate)
    return found


def _mean_times(lap: Lap) -> str:
    wall = units.duration(lap.mean)
    if lap.device_total is None:
        return wall
    return f"{wall} (device {units.duration(ratio(lap.device_total, lap.count))})"


def per_call(figures: Figures) -> set[Path]:
    """The sections that a step calls several times, as under gradient accumulation."""
    steps = figures.step - figures.start_step
    return {
        path
        for path, section in figures.foreground.items()
        if 0 < 1.5 * steps <= section.count and not in_pause(path, figures.pause_keys)
    }


def titles(wanted: Iterable[Measure], figures: Figures) -> dict[Measure, str]:
    """A different title for each measure: its label, with its path, enum or a number added if need be."""
    paths_ending_in = Counter(path[-1].label for path in figures.sections)
    paths = {*figures.sections, *((key,) for key in figures.values)}
    namesakes = Counter((path[:-1], path[-1].label) for path in paths)
    taken: Counter[str] = Counter()
    found, repeated = {}, per_call(figures)
    for measure in wanted:
        path, key = measure.path, measure.path[-1]
        title = path_label(path) if paths_ending_in[key.label] > 1 else key.label
        if key.origin and namesakes[path[:-1], key.label] > 1:
            title += f" ({_enum_name(key)})"
        if measure.kind == "section" and path not in figures.foreground:
            title += BACKGROUND_MARK
        elif measure.kind == "section" and path in repeated:
            title += "/call"
        taken[title] += 1
        found[measure] = title if taken[title] == 1 else f"{title} #{taken[title]}"
    return found


def _enum_name(key: Key) -> str:
    return key.origin.rpartition(".")[0].rpartition(":")[2].rpartition(".")[2]


def titled(cells: dict[Measure, str], figures: Figures) -> list[str]:
    """`Loss 1.934`, for forms that have no header."""
    return [f"{title} {cells[measure]}" for measure, title in titles(cells, figures).items()]


def report_table(figures: Figures, shown: Selection, encoding: str, columns: int) -> list[str]:
    """One report in the `table` style."""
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
    table = section_table(figures, divide_untracked=False)
    rows = [row for row, keep in zip(table.rows, wanted, strict=True) if keep]
    return Table(table.headers, rows, optional=("p50", "Max", "p99", "Calls", "Total"))
