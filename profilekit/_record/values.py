"""What `record` and `count` were given: plain numbers, and scalars that are still on a device."""

from __future__ import annotations

import math
from collections.abc import Hashable
from itertools import takewhile
from typing import Any

from .._data.figures import Figures
from .._data.keys import BUILT_IN, MAX_NAMES, POOLED, Key
from .._data.maps import FrozenMap, KeyMap
from .._data.tallies import Section, Value
from .._errors import ignoring
from .._notices import warn
from .._threads import LOCK
from .accumulator import Accumulator
from .devices import is_ready, read_scalar

# Reading device scalars is slow enough that a batch of them must be small to take under 1 ms.
_MAX_UNREAD = 64
# Far more than a device's queue holds. Only a thread that has ended leaves so many behind.
_MAX_NOT_READY = 8192


class NameLimit:
    """Keeps the number of distinct names bounded, in a program that makes them in a loop."""

    def __init__(self, what: str) -> None:
        self._what = what
        # In the order of their first use.
        self.known: dict[Hashable, None] = {}
        self._warned = False

    def admits(self, name: Hashable) -> bool:
        if name in self.known or len(self.known) < MAX_NAMES:
            self.known[name] = None
            return True
        if not self._warned:
            self._warned = True
            warn(f"over {MAX_NAMES:,} distinct {self._what}; the rest are pooled as {POOLED.label}")
        return False


class Values:
    """The values of `record`, by key."""

    def __init__(self) -> None:
        # The lists that the fast path may append floats to, by token.
        self.shortcuts: dict[str, list[float]] = {}
        self._totals: dict[Key, Value] = {}
        self._unfolded: dict[Key, list[Any]] = {}
        self._on_device: set[Key] = set()
        self._limit = NameLimit("values")

    def add(self, key: Key, number: Any, allow_shortcut: bool) -> Key:
        """Add a float or a device scalar, and return the key that it went under."""
        key = key if key in BUILT_IN or self._limit.admits(key) else POOLED
        unfolded = self._unfolded.setdefault(key, [])
        if type(number) is not float:
            self._on_device.add(key)
            self.shortcuts.pop(key.token, None)
        elif allow_shortcut and key not in self._on_device:
            self.shortcuts[key.token] = unfolded
        unfolded.append(number)
        if len(unfolded) >= (_MAX_UNREAD if key in self._on_device else 4 * _MAX_UNREAD):
            self._fold(key, wait=len(unfolded) >= _MAX_NOT_READY)
        return key

    def read(self, wait: bool) -> KeyMap[Value]:
        """Without `wait`, each key's figures stop at its first number that a device has yet to give."""
        for key in self._unfolded.copy():
            self._fold(key, wait)
        return KeyMap((key, value) for key, value in self._totals.copy().items() if value.count)

    def restore(self, totals: KeyMap[Value]) -> None:
        for unfolded in self._unfolded.copy().values():
            unfolded.clear()
        self._totals = dict(totals.items())

    def _fold(self, key: Key, wait: bool) -> None:
        unfolded = self._unfolded[key]
        with LOCK:
            before, taken = self._totals.get(key), unfolded[:]
        floats = taken
        if key in self._on_device:
            taken = taken if wait else list(takewhile(is_ready, taken))
            floats = _read_all(taken)  # not under the lock: a device may hang
        if taken:
            batch = Value.of(floats) if floats else Value()
            after, count = before + batch if before else batch, len(taken)
            with LOCK:
                if self._totals.get(key) is before:  # or else another thread has folded these
                    self._totals[key] = after
                    del unfolded[:count]


class Units:
    """Puts the amounts of `count` in the accumulator of the section that was open."""

    def __init__(self) -> None:
        self._unread: list[tuple[Accumulator, str, Any]] = []
        self._limit = NameLimit("units")
        # What an adapter has counted from the batches. It stands only while the program counts nothing.
        self.inferred: dict[str, float] | None = {}

    def add(self, accumulator: Accumulator, name: str, amount: Any) -> str:
        """Add a float or a device scalar, and return the name that it went under."""
        name = name if self._limit.admits(name) else POOLED.label
        if type(amount) is not float:
            with LOCK:
                self._unread.append((accumulator, name, amount))
            if len(self._unread) >= _MAX_UNREAD:
                self.read_from_device(wait=len(self._unread) >= _MAX_NOT_READY)
        elif 0 <= amount < math.inf:
            accumulator.units[name] = accumulator.units.get(name, 0) + _exact(amount)
        return name

    def infer(self, amounts: dict[str, int]) -> None:
        if (inferred := self.inferred) is not None:
            for name, amount in amounts.items():
                inferred[name] = inferred.get(name, 0) + amount

    def restore(self, saved: Figures) -> dict[str, float]:
        """Returns the units that the program had counted. Rates need all steps counted, or none."""
        self._unread = []
        is_whole = saved.units_are_inferred or saved.step <= saved.start_step
        self.inferred = dict(saved.units if saved.units_are_inferred else {}) if is_whole else None
        return {} if saved.units_are_inferred else dict(saved.units)

    def or_inferred(self, counted: dict[str, float]) -> dict[str, float]:
        return counted or dict(self.inferred or {})

    def read_from_device(self, wait: bool) -> None:
        ready = len(list(takewhile(lambda unread: wait or is_ready(unread[2]), self._unread[:])))
        with LOCK:
            taken, self._unread = self._unread[:ready], self._unread[ready:]
        for accumulator, name, scalar in taken:
            for amount in _read_all([scalar]):
                if 0 <= amount < math.inf:
                    accumulator.merge(Section(units=FrozenMap({name: _exact(amount)})))

    def in_order(self, totals: dict[str, float]) -> dict[str, float]:
        """The same totals, in the order in which the program first counted them."""
        return {name: totals[name] for name in self._limit.known.copy() if name in totals} | totals


def _exact(amount: float) -> float:
    return int(amount) if amount.is_integer() else amount


def _read_all(items: list[Any]) -> list[float]:
    """It waits for the device once: after the first item, the rest are ready too."""
    numbers = []
    for item in items:
        with ignoring(Exception):  # donated, deleted, on the meta device, or the device has failed
            numbers.append(item if type(item) is float else read_scalar(item))
    return numbers
