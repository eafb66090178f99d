"""The sections, values and rates of a report: what each is called, and its figure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from .._data.figures import Figures, Lap
from .._data.keys import Key, Path
from .._data.tallies import ratio
from . import units
from .selection import Selection
from .tables import BACKGROUND_MARK, path_label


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


def titles(wanted: Iterable[Measure], figures: Figures) -> dict[Measure, str]:
    """A different title for each: the label, and if that is not enough its path, enum or a number."""
    paths_ending_in = Counter(path[-1].label for path in figures.sections)
    paths = {*figures.sections, *((key,) for key in figures.values)}
    namesakes = Counter((path[:-1], path[-1].label) for path in paths)
    taken: Counter[str] = Counter()
    found = {}
    for measure in wanted:
        path, key = measure.path, measure.path[-1]
        title = path_label(path) if paths_ending_in[key.label] > 1 else key.label
        if key.origin and namesakes[path[:-1], key.label] > 1:
            title += f" ({_enum_name(key)})"
        if measure.kind == "section" and path not in figures.foreground:
            title += BACKGROUND_MARK
        taken[title] += 1
        found[measure] = title if taken[title] == 1 else f"{title} #{taken[title]}"
    return found


def _enum_name(key: Key) -> str:
    return key.origin.rpartition(".")[0].rpartition(":")[2].rpartition(".")[2]


def titled(cells: dict[Measure, str], figures: Figures) -> list[str]:
    """`Loss 1.934`, for forms that have no header."""
    return [f"{title} {cells[measure]}" for measure, title in titles(cells, figures).items()]
