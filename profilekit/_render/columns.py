"""The columns of the rows: what they hold, their order, and which are the most use."""

from __future__ import annotations

from collections.abc import Collection

from .._data.figures import Figures
from .._data.keys import CHECKPOINT, EVAL, Key, Path, Stat, to_key
from . import progress, units
from .measures import Measure, measures
from .selection import Selection

STEP = Measure("progress", (Key("Step"),))
DONE = Measure("progress", (Key("Done"),))
EPOCH = Measure("progress", (Key("Epoch"),))
ELAPSED = Measure("progress", (Key("Elapsed"),))
PACE = Measure("progress", (Key("Per step"),))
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
    cells[ETA] = progress.eta(figures, encoding)
    if finish := progress.finish_time(figures, encoding):
        cells[ENDS] = finish
    return cells


def _sections_tell_pace(figures: Figures) -> bool:
    """Not in a loop that calls `step()` and times only its set-up and its pauses."""
    calls = min(2, figures.step - figures.start_step)
    return any(section.count >= calls and not is_pause(path) for path, section in figures.foreground.items())


def usual_width(measure: Measure, figures: Figures, encoding: str) -> int:
    """Room for the figures still to come, as a column that widens needs a new header."""
    total = figures.total_steps
    if measure == STEP and total:
        return len(f"99.9M/{units.count(total)}" if total >= 10**7 else units.steps(total, total))
    if measure == EPOCH:
        return 2 * len(units.count(figures.epochs or 0)) + 1
    if measure == ETA:
        return len(f"19m 42s {progress.plus_or_minus(encoding)} 25s") if total else 0
    return len("100%") if measure == DONE else _USUAL_WIDTHS[measure.kind]


def is_pause(path: Path) -> bool:
    return EVAL in path or CHECKPOINT in path


def left_to_right(columns: Collection[Measure], figures: Figures) -> list[Measure]:
    places = {path: place for place, path in enumerate(figures.sections)}

    def position(measure: Measure) -> tuple[int, int]:
        return _KINDS.index(measure.kind), places.get(measure.path, 0) if measure.kind == "section" else 0

    return sorted(columns, key=position)


def most_useful_first(columns: Collection[Measure], figures: Figures) -> list[Measure]:
    """The best of each kind come before the rest of any, so a narrow row still has some of each."""
    totals = {path: section.total for path, section in figures.sections.items()}

    def weight(section: Measure) -> tuple[bool, bool, int, float]:
        path = section.path
        return path not in figures.foreground, is_pause(path), len(path), -totals.get(path, 0.0)

    def of_kind(kind: str) -> list[Measure]:
        return [measure for measure in columns if measure.kind == kind]

    sections = sorted(of_kind("section"), key=weight)
    values = sorted(of_kind("value"), key=lambda value: value.path[0] != _LOSS)
    rates = of_kind("rate")
    best = [STEP, ETA, *values[:1], *sections[:2], PACE, EPOCH, *rates[:1], ELAPSED, DONE, ENDS]
    ranked = dict.fromkeys([*best, *values[:3], *sections[:4], *rates, *values, *sections])
    return [measure for measure in ranked if measure in columns]
