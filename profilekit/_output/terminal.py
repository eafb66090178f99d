"""What kind of screen, if any, is behind a stream."""

from __future__ import annotations

import os
import shutil
from typing import TextIO


def is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty() and not is_notebook(stream)
    except (AttributeError, ValueError):  # the program's own kind of stream, or a closed one
        return False


def is_notebook(stream: TextIO | None) -> bool:
    return type(stream).__module__.startswith("ipykernel.")


def can_redraw(stream: TextIO | None) -> bool:
    return is_terminal(stream) and os.environ.get("TERM") != "dumb"


def size_of(terminal: TextIO) -> os.terminal_size:
    try:
        size = os.get_terminal_size(terminal.fileno())
    except (AttributeError, OSError, ValueError):
        return shutil.get_terminal_size()
    return size if size.columns and size.lines else shutil.get_terminal_size()
