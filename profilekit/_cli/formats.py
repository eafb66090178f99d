"""A saved run's text in each format that `show` offers."""

from __future__ import annotations

import importlib.util
import json

from .._render.csv import csv_table
from .._render.html import page_html
from .._render.report import markdown_report, status_lines
from .._render.totals import totals_table
from .._saved.loading import load, read_run


def formatted(path: str, form: str, encoding: str) -> str:
    if form == "csv":
        return csv_table(read_run(path).values())
    snapshot = load(path)
    if form == "json":
        return json.dumps(snapshot.to_dict(), allow_nan=False)
    if form == "markdown":
        return markdown_report(snapshot)
    if form == "html":
        if importlib.util.find_spec("matplotlib") is None:
            return page_html(snapshot, None)
        from .._render.plots import plots

        return page_html(snapshot, plots(snapshot))
    return "\n".join([totals_table(snapshot, encoding), *status_lines(snapshot)])
