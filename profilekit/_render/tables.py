"""The tables of the totals: their cells, for any format, and aligning them as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from .._analysis.findings import can_be_judged
from .._data.figures import Figures, Line, Spread
from .._data.keys import Path
from .._data.loop import UNTRACKED, own_device_times
from .._data.maps import PathMap
from .._data.tallies import Section, ratio
from . import units
from .text import path_label, printable, shorten, width
from .verdict import line_label

PAGE_WIDTH = 80
_GAP = 2


class Table(NamedTuple):
    """The first column holds labels, indented by two spaces a level; the rest hold figures."""

    headers: list[str]
    rows: list[list[str]]
    optional: tuple[str, ...] = ()
    """Headers of columns to drop, in this order, when the labels need the room."""


def aligned(rows: Sequence[Sequence[str]], first: str = "left") -> list[str]:
    """One line for each row. Headers go in as a row: tabulate would pad its own."""
    text = tabulate(
        rows,
        tablefmt="plain",
        colalign=(first, *["right"] * (len(rows[0]) - 1)),
        disable_numparse=True,
        preserve_whitespace=True,
    )
    return [line.rstrip() for line in text.split("\n")]


def fitted(table: Table, encoding: str, columns: int = PAGE_WIDTH) -> list[str]:
    """A table as lines of text. To fit, it drops optional columns and then shortens labels."""
    rows = [[printable(cell, encoding) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    kept = list(range(1, len(widths)))

    def room() -> int:
        return columns - sum(widths[index] + _GAP for index in kept)

    for header in table.optional:
        if room() < widths[0] and header in table.headers:
            kept.remove(table.headers.index(header))
    label_width = room()
    return aligned([[_label(row[0], label_width), *(row[index] for index in kept)] for row in rows])


def _label(text: str, columns: int) -> str:
    name = text.lstrip(" ")
    indent = min(len(text) - len(name), max(0, columns // 2))
    return " " * indent + shorten(name, columns - indent)


_MAX_UNTRACKED_LINES = 3
_MAX_LINES_OF_SECTION = 5
_LEAST_LINE_SHARE = 0.05
_LINE_LABEL_WIDTH = 28
_LEAST_SETUP_SHARE, _LEAST_SETUP_SECONDS = 0.01, 0.05

BACKGROUND_MARK = " *"
BACKGROUND_NOTE = "* background (other threads, tasks and workers): left out of the sum"

_DEVICE_NOTE = "Device and Share are on the device's clock; the other times are the host's"


def section_notes(figures: Figures) -> list[str]:
    return [_DEVICE_NOTE] * figures.has_device_times + [BACKGROUND_NOTE] * bool(figures.background)


def longest_first(sections: PathMap[Section]) -> Iterator[tuple[Path, Section]]:
    """The sections, longest first at each level, each followed by those inside it."""
    children: dict[Path, list[tuple[Path, Section]]] = {}
    for entry in sorted(sections.items(), key=lambda entry: -entry[1].counted_total):
        children.setdefault(entry[0][:-1], []).append(entry)
    waiting = children.get((), [])[::-1]
    while waiting:
        path, section = waiting.pop()
        yield path, section
        waiting.extend(reversed(children.get(path, [])))


def tree_label(path: Path) -> str:
    return "  " * (len(path) - 1) + path[-1].label


def section_table(figures: Figures, divide_untracked: bool = True) -> Table:
    """Foreground sections, Untracked with what it holds, then background sections."""
    headers = ["Section", "Calls", "Total", "Share", "Mean", "p50", "p99", "Max"]
    sections = figures.sections.values()
    on_device = figures.has_device_times
    own = own_device_times(figures)
    whole = sum(own.values()) if on_device else figures.elapsed
    with_errors = any(section.errors for section in sections)

    def row(label: str, section: Section, share: str) -> list[str]:
        calls = units.count(section.count) + (f" +{section.open_calls}" if section.open_calls else "")
        times = (section.mean, section.percentile(50), section.percentile(99), section.max)
        cells = [label, calls, units.duration(section.total), share, *map(units.duration, times)]
        if on_device:
            cells.insert(3, units.duration(section.device_total))
        return [*cells, str(section.errors or "")] if with_errors else cells

    rows = [
        row(tree_label(path), section, units.share(ratio(section.counted_total, whole)))
        for path, section in longest_first(figures.foreground)
    ]
    if on_device:
        headers.insert(3, "Device")
    if with_errors:
        headers.append("Errors")
    for label, seconds in [
        ("Untracked", own[UNTRACKED] if on_device else figures.untracked),
        *(_inside_untracked(figures) if divide_untracked else ()),
    ]:
        cells = {
            "Section": label,
            "Total": units.duration(figures.untracked) if label == "Untracked" else "",
            "Device" if on_device else "Total": units.duration(seconds),
            "Share": units.share(ratio(seconds, whole)),
        }
        rows.append([cells.get(header, "") for header in headers])
    rows += [
        row(tree_label(path) + BACKGROUND_MARK, section, "")
        for path, section in longest_first(figures.background)
    ]
    return Table(headers, rows, optional=("p50", "Max") if on_device or with_errors else ("p50",))


def _inside_untracked(figures: Figures) -> list[tuple[str, float]]:
    """The rows under Untracked: its largest lines, and set-up. There are none for one timed function."""
    if figures.step <= figures.start_step and len(figures.foreground) == 1 and not can_be_judged(figures):
        return []
    lines: Counter[str] = Counter()
    for line in figures.lines:
        lines[_brief_label(line)] += 0 if line.path else line.seconds  # type: ignore[assignment]
    loop = figures.loop
    rows: list[tuple[str, float]] = [
        *lines.most_common(_MAX_UNTRACKED_LINES),
        ("Garbage collection", sum(line.gc_seconds for line in figures.lines if not line.path)),
    ]
    notable = [row for row in rows if row[1] >= _LEAST_LINE_SHARE * loop.seconds and row[1]]
    if loop.setup[UNTRACKED] >= max(_LEAST_SETUP_SECONDS, _LEAST_SETUP_SHARE * figures.elapsed):
        notable.append(("Set-up", loop.setup[UNTRACKED]))
    return [(f"  {label}", seconds) for label, seconds in notable]


def line_table(figures: Figures) -> Table:
    """The largest lines of each section, and of Untracked."""
    by_path: dict[Path, list[Line]] = {}
    for line in figures.lines:
        by_path.setdefault(line.path, []).append(line)
    rows = []
    for path in sorted(by_path, key=lambda path: -figures.loop.own.get(path, 0.0)):
        entries = [(path_label(path) or "Untracked", figures.loop.own.get(path, 0.0))]
        entries += [(f"  {line_label(line)}", line.seconds) for line in by_path[path][:_MAX_LINES_OF_SECTION]]
        rows += [
            [label, units.duration(seconds), units.share(ratio(seconds, figures.loop.seconds))]
            for label, seconds in entries
        ]
    return Table(["Section and line", "Own time", "Share of the loop"], rows)


def operator_table(figures: Figures) -> Table:
    clock = "Device" if any(each.on_device for each in figures.operators) else "CPU"
    rows = [
        [each.name, units.compact(each.calls), units.duration(each.seconds), units.share(each.share)]
        for each in figures.operators
    ]
    return Table(["Operator, per step", "Calls", clock, "Share"], rows)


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
    """Each unit per second of the loop, then over each section in which it was counted."""

    def row(label: str, amount: float, rate: float | None) -> list[str]:
        total = units.count(int(amount)) if float(amount).is_integer() else units.number(amount)
        return [label, total, units.UNKNOWN if rate is None else f"{units.compact(rate)}/s"]

    inside: dict[str, list[list[str]]] = {}
    for path, section in figures.sections.items():
        for name, amount in section.units.items():
            inside.setdefault(name, []).append(
                row(f"  in {path_label(path)}", amount, ratio(amount, section.total))
            )
    rows = []
    for name, amount in figures.units.items():
        rows += [row(name, amount, figures.rates[name]), *inside.get(name, [])]
    return Table(["Work", "Total", "Rate"], rows)


_MAX_LISTED = 8


def rank_table(figures: Figures) -> Table:
    """Each section's spread across the ranks. It has no rows unless ranks were merged."""
    ranks = figures.ranks
    if ranks is None:
        return Table([], [])

    def row(label: str, spread: Spread) -> list[str]:
        return [label, *map(units.duration, (spread.min, spread.median, spread.max)), str(spread.slowest)]

    def tree_order(path: Path) -> list[tuple[float, Path]]:
        spreads = (ranks.sections.get(path[:depth]) for depth in range(1, len(path) + 1))
        return [(-spread.median if spread else 0.0, path[:depth]) for depth, spread in enumerate(spreads, 1)]

    rows = [row(tree_label(path), ranks.sections[path]) for path in sorted(ranks.sections, key=tree_order)]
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


def _brief_label(line: Line) -> str:
    """A line's place and function. The function is dropped if it does not fit, to keep the number whole."""
    place, _, function = line_label(line, with_library=False).partition(" (")
    whole = f"{place} {function.removesuffix(')')}".rstrip()
    return whole if width(whole) <= _LINE_LABEL_WIDTH else place
