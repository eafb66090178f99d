"""One row for each report, aligned with those before it.

tabulate sizes a table from all of its rows at once; these come one by one, so the widths are kept.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from .._data.figures import Figures
from .._data.keys import Key, Stat, in_pause, to_key
from . import progress, units
from .measures import Measure, measures, per_call, titles
from .selection import Selection
from .text import printable, shorten, width

_GAP = "  "
_LONGEST_TITLE, _LONGEST_TITLE_IN_FILE = 24, 40
_FILE_WIDTH = 120
# For how many rows an idle column is kept. One that began in the first row was probably set-up.
_SET_UP_PATIENCE = 4
_PATIENCE = 100


@dataclass
class _Column:
    width: int
    last_active: int
    patience: float


class Rows:
    """Keeps the last reports and the widths of their columns."""

    def __init__(self, shown: Selection, kept: int) -> None:
        self._shown = shown
        self._latest: deque[dict[Measure, str]] = deque(maxlen=kept)
        self._count = 0
        self._columns: dict[Measure, _Column] = {}
        self._laid_out_for: object = None
        self._widths: dict[Measure, int] = {}
        self._header = ""

    def add(self, figures: Figures, encoding: str) -> None:
        cells = row_cells(figures, self._shown, encoding)
        self._latest.append(cells)
        self._count += 1
        for measure, text in cells.items():
            column = self._columns.get(measure) or self._open(measure, figures, encoding)
            if self._count - column.last_active > 1:  # it comes and goes, so keep it for a steady header
                column.patience = math.inf
            column.width, column.last_active = max(column.width, len(text)), self._count

    def lines(self, figures: Figures, encoding: str, room: int | None) -> list[str]:
        """The header, then the kept rows, with the columns that fit in `room`.

        `room` is None for a file. A file is kept to 120 columns, unless `show` has picked the columns.
        """
        is_file, room = room is None, room or (_FILE_WIDTH if self._shown.everything else None)
        oldest = self._count - len(self._latest) + 1
        live = {
            measure: column.width
            for measure, column in self._columns.items()
            if column.last_active + column.patience >= oldest
        }
        needs = (live, encoding, room, per_call(figures), len(figures.foreground), len(figures.background))
        if needs != self._laid_out_for:
            self._laid_out_for = needs
            self._lay_out(
                live, figures, encoding, room, _LONGEST_TITLE_IN_FILE if is_file else _LONGEST_TITLE
            )
        return [self._header, *(self._row(cells)[:room] for cells in self._latest)]

    def _open(self, measure: Measure, figures: Figures, encoding: str) -> _Column:
        set_up = self._count == 1 or figures.step <= figures.start_step or measure == ENDS
        patience: float = _SET_UP_PATIENCE if set_up else _PATIENCE
        if in_pause(measure.path, figures.pause_keys):
            patience = math.inf
        column = self._columns[measure] = _Column(
            usual_width(measure, figures, encoding), self._count, patience
        )
        return column

    def _lay_out(
        self, live: dict[Measure, int], figures: Figures, encoding: str, room: int | None, longest: int
    ) -> None:
        ordered = left_to_right(live, figures)
        names = {measure: printable(title, encoding) for measure, title in titles(ordered, figures).items()}
        if room is not None:
            names = {measure: shorten(name, longest) for measure, name in names.items()}
        widths = {measure: max(live[measure], width(name)) for measure, name in names.items()}
        if room is not None:
            widths = _fitting(widths, most_useful_first(live, figures), room)
        self._widths = widths
        padded = (" " * (size - width(names[measure])) + names[measure] for measure, size in widths.items())
        self._header = _GAP.join(padded)

    def _row(self, cells: dict[Measure, str]) -> str:
        return _GAP.join(
            _cell(cells.get(measure, units.UNKNOWN), size) for measure, size in self._widths.items()
        )


def _fitting(widths: dict[Measure, int], ranked: list[Measure], room: int) -> dict[Measure, int]:
    """The widths of the columns that fit: the step, the ETA, and then others in order of rank."""
    room -= widths[STEP] + len(_GAP)
    kept = {STEP: widths[STEP], ETA: max(len("ETA"), min(widths[ETA], room))}
    room -= kept[ETA]
    for measure in ranked:
        if measure not in kept and widths[measure] + len(_GAP) <= room:
            kept[measure] = widths[measure]
            room -= widths[measure] + len(_GAP)
    return {measure: kept[measure] for measure in widths if measure in kept}


def _cell(text: str, size: int) -> str:
    if len(text) > size:  # only the ETA is ever squeezed, and it gives up its range
        text = text.partition(" ±")[0].partition(" +/-")[0]
    return text.rjust(size)


STEP = Measure("progress", (Key("Step"),))
DONE = Measure("progress", (Key("Done"),))
EPOCH = Measure("progress", (Key("Epoch"),))
ELAPSED = Measure("progress", (Key("Elapsed"),))
PACE = Measure("progress", (Key("Per step"),))
BUSY = Measure("rate", (Key("GPU busy"),))
ETA = Measure("forecast", (Key("ETA"),))
ENDS = Measure("forecast", (Key("Ends"),))

_LOSS = to_key(Stat.LOSS)
_KINDS = ("progress", "section", "value", "rate", "forecast")
_USUAL_WIDTHS = {"progress": 7, "section": 7, "value": 7, "rate": 5, "forecast": 5}


def row_cells(figures: Figures, shown: Selection, encoding: str) -> dict[Measure, str]:
    cells = {STEP: units.steps(figures.step, figures.total_steps)}
    if figures.total_steps:
        cells[DONE] = progress.percent(figures.step, figures.total_steps)
    else:
        cells[ELAPSED] = units.duration(figures.elapsed)
    if figures.epoch:
        cells[EPOCH] = progress.epoch(figures)
    if figures.interval.steps and shown.has_section(PACE.path) and not _sections_tell_pace(figures):
        cells[PACE] = units.duration(figures.interval.step_time)
    cells.update(measures(figures, shown))
    if figures.interval.device_busy is not None and shown.has_label(BUSY.path[0].label):
        cells[BUSY] = f"{figures.interval.device_busy:.0%}"
    cells[ETA] = progress.eta(figures, encoding)
    if finish := progress.finish_time(figures, encoding):
        cells[ENDS] = finish
    return cells


def _sections_tell_pace(figures: Figures) -> bool:
    """Whether some section runs at each step, so that the row needs no column for the time per step."""
    calls = min(2, figures.step - figures.start_step)
    return any(
        section.count >= calls and not in_pause(path, figures.pause_keys)
        for path, section in figures.foreground.items()
    )


def usual_width(measure: Measure, figures: Figures, encoding: str) -> int:
    """A column's width with room for the figures to come, since widening it needs a new header."""
    total = figures.total_steps
    if measure == STEP and total:
        return len(f"99.9M/{units.count(total)}" if total >= 10**7 else units.steps(total, total))
    if measure == EPOCH:
        return 2 * len(units.count(figures.epochs or 0)) + 1
    if measure == ETA:
        return len(f"19m 42s {progress.plus_or_minus(encoding)} 25s") if total else 0
    return len("100%") if measure == DONE else _USUAL_WIDTHS[measure.kind]


