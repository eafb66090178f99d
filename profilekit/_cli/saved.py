"""The commands that read saved runs: `show`, `compare` and `timeline`."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

Command = Callable[[argparse.Namespace], int]

_PATH_HELP = "a dump, or a folder of dumps for its latest run"
# Exit statuses.
_SLOWER, _BAD_INPUT = 1, 2


class Refusal(Exception):
    """The files are sound, but the command cannot do this with them."""


def _with_plain_errors(execute: Command) -> Command:
    """Turn a file that cannot be read or written into one line and exit status 2."""

    @functools.wraps(execute)
    def guarded(arguments: argparse.Namespace) -> int:
        from .._data.codec import FormatError
        from .._notices import warn

        try:
            return execute(arguments)
        except (FormatError, Refusal) as error:
            warn(str(error))
        except OSError as error:
            warn(f"{error.filename or 'cannot write the result'}: {error.strerror}")
        return _BAD_INPUT

    return guarded


def _deliver(
    text: str, file: str | None = None, encoding: str = "utf-8", sources: Sequence[str] = ()
) -> None:
    """Write to the file, or else to standard output. The file may not be one of the `sources`."""
    content = f"{text}\n".encode(encoding)
    if file:
        if os.path.exists(file) and any(os.path.samefile(file, os.path.expanduser(each)) for each in sources):
            raise Refusal(f"{file}: this is the run being read; write to another file")
        Path(file).write_bytes(content)
        return
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    except OSError as error:
        # What is left in the buffer would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # `| head` has all that it wants
            raise


_COMPARE_FORMATS = ["text", "markdown", "html"]
_FORMATS = [*_COMPARE_FORMATS, "csv", "json"]
_SHORT_NAMES = {"txt": "text", "md": "markdown", "htm": "html"}
# Writing text under one of these names would make a file that does not open.
_BINARY = ("pdf", "png", "svg", "xlsx")


def _format_named(name: str) -> str:
    return _SHORT_NAMES.get(name.lower(), name.lower())


def _format_and_encoding(arguments: argparse.Namespace) -> tuple[str, str]:
    file = arguments.output
    form = arguments.format or _format_named(os.path.splitext(file or "")[1][1:])
    if form in _BINARY:
        raise Refusal(f"{file}: there is no {form} format; try .html")
    form = form if form in _FORMATS else "text"
    return form, sys.stdout.encoding if form == "text" and not file else "utf-8"


def _add_output_arguments(parser: argparse.ArgumentParser, formats: list[str]) -> None:
    parser.add_argument(
        "--format", type=_format_named, choices=formats, help="default: as FILE's suffix says, or else text"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")


def add_show_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=_PATH_HELP)
    _add_output_arguments(parser, _FORMATS)


@_with_plain_errors
def show(arguments: argparse.Namespace) -> int:
    form, encoding = _format_and_encoding(arguments)
    _deliver(_formatted(arguments.path, form, encoding), arguments.output, encoding, sources=[arguments.path])
    return 0


def _formatted(path: str, form: str, encoding: str) -> str:
    """A saved run in one of the formats of `show`."""
    from .._render.about import about_lines
    from .._render.html import page_html
    from .._render.report import csv_table, markdown_report, status_lines, with_presumed_ending
    from .._render.totals import totals_table
    from .._saved.lineage import is_running
    from .._saved.loading import load, read_run

    if form == "csv":
        return csv_table(read_run(path).values())
    snapshot = load(path)
    if form == "json":
        return json.dumps(snapshot.to_dict(), allow_nan=False)
    snapshot = with_presumed_ending(snapshot, is_running(snapshot), time.time())
    if form == "markdown":
        return markdown_report(snapshot)
    if form == "html":
        if importlib.util.find_spec("matplotlib") is None:
            return page_html(snapshot, None)
        from .._render.plots import plots

        return page_html(snapshot, plots(snapshot))
    blocks = ([totals_table(snapshot, encoding)], about_lines(snapshot, encoding), status_lines(snapshot))
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help=f"the baseline: {_PATH_HELP}")
    parser.add_argument("after", metavar="B", nargs="+", help="the run or runs to judge")
    _add_output_arguments(parser, _COMPARE_FORMATS)
    parser.add_argument(
        "--fail-above",
        metavar="PERCENT",
        type=_fraction,
        help="exit with status 1 if a run takes this much longer than A for the same work, such as 10%%",
    )


def _fraction(text: str) -> float:
    match = re.fullmatch(r"\s*\+?(\d+\.?\d*|\.\d+)\s*%\s*", text)
    if match is None:  # 0.1 could mean 10% or 0.1%
        raise argparse.ArgumentTypeError(f"write a percentage with its % sign, such as 10%, not {text!r}")
    return float(match[1]) / 100


@_with_plain_errors
def compare(arguments: argparse.Namespace) -> int:
    from .._render.compare import NAMES, Comparison
    from .._saved.loading import load

    paths, file = [arguments.before, *arguments.after], arguments.output
    if len(paths) > len(NAMES):
        raise Refusal(f"{len(paths)} runs are more than the limit of {len(NAMES)}")
    runs = [load(path) for path in paths]
    for path, run in zip(paths, runs, strict=True):
        if run.step <= run.start_step:
            raise Refusal(f"{path}: the run has no steps, so it has no time per step")
    comparison = Comparison(paths, runs, arguments.fail_above)
    form, encoding = _format_and_encoding(arguments)
    if form not in _COMPARE_FORMATS:
        raise Refusal(f"{file}: a comparison can be written as .txt, .md or .html")
    if form == "markdown":
        text = comparison.markdown()
    elif form == "html":
        text = comparison.html()
    else:
        text = comparison.text(encoding)
    _deliver(text, file, encoding, sources=paths)
    return _SLOWER if comparison.failed else 0


def add_timeline_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=_PATH_HELP)
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")


@_with_plain_errors
def timeline(arguments: argparse.Namespace) -> int:
    from .._saved.traces import joined_trace

    _deliver(json.dumps(joined_trace(arguments.path)), arguments.output, sources=[arguments.path])
    return 0
