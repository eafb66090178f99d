"""The command line. Each subcommand imports what it needs only when it runs."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from . import compare, run, show, timeline

_COMMANDS = {
    "run": (run, "time an unchanged PyTorch script"),
    "show": (show, "print a saved run, or turn it into a report"),
    "compare": (compare, "compare the time per step of two saved runs"),
    "timeline": (timeline, "join the timelines of a run's ranks, for Perfetto"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="profilekit", description="Where a training run's time goes.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    arguments = parser.parse_args(argv)
    status: int = arguments.execute(arguments)
    return status
