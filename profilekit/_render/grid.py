"""Aligned text from cells that are already formatted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate

from .text import printable, shorten, width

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
    """Drops optional columns, and then shortens labels, to fit."""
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
