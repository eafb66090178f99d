"""Figures as one CSV table of unrounded numbers."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._data.figures import Figures
from .._data.tallies import ratio
from .tables import longest_first, path_label
from .text import printable

_SECTION_COLUMNS = ("count", "total", "self_time", "device_total", "errors", "mean", "min", "max")
_VALUE_COLUMNS = ("count", "mean", "min", "max", "last")
_COLUMNS = ("rank", "kind", "name", "share", *_SECTION_COLUMNS, "p50", "p99", "last", "rate")
# A spreadsheet set to another locale begins a cell after each semicolon.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")


def csv_table(ranks: Iterable[Figures]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for figures in ranks:
        for kind, name, numbers in _rows(figures):
            name = _FORMULA_START.sub(r"\1'", printable(name))
            writer.writerow({"rank": figures.rank, "kind": kind, "name": name, **numbers})
    return text.getvalue().removesuffix("\n")


def _rows(figures: Figures) -> Iterator[tuple[str, str, dict[str, Any]]]:
    elapsed = figures.elapsed
    yield (
        "run",
        "Steps",
        {"count": figures.step - figures.start_step, "total": elapsed, "mean": figures.step_time},
    )
    for kind, sections in (("section", figures.foreground), ("background", figures.background)):
        for path, section in longest_first(sections):
            numbers = {column: getattr(section, column) for column in _SECTION_COLUMNS}
            numbers["share"] = ratio(section.total, elapsed) if kind == "section" else None
            yield kind, path_label(path), numbers | {f"p{p}": section.percentile(p) for p in (50, 99)}
    yield "untracked", "Untracked", {"total": figures.untracked, "share": ratio(figures.untracked, elapsed)}
    for key, value in figures.values.items():
        yield "value", key.label, {column: getattr(value, column) for column in _VALUE_COLUMNS}
    for unit, amount in figures.units.items():
        yield "rate", unit, {"total": amount, "rate": ratio(amount, elapsed)}
