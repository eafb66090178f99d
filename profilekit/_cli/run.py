"""`profilekit run`: time a PyTorch script without changing it."""

from __future__ import annotations

import argparse
import datetime
import os
import sys
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    plan = parser.add_mutually_exclusive_group()
    plan.add_argument("--total-steps", type=int, metavar="N", help="optimizer updates in all; gives an ETA")
    plan.add_argument("--epochs", type=int, metavar="N", help="passes over the training loader; gives an ETA")
    parser.add_argument("--dir", metavar="FOLDER", help="save the run here, for `profilekit show`")
    parser.add_argument("--every", metavar="INTERVAL", help="how often to report: 30s, 5m or '100 steps'")
    parser.add_argument("--time-limit", metavar="DURATION", help="say whether the run will fit, as in 4h")
    parser.add_argument("--no-lines", action="store_true", help="do not sample which lines take the time")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT", help="and its own arguments")


def execute(arguments: argparse.Namespace) -> int:
    """The script's exceptions and `sys.exit` pass through, so that Python ends as it would have."""
    from .._default import default_run

    default = default_run()
    from ..integrations._torch import patches
    from . import script

    try:
        target, *rest = _command(arguments)
        run = default.start_with_presets(_options(arguments), lambda run: None)
    except ValueError as error:
        print(f"profilekit run: error: {error}", file=sys.stderr)
        return 2
    torch_patches = patches.TorchPatches(arguments.epochs)
    if run.is_active:
        torch_patches.install()
    try:
        (script.run_module if arguments.module else script.run_path)(target, rest)
    except BaseException as error:
        torch_patches.script_ended(failed=not isinstance(error, SystemExit))
        script.hide_our_frames(patches)
        raise
    torch_patches.script_ended(failed=False)
    return 0


def _command(arguments: argparse.Namespace) -> list[str]:
    command: list[str] = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise ValueError("name a script to run, or a module after -m")
    if not arguments.module and not os.access(command[0], os.R_OK):
        raise ValueError(f"cannot open {command[0]}")
    return command


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    from .._data.arguments import to_seconds, whole_number
    from .._options import parse_every

    options: dict[str, Any] = {"lines": False} if arguments.no_lines else {}
    if arguments.total_steps is not None:
        options["total_steps"] = whole_number("--total-steps", arguments.total_steps, least=1)
    if arguments.epochs is not None:
        whole_number("--epochs", arguments.epochs, least=1)
    if arguments.every is not None:
        options["every_seconds"], options["every_steps"] = parse_every("--every", arguments.every)
    # A `start()` in the script applies these again, later and perhaps from another directory.
    if arguments.dir is not None:
        options["dir"] = os.path.abspath(os.path.expanduser(arguments.dir))
    if arguments.time_limit is not None:
        allowed = datetime.timedelta(seconds=to_seconds("--time-limit", arguments.time_limit))
        options["time_limit"] = datetime.datetime.now(datetime.timezone.utc) + allowed
    return options
