"""Progress bars as lines of text. Importing this imports tqdm."""

from __future__ import annotations

from dataclasses import replace

from tqdm import tqdm

from .._data.figures import Figures
from .._data.maps import KeyMap
from . import progress, units
from .measures import measures, titled
from .selection import Selection
from .text import printable, width

_NARROWEST_BAR = 8
_WIDEST_BAR = 30
_LONG_NOTE = 24
_BLOCKS = "█▏"


def run_bar(figures: Figures, shown: Selection, encoding: str, columns: int) -> str:
    """The bar of the epoch if epochs are planned, else of the run. The ETA is always the whole run's."""
    done, total, title = figures.step, figures.total_steps, ""
    if figures.steps_per_epoch and figures.epoch:
        before = (figures.epoch - 1) * figures.steps_per_epoch
        left = total - before if total and total > before else figures.steps_per_epoch
        done, total = done - before, min(left, figures.steps_per_epoch)
        title = f"Epoch {progress.epoch(figures)}: "
    notes = [f"ETA {progress.eta(figures, encoding)}", *_details(figures, shown, encoding)]
    return _bar(title, done, total, notes, encoding, columns)


def evaluation_bar(done: int, total: int, encoding: str, columns: int) -> str:
    return _bar("Eval: ", done, total, [], encoding, columns)


def _details(figures: Figures, shown: Selection, encoding: str) -> list[str]:
    """The notes after the bar, most useful first. Sections are included only if `show` names them."""
    latest = KeyMap((key, value.last) for key, value in figures.values.items() if value.last is not None)
    interval = replace(figures.interval, values=latest)
    if not interval.steps:  # just after a report, there is too little to take a rate from
        interval = replace(interval, units=figures.units, seconds=figures.elapsed)
    cells = measures(replace(figures, interval=interval), shown)

    def of_kind(kind: str) -> list[str]:
        return titled({measure: text for measure, text in cells.items() if measure.kind == kind}, figures)

    details = [*of_kind("value"), *([] if shown.everything else of_kind("section")), *of_kind("rate")]
    if figures.step_time is not None:
        details.append(progress.pace(figures))
    if finish := progress.finish_time(figures, encoding):
        details.append(f"Ends {finish}")
    details.append(f"Elapsed {units.clock_span(figures.elapsed)}")
    return [printable(detail, encoding) for detail in details]


def _bar(title: str, done: int, total: int | None, notes: list[str], encoding: str, columns: int) -> str:
    """One line with the bar, the first note, and as many other notes as fit."""
    left = f"{title}{progress.percent(done, total):>4}|" if total else f"{title}Step"
    right = ", ".join([f"{'|' if total else ''} {units.steps(done, total)}", *notes[:1]])
    for note in notes[1:]:
        if width(f"{left}{right}, {note}") + (_NARROWEST_BAR if total else 0) <= columns:
            right += f", {note}"
        elif width(note) <= _LONG_NOTE:  # or lesser notes would come and go as the figures' widths vary
            break
    size = min(_WIDEST_BAR, columns - width(left + right))
    if not total:
        return left + right
    if size < 1:
        return f"{title}{right.removeprefix('| ')}"
    plain = printable(_BLOCKS, encoding) != _BLOCKS
    return left + tqdm.format_meter(min(done, total), total, 0, size, ascii=plain, bar_format="{bar}") + right
