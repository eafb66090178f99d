"""`profilekit show`: a saved run in one of several formats."""

from __future__ import annotations

import argparse
import json

from .terminal import deliver, encoding_for, with_plain_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dump, or a folder of dumps for its latest run")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")


@with_plain_errors
def execute(arguments: argparse.Namespace) -> int:
    from .._render.totals import totals_table
    from .._saved.loading import load

    snapshot = load(arguments.path)
    if arguments.format == "json":
        deliver(json.dumps(snapshot.to_dict(), allow_nan=False), arguments.output)
    else:
        encoding = encoding_for(arguments.output)
        deliver(totals_table(snapshot, encoding), arguments.output, encoding)
    return 0
