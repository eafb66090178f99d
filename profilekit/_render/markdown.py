"""A report in GitHub's Markdown."""

from __future__ import annotations

import re

from .._data.figures import Figures
from .report import marked_up, parts, status_lines, title
from .text import printable
from .verdict import verdict_lines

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
