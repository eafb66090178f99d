"""Read-only, picklable mappings, indexed the way users write keys."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, TypeVar

from .keys import Key, Path, may_mean, to_key

K = TypeVar("K")
V = TypeVar("V")


class FrozenMap(Mapping[K, V]):
    __slots__ = ("_items",)

    def __init__(self, items: Mapping[K, V] | Iterable[tuple[K, V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._items,)

    # The dict's own views are far faster than those that Mapping builds from __getitem__.
    def items(self) -> ItemsView[K, V]:
        return self._items.items()

    def values(self) -> ValuesView[V]:
        return self._items.values()


def _only(matches: list[V], key: object) -> V:
    if len(matches) != 1:
        raise KeyError(key)
    return matches[0]


class KeyMap(FrozenMap[Key, V]):
    """Takes a member, a string or a label. A `Key` matches only itself."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> V:
        wanted = to_key(key)
        if wanted in self._items or wanted is key:
            return self._items[wanted]
        return _only([item for held, item in self._items.items() if may_mean(wanted, held)], key)


class PathMap(FrozenMap[Path, V]):
    """Takes a tuple of what `KeyMap` takes, or one alone for a top-level section."""

    __slots__ = ()

    def __getitem__(self, path: Any) -> V:
        parts = path if isinstance(path, tuple) and not isinstance(path, Key) else (path,)
        wanted = tuple(map(to_key, parts))
        if wanted in self._items or all(isinstance(part, Key) for part in parts):
            return self._items[wanted]
        matches = [
            item
            for held, item in self._items.items()
            if len(held) == len(wanted) and all(map(may_mean, wanted, held))
        ]
        return _only(matches, path)
