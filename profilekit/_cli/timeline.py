"""`profilekit timeline`: the timelines of a run's ranks in one file."""

from __future__ import annotations

import argparse

from .terminal import PATH_HELP, deliver, with_plain_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")


@with_plain_errors
def execute(arguments: argparse.Namespace) -> int:
    import json

    from .._saved.traces import joined_trace

    deliver(json.dumps(joined_trace(arguments.path)), arguments.output, source=arguments.path)
    return 0