def left_to_right(columns: Collection[Measure], figures: Figures) -> list[Measure]:
    places = {path: place for place, path in enumerate(figures.sections)}

    def position(measure: Measure) -> tuple[int, int]:
        return _KINDS.index(measure.kind), places.get(measure.path, 0) if measure.kind == "section" else 0

    return sorted(columns, key=position)


def most_useful_first(columns: Collection[Measure], figures: Figures) -> list[Measure]:
    """Rank the columns. The best of each kind come first, so that a narrow row has some of each."""
    totals = {path: section.total for path, section in figures.sections.items()}

    def weight(section: Measure) -> tuple[bool, bool, int, float]:
        path = section.path
        return (
            path not in figures.foreground,
            in_pause(path, figures.pause_keys),
            len(path),
            -totals.get(path, 0.0),
        )

    def of_kind(kind: str) -> list[Measure]:
        return [measure for measure in columns if measure.kind == kind]

    sections = sorted(of_kind("section"), key=weight)
    values = sorted(of_kind("value"), key=lambda value: value.path[0] != _LOSS)
    rates = of_kind("rate")
    best = [STEP, ETA, *values[:1], *sections[:2], BUSY, PACE, EPOCH, *rates[:1], ELAPSED, DONE, ENDS]
    ranked = dict.fromkeys([*best, *values[:3], *sections[:4], *rates, *values, *sections])
    return [measure for measure in ranked if measure in columns]
