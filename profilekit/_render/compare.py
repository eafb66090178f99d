"""A comparison of runs with the first of them, as text, Markdown or HTML."""

from __future__ import annotations

import os
import string
from collections.abc import Iterator, Sequence

from .._analysis.compare import Change, StepCost, StepCosts, common_unit, line_costs, overall_change
from .._data.about import About
from .._data.figures import Figures
from .._data.keys import Path
from .._data.maps import PathMap
from .._data.tallies import Section, ratio
from . import html, units
from .about import comparable_facts, differing, settings_of, summary, trainer_settings
from .report import Part, markdown_document
from .tables import BACKGROUND_MARK, BACKGROUND_NOTE, Table, fitted, longest_first, tree_label
from .text import printable, shorten
from .totals import wrapped
from .verdict import first_statement, line_label

NAMES = string.ascii_uppercase
# On a terminal: the columns that the runs' settings share, the least for each, and the rows of a table.
_SETTINGS_WIDTH, _LEAST_SETTING_WIDTH, _MAX_SETTINGS = 56, 7, 12
_MAX_LINES = 5
# A line's samples are too few to show a change of less than this share of a step.
_LEAST_LINE_CHANGE = 0.05
# A change of at least these factors is worded as a factor, and not as a percentage.
_FASTER, _SLOWER = 1.1, 1.5
# A change of exactly the limit passes, despite rounding errors.
_SLACK = 1e-9
# More runs than this do not fit side by side on a terminal.
_RUNS_IN_80_COLUMNS = 6

Costs = Sequence[StepCost | None]


