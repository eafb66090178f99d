"""`profilekit show`: a saved run in one of several formats."""

from __future__ import annotations

import argparse
import os

from .terminal import PATH_HELP, deliver, terminal_encoding, with_plain_errors

_BY_SUFFIX = {".txt": "text", ".md": "markdown", ".csv": "csv", ".json": "json", ".html": "html"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument(
        "--format", choices=list(_BY_SUFFIX.values()), help="default: as FILE's suffix says, or else text"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")


@with_plain_errors
def execute(arguments: argparse.Namespace) -> int:
    from .formats import formatted

    file = arguments.output
    form = arguments.format or _BY_SUFFIX.get(os.path.splitext(file or "")[1].lower(), "text")
    encoding = terminal_encoding() if form == "text" and not file else "utf-8"
    deliver(formatted(arguments.path, form, encoding), file, encoding, source=arguments.path)
    return 0
