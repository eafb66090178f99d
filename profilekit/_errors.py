"""Keeping profilekit's own exceptions from the program, without swallowing the program's."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import inspect
import itertools
import traceback
from types import FrameType, TracebackType


def reraise_if_from_handler(error: BaseException) -> None:
    """Raise the error again if a signal handler raised it. Call this first wherever one is swallowed.

    Python runs a signal handler in the middle of whatever code is running, ours too. What the handler raises,
    such as an alarm's timeout, is meant for the program.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) < 2:
        return
    # The `signal` module's own functions are ten times slower, and would swallow a ValueError.
    handlers = {_code_of(_signal.getsignal(number)) for number in _signal.valid_signals()}
    for interrupted, frame in itertools.pairwise(frames):
        # Either test can miss: a handler may have uninstalled itself by now, or deleted its arguments.
        if frame.f_code in handlers or _was_given(frame, interrupted):
            raise error


def _code_of(handler: object) -> object:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if callable(handler) and not inspect.isroutine(handler):
        handler = handler.__call__
    return getattr(handler, "__code__", None)


def _was_given(frame: FrameType, argument: FrameType) -> bool:
    """Whether a call got this frame as an argument, as a signal handler gets the one it interrupted."""
    names, star, _, values = inspect.getargvalues(frame)
    rest = values.get(star or "")
    given = [*map(values.get, names), *(rest if type(rest) is tuple else ())]
    return any(value is argument for value in given)


class ignoring:
    """`contextlib.suppress`, except that what a signal handler raises goes on to the program."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, self._kinds):
            return False
        reraise_if_from_handler(error)
        return True
