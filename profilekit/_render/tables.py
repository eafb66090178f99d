"""The cells of each table in the totals, for any format."""

from __future__ import annotations

from collections.abc import Iterator

from .._data.figures import Figures
from .._data.keys import Path
from .._data.maps import PathMap
from .._data.tallies import Section, ratio
from . import units
from .grid import Table

BACKGROUND_MARK = " *"
BACKGROUND_NOTE = "* background (other threads, tasks and workers): left out of the sum"


def longest_first(sections: PathMap[Section]) -> Iterator[tuple[Path, Section]]:
    """Each section followed by those inside it."""
    children: dict[Path, list[tuple[Path, Section]]] = {}
    for entry in sorted(sections.items(), key=lambda entry: -entry[1].total):
        children.setdefault(entry[0][:-1], []).append(entry)
    waiting = children.get((), [])[::-1]
    while waiting:
        path, section = waiting.pop()
        yield path, section
        waiting.extend(reversed(children.get(path, [])))


def path_label(path: Path) -> str:
    return " > ".join(key.label for key in path)


def tree_label(path: Path) -> str:
    return "  " * (len(path) - 1) + path[-1].label


def section_table(figures: Figures) -> Table:
    """Foreground sections, Untracked, then background sections."""
    headers = ["Section", "Calls", "Total", "Share", "Mean", "p50", "p99", "Max"]
    sections = figures.sections.values()
    on_device = any(section.device_total is not None for section in sections)
    with_errors = any(section.errors for section in sections)

    def row(label: str, section: Section, share: str) -> list[str]:
        calls = units.count(section.count) + (f" +{section.open_calls}" if section.open_calls else "")
        times = (section.mean, section.percentile(50), section.percentile(99), section.max)
        cells = [label, calls, units.duration(section.total), share, *map(units.duration, times)]
        if on_device:
            cells.insert(3, units.duration(section.device_total))
        return [*cells, str(section.errors or "")] if with_errors else cells

    rows = [
        row(tree_label(path), section, units.share(ratio(section.total, figures.elapsed)))
        for path, section in longest_first(figures.foreground)
    ]
    if on_device:
        headers.insert(3, "Device")
    if with_errors:
        headers.append("Errors")
    untracked = {
        "Section": "Untracked",
        "Total": units.duration(figures.untracked),
        "Share": units.share(ratio(figures.untracked, figures.elapsed)),
    }
    rows.append([untracked.get(header, "") for header in headers])
    rows += [
        row(tree_label(path) + BACKGROUND_MARK, section, "")
        for path, section in longest_first(figures.background)
    ]
    return Table(headers, rows, optional=("p50", "Max") if on_device or with_errors else ("p50",))


def value_table(figures: Figures) -> Table:
    rows = [
        [
            key.label,
            units.count(value.count),
            *map(units.number, (value.last, value.mean, value.min, value.max)),
        ]
        for key, value in figures.values.items()
    ]
    headers = ["Value", "Count", "Last", "Mean", "Min", "Max"]
    if any(value.nonfinite for value in figures.values.values()):
        headers.append("Not finite")
        for cells, value in zip(rows, figures.values.values(), strict=True):
            cells.append(units.count(value.nonfinite))
    return Table(headers, rows)


def rate_table(figures: Figures) -> Table:
    """Each unit over the wall clock, then over each section in which it was counted."""

    def row(label: str, amount: float, seconds: float) -> list[str]:
        rate = ratio(amount, seconds)
        total = units.count(int(amount)) if float(amount).is_integer() else units.number(amount)
        return [label, total, units.UNKNOWN if rate is None else f"{units.compact(rate)}/s"]

    inside: dict[str, list[list[str]]] = {}
    for path, section in figures.sections.items():
        for name, amount in section.units.items():
            inside.setdefault(name, []).append(row(f"  in {path_label(path)}", amount, section.total))
    rows = []
    for name, amount in figures.units.items():
        rows += [row(name, amount, figures.elapsed), *inside.get(name, [])]
    return Table(["Work", "Total", "Rate"], rows)
