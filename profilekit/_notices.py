"""Reporting profilekit's own troubles on standard error."""

from __future__ import annotations

import sys

from ._errors import ignoring
from ._render.text import printable
from ._streams import write


def warn(message: str) -> None:
    """Print one line. It is not `warnings.warn`, which a program may have turned into errors."""
    with ignoring(Exception):
        write(sys.stderr, f"profilekit: {printable(message)}\n")


def warn_of_failure(message: str, error: Exception) -> None:
    """Report an exception that profilekit has caught."""
    cause = type(error).__name__
    with ignoring(Exception):
        cause = f"{cause}: {error}"[:300]
    warn(f"{message} ({cause})")
