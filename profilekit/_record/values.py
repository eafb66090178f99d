"""What `record` and `count` were given."""

from __future__ import annotations

import math
from typing import Any

from .._data.keys import BUILT_IN, POOLED, Key
from .._data.maps import KeyMap
from .._data.tallies import Value, add_into
from . import numbers
from .folding import LOCK, as_array
from .names import Names
from .nodes import Node

# Reading device scalars is slow enough that a batch of them must be small to stall under 1 ms.
_MAX_UNREAD = 64


class Values:
    def __init__(self) -> None:
        # The lists that the fast path may append floats to, by token.
        self.shortcuts: dict[str, list[float]] = {}
        self.totals: dict[Key, Value] = {}
        self._fresh: dict[Key, list[Any]] = {}
        self._on_device: set[Key] = set()
        self._names = Names("values")

    def admit(self, key: Key) -> Key:
        return key if key in BUILT_IN or self._names.admit(key) else POOLED

    def add(self, key: Key, number: Any, shortcut: bool) -> None:
        fresh = self._fresh.setdefault(key, [])
        if type(number) is not float:
            self._on_device.add(key)
            self.shortcuts.pop(key.token, None)
        elif shortcut and key not in self._on_device:
            self.shortcuts[key.token] = fresh
        fresh.append(number)
        if len(fresh) >= _MAX_UNREAD and (key in self._on_device or len(fresh) >= 4 * _MAX_UNREAD):
            self.fold(key)

    def fold(self, key: Key, wait: bool = True) -> None:
        """Without `wait`, it stops at the first number that is still on a device."""
        fresh = self._fresh[key]
        before, taken = self.totals.get(key), fresh[:]
        if key not in self._on_device:
            floats = taken
        elif wait:
            floats = numbers.resolve(taken)  # not under the lock: a device may hang
        else:
            floats = taken = taken[: next((i for i, n in enumerate(taken) if type(n) is not float), None)]
        if taken:
            batch = Value.of(as_array(floats)) if floats else Value()
            after, count = before + batch if before else batch, len(taken)
            with LOCK:
                if self.totals.get(key) is before:  # or else another thread has folded these
                    self.totals[key] = after
                    del fresh[:count]

    def read(self, wait: bool) -> KeyMap[Value]:
        for key in list(self._fresh):
            self.fold(key, wait)
        return KeyMap((key, value) for key, value in list(self.totals.items()) if value.count)

    def restore(self, totals: KeyMap[Value]) -> None:
        for fresh in list(self._fresh.values()):
            fresh.clear()
        self.totals = dict(totals.items())


class Units:
    def __init__(self) -> None:
        self.totals: dict[str, float] = {}
        self._unread: list[tuple[Node, str, Any]] = []
        self._names = Names("units")

    def admit(self, name: str) -> str:
        return name if self._names.admit(name) else POOLED.label

    def add(self, node: Node, name: str, amount: Any) -> None:
        if type(amount) is not float:
            self._unread.append((node, name, amount))
            if len(self._unread) >= _MAX_UNREAD:
                self.read(wait=True)
        elif 0 <= amount < math.inf:
            with LOCK:
                for sums in (self.totals, node.units):
                    add_into(sums, [(name, int(amount) if amount.is_integer() else amount)])

    def read(self, wait: bool) -> dict[str, float]:
        if wait and self._unread:
            unread, self._unread = self._unread, []
            for node, name, scalar in unread:
                for amount in numbers.resolve([scalar]):
                    self.add(node, name, amount)
        return self.totals.copy()

    def restore(self, totals: dict[str, float]) -> None:
        self.totals, self._unread = totals, []
