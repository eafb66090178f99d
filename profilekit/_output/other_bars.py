"""Living beside the program's own tqdm bars. A program that has not imported tqdm has none."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

_PATIENCE = 0.1


def _tqdm() -> Any:
    return getattr(sys.modules.get("tqdm.std"), "tqdm", None)


def height() -> int:
    """The lines that they take, from the cursor's line down."""
    references = getattr(getattr(_tqdm(), "_instances", None), "data", ())
    # Copied in one call, as another thread may be opening a bar.
    return max((abs(getattr(bar(), "pos", 0)) + 1 for bar in list(references)), default=0)


@contextmanager
def cleared(stream: TextIO | None) -> Iterator[None]:
    """As `tqdm.write` does it, but with no long wait for a lock that a frozen thread may hold."""
    with ExitStack() as stack:
        if height():
            tqdm = _tqdm()
            for lock in getattr(tqdm.get_lock(), "locks", [tqdm.get_lock()]):
                if not lock.acquire(timeout=_PATIENCE):
                    break
                stack.callback(lock.release)
            else:
                stack.enter_context(tqdm.external_write_mode(file=stream, nolock=True))
        yield
