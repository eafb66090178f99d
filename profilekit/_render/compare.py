"""A comparison of two runs as plain text."""

from __future__ import annotations

from collections.abc import Iterator

from .._analysis.compare import Change, StepCost, StepCosts, changes
from .._data.figures import Figures
from .._data.keys import Path
from .._data.maps import PathMap
from .._data.tallies import Section
from . import units
from .report import settings_of
from .tables import BACKGROUND_MARK, BACKGROUND_NOTE, Table, fitted, longest_first, tree_label
from .text import printable, shorten

_SETTING_WIDTH = 22


def run_line(name: str, path: str, run: Figures, encoding: str) -> str:
    length = f"{units.count(run.step - run.start_step)} steps in {units.duration(run.elapsed)}"
    ending = run.ending.reason if run.ending and run.final else "not ended"
    return printable(f"{name}: {path} ({length}, {ending})", encoding)


def comparison_lines(a: StepCosts, b: StepCosts, encoding: str) -> list[str]:
    background = list(_section_rows(changes(a.background, b.background), BACKGROUND_MARK))
    rows = [
        *_section_rows(changes(a.foreground, b.foreground)),
        _row("Untracked", Change(a.untracked, b.untracked)),
        _row("Whole step", Change(a.whole, b.whole)),
        *background,
    ]
    lines = fitted(Table(["Time per step", "A", "B", "Change", "", ""], rows), encoding)
    if background:
        lines.append(BACKGROUND_NOTE)
    if a.warm_up or b.warm_up:
        first, second = (units.duration(run.warm_up) for run in (a, b))
        lines.append(f"Left out as warm-up, up to the first step's end: {first} of A, {second} of B.")
    return lines


def config_lines(a: Figures, b: Figures, encoding: str) -> list[str]:
    """The settings that differ, if any."""
    sides = settings_of(a), settings_of(b)
    rows = [
        [
            name,
            *(shorten(printable(side.get(name, units.UNKNOWN), encoding), _SETTING_WIDTH) for side in sides),
        ]
        for name in {**sides[0], **sides[1]}
        if sides[0].get(name) != sides[1].get(name)
    ]
    return ["", *fitted(Table(["Config", "A", "B"], rows), encoding)] if rows else []


def conclusion(whole: Change, limit: float | None, failed: bool) -> str:
    if whole.fraction is None:
        text = "A took no time per step, so there is no percentage"
    elif round(whole.fraction, 3) == 0:
        text = "B takes the same time per step as A"
    else:
        text = f"B takes {abs(whole.fraction):.1%} {'more' if whole.seconds > 0 else 'less'} time per step"
        text += " (within noise)" if whole.is_noise else ""
    if limit is not None:
        text += f": {'over' if failed else 'within'} the limit of {limit * 100:g}%"
    return f"{text}."


def _section_rows(by_path: dict[Path, Change], mark: str = "") -> Iterator[list[str]]:
    """The largest change first, at each level."""
    sizes = PathMap((path, Section(total=abs(change.seconds))) for path, change in by_path.items())
    for path, _ in longest_first(sizes):
        yield _row(tree_label(path) + mark, by_path[path])


def _row(label: str, change: Change) -> list[str]:
    remark = "new" if not change.before else "gone" if not change.after else "noise" * change.is_noise
    # Sums of the same times in another order differ in their last bits.
    seconds = round(change.seconds, 10)
    difference = ("+" if seconds > 0 else "-" if seconds < 0 else "") + units.duration(abs(seconds))
    percent = "" if change.fraction is None or not seconds else _percent(change.fraction)
    return [label, _time(change.before), _time(change.after), difference, percent, remark]


def _percent(fraction: float) -> str:
    return f"{fraction:+.1%}" if fraction < 10 else f"{units.compact(fraction + 1)}x"


def _time(cost: StepCost | None) -> str:
    return units.duration(cost and round(cost.seconds, 10))
