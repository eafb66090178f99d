"""profilekit's own troubles, told on standard error."""

from __future__ import annotations

import sys

from ._render.text import printable
from ._streams import write


def warn(message: str) -> None:
    """Never raises. It is not `warnings.warn`, which a program may have turned into errors."""
    try:
        write(sys.stderr, f"profilekit: {printable(message)}\n")
    except Exception:
        pass


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:300]
    except Exception:
        return type(error).__name__
