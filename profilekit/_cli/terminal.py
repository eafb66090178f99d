"""How the commands that read saved runs deliver their results and their complaints."""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

Command = Callable[[argparse.Namespace], int]

BAD_INPUT = 2


def with_plain_errors(execute: Command) -> Command:
    """A file that cannot be read or written gives one line and exit status 2."""

    @functools.wraps(execute)
    def guarded(arguments: argparse.Namespace) -> int:
        from .._data.codec import FormatError
        from .._notices import warn

        try:
            return execute(arguments)
        except FormatError as error:
            warn(str(error))
        except OSError as error:
            warn(f"{error.filename or 'cannot write the result'}: {error.strerror}")
        return BAD_INPUT

    return guarded


def encoding_for(file: str | None) -> str:
    return "utf-8" if file else sys.stdout.encoding


def deliver(text: str, file: str | None = None, encoding: str = "utf-8") -> None:
    """To the file, or else to standard output."""
    content = f"{text}\n".encode(encoding)
    if file:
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
