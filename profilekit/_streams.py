"""Text streams: what kind of screen is behind one, and writing to one that may be closed or blocked."""

from __future__ import annotations

import io
import os
import select
import shutil
import weakref
from typing import TextIO

from ._errors import ignoring

# Files that took nothing last time. Waiting on them at every report would slow the run to a crawl.
_blocked: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def write(stream: TextIO | None, text: str, patience: float = 1.0) -> None:
    """Write and flush; errors propagate. Gives up on a file that takes nothing for `patience` s."""
    if stream is None:  # pythonw has no standard streams
        return
    encoding = encoding_of(stream)
    data = text.encode(encoding, "backslashreplace")
    file = _raw_file(stream)
    if file is not None and not _is_writable(file, patience):
        return
    # Use the stream's own `write` if log capture has replaced it, or if the encoding has a byte-order mark.
    if file is None or "write" in vars(stream) or "".encode(encoding):
        stream.write(data.decode(encoding))
        stream.flush()
        return
    # Bytes that a failed write leaves in the stream's buffer fail again when it is closed: that
    # raises into the program, or makes its exit status 120. So bypass the buffer.
    stream.flush()
    while data and _is_writable(file, patience):
        # A pipe that polls as writable takes this much at once, and whole.
        piece = data[: data.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF]
        data = data[file.write(piece) or 0 :]


def encoding_of(stream: TextIO | None) -> str:
    encoding = getattr(stream, "encoding", None)
    return encoding if isinstance(encoding, str) else "utf-8"


def _raw_file(stream: TextIO) -> io.FileIO | None:
    if os.name != "posix" or type(stream) is not io.TextIOWrapper:
        return None
    raw = getattr(stream.buffer, "raw", stream.buffer)
    return raw if type(raw) is io.FileIO else None


def _is_writable(file: io.FileIO, patience: float) -> bool:
    ready = select.poll()
    ready.register(file, select.POLLOUT)
    if ready.poll(0 if file in _blocked else patience * 1000):
        _blocked.discard(file)
        return True
    if patience >= 1:  # a redraw gives up too soon to tell
        _blocked.add(file)
    return False


def is_terminal(stream: TextIO | None) -> bool:
    with ignoring(AttributeError, ValueError):  # the program's own kind of stream, or a closed one
        return stream is not None and stream.isatty() and not is_notebook(stream)
    return False


def is_notebook(stream: TextIO | None) -> bool:
    return type(stream).__module__.startswith("ipykernel.")


def can_redraw(stream: TextIO | None) -> bool:
    return is_terminal(stream) and os.environ.get("TERM") != "dumb"


def size_of(terminal: TextIO) -> os.terminal_size:
    with ignoring(AttributeError, OSError, ValueError):
        size = os.get_terminal_size(terminal.fileno())
        if size.columns and size.lines:
            return size
    return shutil.get_terminal_size()
