"""Remembering which section an exception came from, without keeping it or its frames alive."""

from __future__ import annotations

from types import TracebackType
from typing import NamedTuple

from .._data.figures import Ending, Place

_MAX_CAUSES = 10


class Unseen(Exception):
    """Stands for whatever ended a child process, where that can no longer be seen."""


class Failure(NamedTuple):
    """An exception that left a section, and the step that the run was at."""

    place: Place
    kind: type[BaseException]
    fingerprint: tuple[object, ...]
    step: int

    @classmethod
    def of(cls, error: BaseException, place: Place, step: int) -> Failure:
        return cls(place, type(error), _fingerprint(error, error.__traceback__), step)

    def explains(self, error: BaseException | None) -> bool:
        """Whether this is `error`, or an exception that led to it."""
        for _ in range(_MAX_CAUSES):
            if error is None:
                break
            entry = error.__traceback__
            while entry is not None:
                if _fingerprint(error, entry) == self.fingerprint:
                    return True
                entry = entry.tb_next
            error = error.__cause__ or error.__context__
        return False


def _fingerprint(error: BaseException, entry: TracebackType | None) -> tuple[object, ...]:
    # An address alone would not do: the next exception often reuses it.
    return (id(error), id(entry), entry.tb_frame.f_code, entry.tb_lasti) if entry else ()


def ending_for(failures: list[Failure], step: int, error: BaseException | None, otherwise: str) -> Ending:
    """How a run ends if this exception, or none, is what ends it."""
    place = next((failure.place for failure in failures if failure.explains(error)), None)
    if isinstance(error, Unseen):
        for failure in failures:
            if failure.step == step and failure.kind is not SystemExit:
                return Ending(f"{otherwise} after {_reason(failure.kind)}", failure.place)
    if error is None or isinstance(error, (SystemExit, GeneratorExit, Unseen)):
        # Nothing tells an exit hook of `sys.exit`, but a section may have seen it pass.
        exits = (failure.place for failure in failures if failure.kind is SystemExit)
        return Ending(otherwise, place or next(exits, None))
    return Ending(_reason(type(error)), place, failed=True)


def _reason(kind: type[BaseException]) -> str:
    return "Ctrl-C" if issubclass(kind, KeyboardInterrupt) else kind.__name__