class Comparison:
    """Runs beside the first. `limit` is the fraction by which a run may be slower than that one."""

    def __init__(self, paths: Sequence[str], runs: Sequence[Figures], limit: float | None) -> None:
        self._paths, self._runs, self._limit = paths, runs, limit
        self._names = list(NAMES[: len(runs)])
        self._unit = common_unit(runs)
        self._changes = [overall_change(runs[0], run, self._unit) for run in runs[1:]]

    @property
    def failed(self) -> bool:
        return any(map(self._is_over_limit, self._changes))

    def text(self, encoding: str) -> str:
        columns = 80 + 11 * max(0, len(self._runs) - _RUNS_IN_80_COLUMNS)
        lines = [printable(line, encoding) for line in self._run_lines()]
        lines += wrapped(self._shared_lines(), encoding)
        room = max(_LEAST_SETTING_WIDTH, _SETTINGS_WIDTH // len(self._runs) - 2)
        for index, part in enumerate(self._parts()):
            part = _abridged(part, room, encoding) if part.holds_text else part
            lines += [
                *[""] * bool(index),
                *fitted(part.table, encoding, columns),
                *wrapped(part.notes, encoding),
            ]
        if findings := self._findings():
            lines += ["", *wrapped(findings, encoding)]
        return "\n".join([*lines, "", *wrapped(self._conclusions(), encoding)])

    def markdown(self) -> str:
        return markdown_document(*self._document())

    def html(self) -> str:
        return html.document(*self._document(), leads=len(self._changes))

    def _document(self) -> tuple[str, list[str], list[str], list[Part]]:
        """The heading, the notes, the verdict and the tables."""
        notes = [*self._run_lines(), *self._shared_lines()]
        return "profilekit: comparison", notes, [*self._conclusions(), *self._findings()], self._parts()

    def _run_lines(self) -> list[str]:
        lines = []
        for name, path, run in zip(self._names, self._paths, self._runs, strict=True):
            length = f"{units.count(run.step - run.start_step)} steps in {units.duration(run.elapsed)}"
            lines.append(
                f"{name}: {path} ({length}, {run.ending.reason if run.ending and run.final else 'not ended'})"
            )
        return lines

    def _shared_lines(self) -> list[str]:
        """A line on what the runs have in common; or on which of them did not record what ran."""
        abouts = [run.about for run in self._runs]
        if silent := [name for name, about in zip(self._names, abouts, strict=True) if about == About()]:
            return [f"What ran was not recorded for {', '.join(silent)}."] if silent != self._names else []
        same = {
            name: getattr(abouts[0], name)
            for name in ("script", "host", "device", "commit")
            if len({getattr(about, name) for about in abouts}) == 1
        }
        text = ", ".join(filter(None, [summary(About(**same)), same.get("device")]))
        return [f"{'Both' if len(abouts) == 2 else 'All'}: {text}"] if text else []

    def _parts(self) -> list[Part]:
        every = [self._steps(), self._rates(), self._lines(), self._what_ran(), *self._config()]
        return [part for part in every if part.table.rows]

    def _headers(self, title: str) -> list[str]:
        """A table's headers. The columns for the change are there only with two runs."""
        return [title, *self._names, *(["Change", "", ""] if len(self._runs) == 2 else ())]

    def _steps(self) -> Part:
        costs = list(map(StepCosts.of, self._runs))
        background = list(_section_rows([each.background for each in costs], BACKGROUND_MARK))
        rows = [
            *_section_rows([each.foreground for each in costs]),
            _row("Untracked", [each.untracked for each in costs]),
            _row("Whole step", [each.whole for each in costs]),
            *background,
        ]
        notes = [BACKGROUND_NOTE] if background else []
        if clocked := [
            name for name, run in zip(self._names, self._runs, strict=True) if run.has_device_times
        ]:
            notes.append(f"On the device's clock: {', '.join(clocked)}.")
        once = [max(0.0, round(run.elapsed - run.loop.seconds, 6)) for run in self._runs]
        if any(once):
            amounts = (
                f"{units.duration(seconds)} of {name}"
                for name, seconds in zip(self._names, once, strict=True)
            )
            notes.append(f"Paid once, and left out: {', '.join(amounts)}.")
        return Part("Time per step", Table(self._headers("Time per step"), rows), tuple(notes))

    def _rates(self) -> Part:
        rows = []
        for unit in dict.fromkeys(name for run in self._runs for name in run.units):
            rates = [run.rates.get(unit) for run in self._runs]
            change = ratio(rates[1], rates[0]) if rates[0] and rates[1] else None
            rows.append(
                [f"{unit}/s", *map(units.compact, rates), "" if change is None else _percent(change - 1)]
            )
        width = len(self._runs) + (2 if len(self._runs) == 2 else 1)
        return Part("Rates", Table(self._headers("Rate")[:width], [row[:width] for row in rows]))

    def _lines(self) -> Part:
        sampled = all(run.lines for run in self._runs)
        least = _LEAST_LINE_CHANGE * max(run.step_time or 0.0 for run in self._runs)
        changed = [
            (line, costs)
            for line, costs in line_costs(self._runs).items()
            if sampled and _spread(costs) >= least
        ]
        changed.sort(key=lambda each: -_spread(each[1]))
        rows = [_row(line_label(line), costs) for line, costs in changed[:_MAX_LINES]]
        return Part("Lines", Table(self._headers("Line, per step"), rows))

    def _what_ran(self) -> Part:
        """What differs, among the runs that recorded it."""
        sides = [comparable_facts(run.about) for run in self._runs]
        return self._differences("What ran", sides, differing([side for side in sides if side]))

    def _config(self) -> list[Part]:
        """The settings that differ: the programs' own, then their trainers'."""
        sides = [settings_of(run.config) for run in self._runs]
        own = {name for run in self._runs for name in settings_of(run.own_config)}
        names = differing(sides)
        # All of a trainer's settings differ from those of a run that has none, which says nothing.
        with_trainer = [side for side, run in zip(sides, self._runs, strict=True) if trainer_settings(run)]
        from_trainer = [name for name in differing(with_trainer) if name not in own]
        from_trainer.sort(key=lambda name: not all(name in side for side in with_trainer))
        trainers = self._differences("Trainer's config", sides, from_trainer)
        return [
            self._differences("Config", sides, [name for name in names if name in own]),
            trainers._replace(is_folded=len(from_trainer) > _MAX_SETTINGS),
        ]

    def _differences(self, title: str, sides: list[dict[str, str]], names: list[str]) -> Part:
        rows = [[name, *(side.get(name, units.UNKNOWN) for side in sides)] for name in names]
        return Part(title, Table([title, *self._names], rows), holds_text=True)

    def _findings(self) -> list[str]:
        """Each run's first finding."""
        statements = zip(self._names, map(first_statement, self._runs), strict=True)
        return [f"In {name}: {statement}" for name, statement in statements if statement]

    def _is_over_limit(self, change: Change) -> bool:
        if self._limit is None or change.before is None or change.after is None:
            return False
        return change.after.seconds > change.before.seconds * (1 + self._limit + _SLACK)

    def _conclusions(self) -> list[str]:
        return [
            self._conclusion(name, change)
            for name, change in zip(self._names[1:], self._changes, strict=True)
        ]

    def _conclusion(self, name: str, change: Change) -> str:
        fraction = change.fraction
        measure = f"time for as many {self._unit}" if self._unit else "time per step"
        basis = f"in {self._unit} per second" if self._unit else "per step"
        if fraction is None:
            text = f"A took no {measure}, so there is no percentage"
        elif round(fraction, 3) == 0:
            text = f"{name} takes the same {measure} as A"
        elif -1 < fraction <= 1 / _FASTER - 1:
            text = f"{name} is {units.factor(1 / (1 + fraction))} faster than A, {basis}"
        elif fraction >= _SLOWER - 1:
            text = f"{name} is {units.factor(1 + fraction)} slower than A, {basis}"
        else:
            text = f"{name} takes {abs(fraction):.1%} {'more' if fraction > 0 else 'less'} {measure}"
        if fraction and round(fraction, 3) and change.is_noise:
            text += " (within noise)"
        if self._limit is not None:
            text += (
                f": {'over' if self._is_over_limit(change) else 'within'} the limit of {self._limit * 100:g}%"
            )
        return f"{text}."


def _abridged(part: Part, room: int, encoding: str) -> Part:
    """A table's first rows, with each value cut to `room` columns."""
    rows = [
        [name, *_shortened([printable(value, encoding) for value in values], room)]
        for name, *values in part.table.rows[:_MAX_SETTINGS]
    ]
    rest = len(part.table.rows) - len(rows)
    notes = (f"{rest:,} more: write to a .md or .html file with -o to see all.",) if rest else ()
    return Part(part.title, part.table._replace(rows=rows), notes)


def _shortened(values: list[str], room: int) -> list[str]:
    """Cut each value to `room`. If that makes different values look alike, show where they differ."""
    cut = [shorten(value, room) for value in values]
    if len(set(cut)) == len(set(values)):
        return cut
    known = [value for value in values if value != units.UNKNOWN]
    start = max(0, len(os.path.commonprefix(known)) - room // 4)  # noqa: RUF071
    return [shorten(f"..{value[start:]}" if start and value in known else value, room) for value in values]


def _spread(costs: Costs) -> float:
    seconds = [cost.seconds if cost else 0.0 for cost in costs]
    return max(seconds) - min(seconds)


def _section_rows(runs: Sequence[dict[Path, StepCost]], mark: str = "") -> Iterator[list[str]]:
    """A row for each section, with the largest change first at each level."""
    costs = {path: [run.get(path) for run in runs] for each in runs for path in each}
    for path, _ in longest_first(
        PathMap((path, Section(total=_spread(each))) for path, each in costs.items())
    ):
        yield _row(tree_label(path) + mark, costs[path])


def _row(label: str, costs: Costs) -> list[str]:
    # Sums of the same times in another order differ in their last bits.
    cells = [label, *(units.duration(cost and round(cost.seconds, 10)) for cost in costs)]
    if len(costs) > 2:
        return cells
    change = Change(*costs)
    remark = "new" if not change.before else "gone" if not change.after else "noise" * change.is_noise
    seconds = round(change.seconds, 10)
    difference = ("+" if seconds > 0 else "-" if seconds < 0 else "") + units.duration(abs(seconds))
    return [
        *cells,
        difference,
        "" if change.fraction is None or not seconds else _percent(change.fraction),
        remark,
    ]


def _percent(fraction: float) -> str:
    return f"{fraction:+.1%}" if fraction < 10 else f"{units.compact(fraction + 1)}x"
