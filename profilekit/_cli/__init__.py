"""The command line. Each subcommand imports what it needs only when it runs."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from .._data.about import RELEASE
from . import run, saved

_COMMANDS = {
    "run": (run.add_arguments, run.execute, "time an unchanged training script"),
    "show": (saved.add_show_arguments, saved.show, "print a saved run, or turn it into a report"),
    "compare": (saved.add_compare_arguments, saved.compare, "compare the speed of saved runs"),
    "timeline": (
        saved.add_timeline_arguments,
        saved.timeline,
        "join the timelines of a run's ranks, for Perfetto",
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="profilekit", description="Where a training run's time goes.")
    parser.add_argument("--version", action="version", version=f"profilekit {RELEASE}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (add_arguments, execute, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_arguments(command)
        command.set_defaults(execute=execute)
    arguments = parser.parse_args(argv)
    status: int = arguments.execute(arguments)
    return status
