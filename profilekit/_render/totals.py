"""The totals as plain text, within 80 columns."""

from __future__ import annotations

from collections.abc import Iterable

from wcwidth import wrap

from .._data.figures import Figures, Place
from . import units
from .resources import resource_lines
from .tables import (
    PAGE_WIDTH,
    fitted,
    operator_table,
    rank_lines,
    rank_table,
    rate_table,
    section_notes,
    section_table,
    value_table,
)
from .text import path_label, printable, shorten, width
from .verdict import line_label, verdict_lines


def totals_table(figures: Figures, encoding: str = "utf-8") -> str:
    lines = [*headline(figures, encoding), *wrapped(ending_lines(figures), encoding)]
    lines += fitted(section_table(figures), encoding)
    lines += section_notes(figures)
    for table in (operator_table(figures), value_table(figures), rate_table(figures)):
        if table.rows:
            lines += ["", *fitted(table, encoding)]
    if resources := resource_lines(figures):
        lines += ["", *wrapped(resources, encoding)]
    if figures.ranks is not None:
        lines += ["", *fitted(rank_table(figures), encoding), *wrapped(rank_lines(figures), encoding)]
    if verdict := verdict_lines(figures):
        lines += ["", *wrapped(verdict, encoding)]
    return "\n".join(lines)


def wrapped(lines: Iterable[str], encoding: str) -> list[str]:
    return [
        part for line in lines for part in wrap(printable(line, encoding), PAGE_WIDTH, subsequent_indent="  ")
    ]


def ending_lines(figures: Figures) -> list[str]:
    """The line of code at which a signal found the program, if one did."""
    line = figures.ending.line if figures.ending else None
    return [f"{' ' * len('profilekit:')} at {line_label(line)}"] if line else []


def headline(figures: Figures, encoding: str = "utf-8", columns: int = PAGE_WIDTH) -> list[str]:
    """Why the run ended, at which step and in which section. It takes two lines if one is too narrow."""
    ending = figures.ending
    what = f"profilekit: {shorten(printable(ending.reason, encoding), 24) if ending else 'running'}"
    if figures.step or figures.total_steps:
        what += f" at step {units.steps(figures.step, figures.total_steps)}"
    after = f" after {units.duration(figures.elapsed)}"
    place = ending.place if ending else figures.place
    if place is None:
        return [what + after]
    where = f", {printable(place_text(place), encoding)}"
    if width(what + after + where) <= columns:
        return [what + after + where]
    if width(what + where) > columns:
        where = f", {units.duration(place.seconds)} into "
        label = printable(place.path[-1].label, encoding)
        if width(what + where) + min(width(label), 16) > columns:
            where = ", in "
        where += shorten(label, columns - width(what + where))
    return [what + where, f"{' ' * len('profilekit:')}{after}"]


def place_text(place: Place) -> str:
    return f"{units.duration(place.seconds)} into {path_label(place.path)}"
