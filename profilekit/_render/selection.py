"""Which sections, values and rates a report shows."""

from __future__ import annotations

import enum
import fnmatch
import re
from collections.abc import Iterable

from .._data.keys import KeyLike, Path, to_key
from .text import path_label

Show = KeyLike | Iterable[KeyLike]


class Selection:
    """Globs, matched against labels without regard to case."""

    def __init__(self, show: Show) -> None:
        many = isinstance(show, Iterable) and not isinstance(show, (str, bytes, enum.Enum))
        self.globs = [_glob(one) for one in (show if many else [show])]  # type: ignore[union-attr]
        self.everything = "*" in self.globs
        self._patterns = [re.compile(fnmatch.translate(glob)) for glob in self.globs]

    def has_label(self, label: str) -> bool:
        if self.everything:
            return True
        folded = label.casefold()
        # A label such as `acc[top5]` is meant as it stands, though it reads as a glob too.
        return folded in self.globs or any(pattern.match(folded) for pattern in self._patterns)

    def has_section(self, path: Path) -> bool:
        return self.has_label(path[-1].label) or self.has_label(path_label(path))

    def has_rate(self, unit: str) -> bool:
        return self.has_label(unit) or self.has_label(f"{unit}/s")


def _glob(item: object) -> str:
    if not isinstance(item, (str, enum.Enum)):
        raise TypeError(f"show takes a glob, a key or a list of them, not {item!r:.80}")
    return (to_key(item).label if isinstance(item, enum.Enum) else item).casefold()
