"""One row for each report, aligned with those before it.

tabulate sizes a table from all of its rows at once; these come one by one, so the widths are kept.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from .._data.figures import Figures
from . import columns, units
from .measures import Measure, titles
from .selection import Selection
from .text import printable, shorten, width

_GAP = "  "
_LONGEST_TITLE_ON_TERMINAL = 24
# Rows for which an idle column is kept. What is in the first row only was probably set-up.
_SET_UP_PATIENCE = 4
_PATIENCE = 100


@dataclass
class _Column:
    width: int
    last_active: int
    patience: float


class Rows:
    def __init__(self, shown: Selection, kept: int) -> None:
        self._shown = shown
        self._latest: deque[dict[Measure, str]] = deque(maxlen=kept)
        self._count = 0
        self._columns: dict[Measure, _Column] = {}
        self._laid_out_for: object = None
        self._widths: dict[Measure, int] = {}
        self._header = ""

    def add(self, figures: Figures, encoding: str) -> None:
        cells = columns.row_cells(figures, self._shown, encoding)
        self._latest.append(cells)
        self._count += 1
        for measure, text in cells.items():
            column = self._columns.get(measure) or self._open(measure, figures, encoding)
            if self._count - column.last_active > 1:  # it comes and goes, and the header must not
                column.patience = math.inf
            column.width, column.last_active = max(column.width, len(text)), self._count

    def lines(self, figures: Figures, encoding: str, room: int | None) -> list[str]:
        """The header, then the kept rows. With `room`, only the columns that fit in that width."""
        oldest = self._count - len(self._latest) + 1
        live = {
            measure: column.width
            for measure, column in self._columns.items()
            if column.last_active + column.patience >= oldest
        }
        needs = (live, encoding, room, len(figures.foreground), len(figures.background))
        if needs != self._laid_out_for:
            self._laid_out_for = needs
            self._lay_out(live, figures, encoding, room)
        return [self._header, *(self._row(cells)[:room] for cells in self._latest)]

    def _open(self, measure: Measure, figures: Figures, encoding: str) -> _Column:
        set_up = self._count == 1 or figures.step <= figures.start_step or measure == columns.ENDS
        patience = math.inf if columns.is_pause(measure.path) else _SET_UP_PATIENCE if set_up else _PATIENCE
        column = self._columns[measure] = _Column(
            columns.usual_width(measure, figures, encoding), self._count, patience
        )
        return column

    def _lay_out(self, live: dict[Measure, int], figures: Figures, encoding: str, room: int | None) -> None:
        ordered = columns.left_to_right(live, figures)
        names = {measure: printable(title, encoding) for measure, title in titles(ordered, figures).items()}
        if room is not None:
            names = {measure: shorten(name, _LONGEST_TITLE_ON_TERMINAL) for measure, name in names.items()}
        widths = {measure: max(live[measure], width(name)) for measure, name in names.items()}
        if room is not None:
            widths = _fitting(widths, columns.most_useful_first(live, figures), room)
        self._widths = widths
        padded = (" " * (size - width(names[measure])) + names[measure] for measure, size in widths.items())
        self._header = _GAP.join(padded)

    def _row(self, cells: dict[Measure, str]) -> str:
        return _GAP.join(
            _cell(cells.get(measure, units.UNKNOWN), size) for measure, size in self._widths.items()
        )


def _fitting(widths: dict[Measure, int], ranked: list[Measure], room: int) -> dict[Measure, int]:
    room -= widths[columns.STEP] + len(_GAP)
    kept = {columns.STEP: widths[columns.STEP], columns.ETA: max(len("ETA"), min(widths[columns.ETA], room))}
    room -= kept[columns.ETA]
    for measure in ranked:
        if measure not in kept and widths[measure] + len(_GAP) <= room:
            kept[measure] = widths[measure]
            room -= widths[measure] + len(_GAP)
    return {measure: kept[measure] for measure in widths if measure in kept}


def _cell(text: str, size: int) -> str:
    if len(text) > size:  # only the ETA is ever squeezed, and it gives up its range
        text = text.partition(" ±")[0].partition(" +/-")[0]
    return text.rjust(size)
