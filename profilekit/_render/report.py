"""What a saved run's report holds in any format, and that report as Markdown and CSV."""

from __future__ import annotations

import csv
import io
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from tabulate import tabulate

from .._data.figures import Ending, Figures
from .._data.tallies import ratio
from .about import facts, settings_of, trainer_settings
from .progress import progress_line
from .resources import nearness_line, resource_lines
from .tables import (
    Table,
    line_table,
    longest_first,
    operator_table,
    rank_lines,
    rank_table,
    rate_table,
    section_notes,
    section_table,
    value_table,
)
from .text import path_label, printable
from .totals import ending_lines, headline
from .verdict import verdict_lines

F = TypeVar("F", bound=Figures)

_LINES_NOTE = "Each section's time is exact. Samples of the stack divide it among its lines."
STOPPED, SILENT = "stopped", "last heard"
# A run that is alive writes its dump at each report. One that is this late is taken to have stopped.
_LONGEST_SILENCE, _SILENT_INTERVALS = 1800.0, 5
_ONE_LINE = 10**6
# As far as gmtime goes on Windows.
_YEAR_3000 = 32_503_680_000


class Part(NamedTuple):
    title: str
    table: Table
    notes: tuple[str, ...] = ()
    holds_text: bool = False
    """Its cells are words, not figures."""
    is_folded: bool = False
    """A page shows only its title until the reader opens it."""


def title(figures: Figures) -> str:
    return headline(figures, columns=_ONE_LINE)[0]


def with_presumed_ending(figures: F, is_running: bool | None, now: float) -> F:
    """Add an ending to a run that has none, if its process is dead or it has long been silent."""
    silence = now - (figures.taken_at or now)
    is_overdue = silence > max(_LONGEST_SILENCE, _SILENT_INTERVALS * figures.interval.seconds)
    if figures.final or is_running or (is_running is None and not is_overdue):
        return figures
    reason = STOPPED if is_running is False else SILENT
    return replace(figures, ending=Ending(reason, figures.place, failed=True, final=False))


def status_lines(figures: Figures) -> list[str]:
    """Where a run was when it ended; or, if it has not, how old its figures are."""
    if figures.final:
        return [f"It was {line.strip()}." for line in ending_lines(figures)]
    as_of, reason = f"As of {moment(figures.taken_at)}", figures.ending and figures.ending.reason
    if reason == STOPPED:
        status = [
            f"{as_of}; the run then stopped without an ending.",
            "SIGKILL does that, as when memory runs out.",
        ]
    elif reason == SILENT:
        status = [
            f"{as_of}; the run had not ended.",
            "It has written nothing since, so it has probably stopped or hung.",
        ]
    else:
        return [progress_line(figures), f"{as_of}; the run had not ended."]
    return [*status, *filter(None, [nearness_line(figures)])]


def moment(unix_time: float | None) -> str:
    if unix_time is None or unix_time > _YEAR_3000:
        return "an unknown time"
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(unix_time))


def parts(figures: Figures) -> list[Part]:
    from_trainer = trainer_settings(figures)
    whose = f" of rank {figures.rank}" if figures.world_size > 1 or figures.ranks else ""
    every = [
        Part(f"Sections{whose}", section_table(figures), (*section_notes(figures), *resource_lines(figures))),
        Part("Operators", operator_table(figures)),
        Part("Lines", line_table(figures), (_LINES_NOTE,)),
        Part("Ranks", rank_table(figures), tuple(rank_lines(figures))),
        Part("Values", value_table(figures)),
        Part("Rates", rate_table(figures)),
        _text_part("What ran", ["Item", "Value"], facts(figures.about)),
        _text_part("Config", ["Setting", "Value"], settings_of(figures.own_config)),
        _text_part(
            f"Config from the trainer ({len(from_trainer):,})",
            ["Setting", "Value"],
            from_trainer,
            is_folded=True,
        ),
    ]
    return [part for part in every if part.table.rows]


def _text_part(title: str, headers: list[str], entries: dict[str, str], is_folded: bool = False) -> Part:
    table = Table(headers, list(map(list, entries.items())))
    return Part(title, table, holds_text=True, is_folded=is_folded)


def marked_up(part: Part, form: str, indent: str, escape: Callable[[str], str] = str) -> str:
    """A table in one of tabulate's markup formats. These collapse spaces, so `indent` marks each level."""
    table = part.table

    def cells(row: list[str]) -> list[str]:
        name = row[0].lstrip(" ")
        first, *rest = (escape(printable(cell)) for cell in (name, *row[1:]))
        return [indent * ((len(row[0]) - len(name)) // 2) + first, *rest]

    return tabulate(
        list(map(cells, table.rows)),
        cells(table.headers),
        tablefmt=form,
        colalign=("left", *["left" if part.holds_text else "right"] * (len(table.headers) - 1)),
        disable_numparse=True,
        preserve_whitespace=True,
    )


_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=[^\s\d])|(?<=www)\.")


def markdown_report(figures: Figures) -> str:
    return markdown_document(title(figures), status_lines(figures), verdict_lines(figures), parts(figures))


def markdown_document(heading: str, notes: list[str], verdict: list[str], tables: list[Part]) -> str:
    blocks = [f"## {_escaped(heading)}", *map(_escaped, notes)]
    if verdict:
        blocks.append("\n".join(f"> {_escaped(line)}" for line in verdict))
    for part in tables:
        body = [marked_up(part, "pipe", "&emsp;", _escaped), *map(_escaped, part.notes)]
        if part.is_folded:
            blocks += [f"<details><summary>{part.title}</summary>", *body, "</details>"]
        else:
            blocks += [f"### {part.title}", *body]
    return "\n\n".join(blocks)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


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
        {
            "count": figures.step - figures.start_step,
            "total": elapsed,
            "mean": ratio(elapsed, figures.step - figures.start_step),
        },
    )
    for kind, sections in (("section", figures.foreground), ("background", figures.background)):
        for path, section in longest_first(sections):
            numbers = {column: getattr(section, column) for column in _SECTION_COLUMNS}
            numbers["share"] = ratio(section.counted_total, elapsed) if kind == "section" else None
            yield kind, path_label(path), numbers | {f"p{p}": section.percentile(p) for p in (50, 99)}
    yield "untracked", "Untracked", {"total": figures.untracked, "share": ratio(figures.untracked, elapsed)}
    for key, value in figures.values.items():
        yield "value", key.label, {column: getattr(value, column) for column in _VALUE_COLUMNS}
    for unit, amount in figures.units.items():
        yield "rate", unit, {"total": amount, "rate": ratio(amount, elapsed)}
