"""How the commands that read saved runs deliver their results and their complaints."""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

Command = Callable[[argparse.Namespace], int]

PATH_HELP = "a dump, or a folder of dumps for its latest run"
_BAD_INPUT = 2


class Refusal(Exception):
    """The files are sound, but the command cannot do this with them."""


def with_plain_errors(execute: Command) -> Command:
    """A file that cannot be read or written gives one line and exit status 2."""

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


def terminal_encoding() -> str:
    return sys.stdout.encoding


def deliver(text: str, file: str | None = None, encoding: str = "utf-8", source: str = "") -> None:
    """To the file, or else to standard output. `source` is the path that the text was made from."""
    content = f"{text}\n".encode(encoding)
    if file:
        if os.path.exists(file) and os.path.samefile(file, os.path.expanduser(source)):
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
