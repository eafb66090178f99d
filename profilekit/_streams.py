"""Writing to a stream that may be closed, full, blocked or unable to encode the text."""

from __future__ import annotations

import io
import os
import select
from typing import TextIO


def write(stream: TextIO | None, text: str, patience: float = 1.0) -> bool:
    """Write and flush. False if the stream took nothing for `patience` seconds; errors propagate."""
    if stream is None:  # pythonw has no standard streams
        return False
    encoding = encoding_of(stream)
    data = text.encode(encoding, "backslashreplace")
    file = _raw_file(stream)
    if file is None or "".encode(encoding):  # only the stream knows if its byte-order mark is out
        stream.write(data.decode(encoding))
        stream.flush()
        return True
    # Bytes that a failed write leaves in the stream's buffer fail again when it is closed: that
    # raises into the program, or makes its exit status 120. So go round the buffer.
    ready = select.poll()
    ready.register(file, select.POLLOUT)
    if not ready.poll(patience * 1000):
        return False
    stream.flush()
    while data:
        if not ready.poll(patience * 1000):
            return False
        # A pipe that polls as writable takes this much at once, and whole.
        piece = data[: data.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF]
        data = data[file.write(piece) or 0 :]
    return True


def encoding_of(stream: TextIO | None) -> str:
    encoding = getattr(stream, "encoding", None)
    return encoding if isinstance(encoding, str) else "utf-8"


def _raw_file(stream: TextIO) -> io.FileIO | None:
    if os.name != "posix" or type(stream) is not io.TextIOWrapper:
        return None
    raw = getattr(stream.buffer, "raw", stream.buffer)
    return raw if type(raw) is io.FileIO else None
