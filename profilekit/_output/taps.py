"""Seeing what the program writes to a stream."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TextIO


class Taps:
    """Sends each write to `listener(stream, plain_write, text)`.

    It replaces the stream's `write`, and not `sys.stdout` itself: log handlers and bars that were
    made earlier hold the stream, and would go round a replacement.
    """

    def __init__(self, listener: Callable[[TextIO, Callable[[str], int], str], int]) -> None:
        self._listener = listener
        self._attached: dict[int, tuple[Any, object, object]] = {}

    def attach(self, stream: Any) -> None:
        if id(stream) not in self._attached and hasattr(stream, "__dict__"):
            tap = partial(self._listener, stream, stream.write)
            self._attached[id(stream)] = stream, tap, vars(stream).get("write")
            vars(stream)["write"] = tap

    def flush(self) -> None:
        for stream, _, _ in list(self._attached.values()):
            with suppress(OSError, ValueError, RuntimeError):  # the program will meet that itself
                stream.flush()

    def detach_all(self) -> None:
        attached, self._attached = self._attached, {}
        for stream, tap, earlier in attached.values():
            if vars(stream).get("write") is not tap:  # another library has since wrapped ours
                continue
            if earlier is None:
                del vars(stream)["write"]
            else:
                vars(stream)["write"] = earlier
