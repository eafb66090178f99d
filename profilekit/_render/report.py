"""What a saved run's report holds in any format, and that report in Markdown."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from tabulate import tabulate

from .._data.figures import Figures
from .grid import Table
from .progress import progress_line
from .tables import BACKGROUND_NOTE, rank_lines, rank_table, rate_table, section_table, value_table
from .text import printable
from .totals import config_entries, headline
from .verdict import verdict_lines

_ONE_LINE = 10**6
# As far as gmtime goes on Windows.
_YEAR_3000 = 32_503_680_000


class Part(NamedTuple):
    title: str
    table: Table
    notes: tuple[str, ...] = ()


def title(figures: Figures) -> str:
    return headline(figures, columns=_ONE_LINE)[0]


def status_lines(figures: Figures) -> list[str]:
    """For a run with no ending: only the age of its figures tells one that goes on from one killed."""
    if figures.final:
        return []
    return [progress_line(figures), f"As of {moment(figures.taken_at)}; the run had not ended."]


def moment(unix_time: float | None) -> str:
    if unix_time is None or unix_time > _YEAR_3000:
        return "an unknown time"
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(unix_time))


def parts(figures: Figures) -> list[Part]:
    config = [[name, value] for name, value in settings_of(figures).items()]
    whose = f" of rank {figures.rank}" if figures.world_size > 1 or figures.ranks else ""
    every = [
        Part(f"Sections{whose}", section_table(figures), (BACKGROUND_NOTE,) if figures.background else ()),
        Part("Ranks", rank_table(figures), tuple(rank_lines(figures))),
        Part("Values", value_table(figures)),
        Part("Rates", rate_table(figures)),
        Part("Config", Table(["Setting", "Value"], config)),
    ]
    return [part for part in every if part.table.rows]


def marked_up(table: Table, form: str, indent: str, escape: Callable[[str], str] = str) -> str:
    """In one of tabulate's formats whose readers collapse plain spaces: `indent` is one level."""

    def cells(row: list[str]) -> list[str]:
        name = row[0].lstrip(" ")
        first, *rest = (escape(printable(cell)) for cell in (name, *row[1:]))
        return [indent * ((len(row[0]) - len(name)) // 2) + first, *rest]

    return tabulate(
        list(map(cells, table.rows)),
        cells(table.headers),
        tablefmt=form,
        colalign=("left", *["right"] * (len(table.headers) - 1)),
        disable_numparse=True,
        preserve_whitespace=True,
    )


def settings_of(figures: Figures) -> dict[str, str]:
    """The config as text, under dotted names."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in config_entries(figures.config)
    }


_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=[^\s\d])|(?<=www)\.")


def markdown_report(figures: Figures) -> str:
    blocks = [f"## {_escaped(title(figures))}", *map(_escaped, status_lines(figures))]
    if verdict := verdict_lines(figures):
        blocks.append("\n".join(f"> {_escaped(line)}" for line in verdict))
    for part in parts(figures):
        table = marked_up(part.table, "pipe", "&emsp;", _escaped)
        blocks += [f"### {part.title}", table, *map(_escaped, part.notes)]
    return "\n\n".join(blocks)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
