"""`profilekit run`: time a training script without changing it."""

from __future__ import annotations

import argparse
import datetime
import os
import shutil
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..integrations._script.instruments import Request

_UNMISTAKABLE_OPTIONS = {"--stop-after", "--total-steps", "--no-lines", "--operators"}
_USAGE_ERROR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    plan = parser.add_mutually_exclusive_group()
    plan.add_argument("--total-steps", metavar="N", help="optimizer updates in all; gives an ETA")
    plan.add_argument("--epochs", metavar="N", help="passes over the training loader; gives an ETA")
    parser.add_argument("--dir", metavar="FOLDER", help="save the run here, for `profilekit show`")
    parser.add_argument("--every", metavar="INTERVAL", help="how often to report: 30s, 5m or '100 steps'")
    parser.add_argument("--time-limit", metavar="DURATION", help="say whether the run will fit, as in 4h")
    parser.add_argument("--stop-after", metavar="N", help="a trial: end after this many steps, or as in 2m")
    parser.add_argument(
        "--track",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="make this function a section, as in data:Images.__getitem__; may be repeated",
    )
    parser.add_argument("--operators", action="store_true", help="name torch's costliest operators")
    parser.add_argument("--no-lines", action="store_true", help="do not sample which lines take the time")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT", help="and its own arguments")


def execute(arguments: argparse.Namespace) -> int:
    """Run the script. Its exceptions and `sys.exit` pass through, so that Python ends as it would have."""
    from .._default import default_run

    default_run()
    from .._notices import warn, warn_of_failure
    from ..integrations._script.instruments import Instruments
    from ..integrations._script.trial import end_stragglers
    from . import script

    try:
        target, *rest = _command(arguments)
        instruments = Instruments(_request(arguments))
        is_active = instruments.start()
    except ValueError as error:
        print(f"profilekit run: error: {error}", file=sys.stderr)
        return 2
    prepare = instruments.prepare if is_active and arguments.track else None
    try:
        (script.run_module if arguments.module else script.run_path)(target, rest, prepare)
    except BaseException as error:
        if not instruments.is_trial_over:
            instruments.script_ended(failed=not isinstance(error, SystemExit) or bool(error.code))
            if isinstance(error, SystemExit) and error.code == _USAGE_ERROR:
                for option in _UNMISTAKABLE_OPTIONS & {word.partition("=")[0] for word in rest}:
                    warn(f"{option} went to the script; put profilekit's options before its name")
            script.hide_our_frames()
            raise
        if isinstance(error, Exception):
            warn_of_failure("the script failed while the trial was ending it", error)
    instruments.script_ended(failed=False)
    if instruments.is_trial_over:
        end_stragglers()
    return 0


def _command(arguments: argparse.Namespace) -> list[str]:
    command: list[str] = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise ValueError("name a script to run, or a module after -m")
    if not arguments.module and not os.access(command[0], os.R_OK):
        raise ValueError(f"cannot open {command[0]}{_hint(command)}")
    return command


def _hint(command: list[str]) -> str:
    """For a command that begins with a launcher, where the script belongs."""
    if command[0].startswith("python"):
        return f"; leave {command[0]} out, and name only the script"
    if shutil.which(command[0]):
        return "; a launcher comes first, as in: torchrun ... -m profilekit run train.py"
    return ""


def _request(arguments: argparse.Namespace) -> Request:
    from .._options import parse_count, parse_steps_or_duration
    from ..integrations._script.instruments import Request

    presets, stop = _options(arguments), arguments.stop_after
    seconds, steps = (None, None) if stop is None else parse_steps_or_duration("--stop-after", stop)
    values = {name: getattr(arguments, name) for name in ("total_steps", "epochs", "every", "stop_after")}
    flags = [
        *(f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None),
        *(f"--track={name}" for name in arguments.track),
        *([f"--dir={presets['dir']}"] if "dir" in presets else []),
        *(["--operators"] if arguments.operators else []),
        *(["--no-lines"] if arguments.no_lines else []),
    ]
    epochs = None if arguments.epochs is None else parse_count("--epochs", arguments.epochs)
    return Request(presets, epochs, arguments.track, steps, seconds, flags)


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `start()` that the command line sets."""
    from .._data.arguments import to_seconds
    from .._options import parse_count, parse_every

    options: dict[str, Any] = {"lines": False} if arguments.no_lines else {}
    if arguments.operators:
        options["operators"] = True
    if arguments.total_steps is not None:
        options["total_steps"] = parse_count("--total-steps", arguments.total_steps)
    if arguments.every is not None:
        options["every_seconds"], options["every_steps"] = parse_every("--every", arguments.every)
    # A `start()` in the script applies these again, later and perhaps from another directory.
    if arguments.dir is not None:
        options["dir"] = os.path.abspath(os.path.expanduser(arguments.dir))
    if arguments.time_limit is not None:
        allowed = datetime.timedelta(seconds=to_seconds("--time-limit", arguments.time_limit))
        options["time_limit"] = datetime.datetime.now(datetime.timezone.utc) + allowed
    return options
