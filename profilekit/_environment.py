"""Settings from the environment, read when a run begins and never at import."""

from __future__ import annotations

import os
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def disabled() -> bool:
    return text("PROFILEKIT_DISABLE").strip("'\"").lower() not in ("", "0", "false", "no", "off", "n")


def setting(name: str, parse: Callable[[str, str], T]) -> T | None:
    """A variable parsed by `parse(name, text)`. A bad value is reported and ignored, so a queued job runs."""
    if not text(name):
        return None
    try:
        return parse(name, text(name))
    except ValueError as error:
        from ._notices import warn

        warn(f"{error}; ignored")
        return None
