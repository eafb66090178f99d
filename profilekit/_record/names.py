"""The limit on distinct names, which keys made in a loop would otherwise exceed."""

from __future__ import annotations

from collections.abc import Hashable

from .._data.keys import MAX_NAMES, POOLED
from .._notices import warn


class Names:
    def __init__(self, what: str) -> None:
        self._what = what
        self._known: set[Hashable] = set()
        self._warned = False

    def admit(self, name: Hashable) -> bool:
        if name in self._known or len(self._known) < MAX_NAMES:
            self._known.add(name)
            return True
        if not self._warned:
            self._warned = True
            warn(f"over {MAX_NAMES:,} distinct {self._what}; the rest are pooled as {POOLED.label}")
        return False
