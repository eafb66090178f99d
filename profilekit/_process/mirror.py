"""A worker's figures, written through to a memory-mapped file as they are recorded.

A persistent or terminated worker runs no exit hook, so nothing may wait to be flushed.

The file is a run of 8-byte floats: two flags, then one slot for each section, value or unit.
A slot is its kind, the length of its name, the name as JSON padded to 8 bytes, then its figures.
"""

from __future__ import annotations

import json
import math
import mmap
import os
import struct
import tempfile
from typing import Any

import numpy as np

from .._data.figures import Figures
from .._data.histogram import BUCKETS, Histogram, bucket_of
from .._data.keys import Key, Path
from .._data.maps import FrozenMap, KeyMap, PathMap
from .._data.tallies import Section, Value, add_into
from .._record.folding import LOCK
from .._record.nodes import Lane, Node
from .._record.probes import Closed, Probe
from . import family

# Set by the child when it takes its figures back for a run of its own, and by the parent when
# its run is over, so that the child starts a new file.
WITHDRAWN, CLOSED = range(2)
SET = struct.pack("d", 1)
_FLAGS = 2

_SECTION, _VALUE, _UNIT = range(3)
_TOTAL, _MIN, _MAX, _FAULTS, _COUNT, _LAST = range(6)
_BUCKET_0 = 6
_SIZES = {_SECTION: _BUCKET_0 + BUCKETS, _VALUE: _BUCKET_0, _UNIT: _BUCKET_0}


class Mirror(Probe):
    def __init__(self) -> None:
        self._file: Any = None
        self._cells: Any = None
        self._slots: dict[object, int] = {}

    def __str__(self) -> str:
        return "passing a worker's times to its parent"

    def closed(self, lane: Lane, node: Node, closed: Closed) -> None:
        if at := self._slot(_SECTION, node.path):
            cells, call = self._cells, closed.call
            cells[at + _TOTAL] += closed.seconds
            cells[at + _FAULTS] += closed.failed
            if call is not None:
                self._extend_range(at, call)
                cells[at + _BUCKET_0 + bucket_of(call)] += 1

    def recorded(self, key: Key, value: float) -> None:
        if at := self._slot(_VALUE, key):
            cells = self._cells
            cells[at + _LAST] = value
            if math.isfinite(value):
                cells[at + _TOTAL] += value
                self._extend_range(at, value)
            else:
                cells[at + _FAULTS] += 1
            cells[at + _COUNT] += 1

    def counted(self, node: Node, name: str, amount: float) -> None:
        if at := self._slot(_UNIT, (name, node.path)):
            self._cells[at + _TOTAL] += amount

    def withdraw(self) -> None:
        if self._cells is not None:
            self._cells[WITHDRAWN] = 1
            self._file.close()

    def _extend_range(self, at: int, number: float) -> None:
        cells = self._cells
        if number < cells[at + _MIN]:
            cells[at + _MIN] = number
        if number > cells[at + _MAX]:
            cells[at + _MAX] = number

    def _slot(self, kind: int, name: object) -> int:
        """The index of a slot's first figure, or 0 while there is no parent to feed."""
        at = self._slots.get(name)
        if at and not self._cells[CLOSED]:
            return at
        if family.is_importing_main():
            return 0
        with LOCK:
            if self._cells is None or self._cells[CLOSED]:
                self._new_file()
            if name not in self._slots:
                text = json.dumps(name).encode()
                text += b" " * (-len(text) % 8)
                figures = struct.pack("3d", 0, math.inf, -math.inf).ljust(8 * _SIZES[kind], b"\0")
                self._append(struct.pack("2d", kind, len(text)) + text + figures)
                self._slots[name] = len(self._cells) - _SIZES[kind]
            return self._slots[name]

    def _new_file(self) -> None:
        folder = family.folder()
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if not family.is_private(folder):
            raise PermissionError(f"{folder} is not private to this user")
        if self._file is not None:
            self._file.close()
        descriptor, _ = tempfile.mkstemp(prefix=f"{family.parent_pid()}-{os.getpid()}-", dir=folder)
        self._file, self._slots = open(descriptor, "ab"), {}  # noqa: SIM115
        self._append(bytes(8 * _FLAGS))

    def _append(self, data: bytes) -> None:
        # Written, not just reserved: touching a mapped hole on a full disk kills the process.
        self._file.write(data)
        self._file.flush()
        self._cells = memoryview(mmap.mmap(self._file.fileno(), 0)).cast("d")


def parse(data: bytes) -> Figures | None:
    """None if the child has withdrawn. A slot that is still being written is left for next time."""
    cells = np.frombuffer(data, count=len(data) // 8)
    if len(cells) >= _FLAGS and cells[WITHDRAWN]:
        return None
    sections: dict[Path, Section] = {}
    values: dict[Key, Value] = {}
    units: dict[str, float] = {}
    at = _FLAGS
    while at + 2 <= len(cells):
        kind, name_at = int(cells[at]), at + 2
        figures_at = name_at + int(cells[at + 1]) // 8
        at = figures_at + _SIZES[kind]
        if at > len(cells):
            break
        name = json.loads(data[8 * name_at : 8 * figures_at])
        total, low, high, faults, count, last = cells[figures_at : figures_at + _BUCKET_0].tolist()
        low, high = (low, high) if low <= high else (None, None)
        if kind == _VALUE:
            values[Key(*name)] = Value(int(count), last, low, high, total, int(faults))
        elif kind == _SECTION:
            counts = cells[figures_at + _BUCKET_0 : at]
            used = np.flatnonzero(counts)
            histogram = Histogram.from_sparse(used.tolist(), counts[used].tolist())
            add_into(
                sections,
                [(_path(name), Section(int(counts.sum()), total, low, high, histogram, int(faults)))],
            )
        else:
            unit, path = name
            add_into(units, [(unit, total)])
            if path:
                add_into(sections, [(_path(path), Section(units=FrozenMap({unit: total})))])
    return Figures(background=PathMap(sections), values=KeyMap(values), units=FrozenMap(units))


def _path(keys: list[list[str]]) -> Path:
    return tuple(Key(*key) for key in keys)
