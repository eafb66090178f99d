"""Checks of the numbers that users pass."""

from __future__ import annotations

import operator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def whole_number(name: str, number: Any, least: int = 0) -> int:
    """Takes any integer type, and floats such as `30e9` that are whole."""
    if isinstance(number, float):
        if not number.is_integer():
            raise ValueError(f"{name} must be a whole number, not {number!r}")
        number = int(number)
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {number!r:.80}")
    whole = operator.index(number)
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, not {whole}")
    return whole
