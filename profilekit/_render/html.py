"""A report in HTML: a page that needs no other file, or a fragment for a notebook."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

from .._data.figures import Figures
from . import units
from .about import summary
from .report import Part, marked_up, moment, parts, status_lines, title
from .text import printable
from .verdict import verdict_lines

# Nothing may run or be fetched, whatever a label holds.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { margin: 0; background: #f4f5f7; color: #1d2430; font: 15px/1.5 system-ui, sans-serif; }
main { max-width: 920px; margin: 0 auto; padding: 28px 16px 48px; overflow-wrap: anywhere; }
h1 { font-size: 22px; margin: 0 0 4px; }
h2, summary { font-size: 16px; font-weight: 700; margin: 0 0 8px; }
summary { cursor: pointer; }
details:not([open]) summary { margin: 0; }
p { margin: 2px 0; }
section, dl div { background: #fff; border: 1px solid #dfe3e8; border-radius: 8px; }
section { margin-top: 14px; padding: 14px 18px; overflow-x: auto; }
dl { display: flex; flex-wrap: wrap; gap: 10px; margin: 16px 0 0; }
dl div { flex: 1 1 auto; padding: 10px 18px; }
dt, th, .note { color: #5a6472; font-size: 13px; }
dd { margin: 0; font-size: 20px; font-weight: 600; }
.verdict { background: #fff8e6; border-color: #ecd59b; }
.verdict .lead { font-size: 17px; font-weight: 600; }
svg { display: block; width: 100%; min-width: 560px; height: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 0 5px 16px; white-space: nowrap; }
th:first-child, td:first-child { padding-left: 0; min-width: 9em; text-align: left; white-space: normal; }
.text table { table-layout: fixed; }
.text th, .text td { text-align: left; vertical-align: top; white-space: normal; }
.text th:first-child { width: 32%; }
.lines th:first-child { width: 100%; }
.lines .outer { font-weight: 600; }
td { border-top: 1px solid #eceff2; }
table + .note { margin-top: 8px; }
"""
_NO_PLOTS = "The plots need matplotlib: run pip install matplotlib, then make this page again."


def page_html(figures: Figures, plots: Iterable[tuple[str, str]] | None) -> str:
    """A run's page. `plots` are titles and SVG elements, or None if matplotlib is missing."""
    started = [] if figures.started_at is None else [f"Started {moment(figures.started_at)}."]
    if plots is None:
        pictures = [f"<section>{_paragraphs([_NO_PLOTS], 'note')}</section>"]
    else:
        pictures = [f"<section><h2>{_escaped(name)}</h2>{svg}</section>" for name, svg in plots]
    notes = [*filter(None, [summary(figures.about)]), *started, *status_lines(figures)]
    verdict = verdict_lines(figures)
    return document(title(figures), notes, verdict, parts(figures), _key_figures(figures), pictures)


def document(
    heading: str,
    notes: list[str],
    verdict: list[str],
    tables: list[Part],
    cards: str = "",
    pictures: Iterable[str] = (),
    leads: int = 1,
) -> str:
    """A whole page. `cards` and `pictures` are HTML; all else is text.

    The first `leads` lines of the verdict stand out.
    """
    body = [f"<h1>{_escaped(heading)}</h1>", _paragraphs(notes, "note"), cards]
    if verdict:
        words = _paragraphs(verdict[:leads], "lead") + _paragraphs(verdict[leads:])
        body.append(f'<section class="verdict"><h2>Verdict</h2>{words}</section>')
    body += [*pictures, *map(_section, tables)]
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{_escaped(heading)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<main>",
            *body,
            "</main>\n</body>\n</html>",
        ]
    )


def notebook_html(figures: Figures) -> str:
    """A fragment that takes the notebook's theme. Its classes stop MathJax from reading `$` in a label."""
    tables = "\n".join(
        _table(part) for part in parts(figures) if not part.holds_text and part.title != "Lines"
    )
    # Jupyter aligns every cell to the right, which would hide the nesting.
    tables = tables.replace("<tr><td>", '<tr><td style="text-align: left;">')
    tables = tables.replace("<tr><th>", '<tr><th style="text-align: left;">')
    heading = f"<p><strong>{_escaped(title(figures))}</strong></p>"
    verdict = _paragraphs(verdict_lines(figures))
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}\n{tables}\n{verdict}</div>'


def _key_figures(figures: Figures) -> str:
    shown = [
        ("Steps", units.steps(figures.step, figures.total_steps)),
        ("Wall clock", units.duration(figures.elapsed)),
        ("Time per step", units.duration(figures.step_time)),
        *((f"{unit}/s", units.compact(rate)) for unit, rate in list(figures.rates.items())[:2]),
    ]
    for name, size in (
        ("Peak memory", figures.resources.memory or figures.peak_memory),
        ("Peak device memory", figures.peak_device_memory),
    ):
        if size is not None:
            shown.append((name, units.size(size)))
    cards = "".join(f"<div><dt>{_escaped(name)}</dt><dd>{text}</dd></div>" for name, text in shown)
    return f"<dl>{cards}</dl>"


def _section(part: Part) -> str:
    opening, table = '<section class="text">' if part.holds_text else "<section>", _table(part)
    if part.title == "Lines" and any(row[0].startswith(" ") for row in part.table.rows):
        # A section's row often repeats the figures of its only line, so it must look like a heading.
        opening = '<section class="lines">'
        table = re.sub("<tr>(?=<td[^>]*>[^\N{EM SPACE}])", '<tr class="outer">', table)
    if part.is_folded:
        return f"{opening}<details><summary>{part.title}</summary>{table}</details></section>"
    return f"{opening}<h2>{part.title}</h2>{table}</section>"


def _table(part: Part) -> str:
    return marked_up(part, "html", "\N{EM SPACE}") + _paragraphs(part.notes, "note")


def _paragraphs(lines: Iterable[str], kind: str = "") -> str:
    opening = f'<p class="{kind}">' if kind else "<p>"
    return "".join(f"{opening}{_escaped(line)}</p>" for line in lines)


def _escaped(text: str) -> str:
    return html.escape(printable(text))
