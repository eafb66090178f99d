"""What is known of one pass over a loader."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(eq=False)
class Pass:
    # A weak reference: to keep a loader alive would keep its workers too.
    loader: Callable[[], object] = lambda: None
    length: int | None = None
    # The seconds that starting it took, until its first item has come.
    start_up: float | None = None
    # Whether the last batch that it fed was trained on.
    trains: bool = False
