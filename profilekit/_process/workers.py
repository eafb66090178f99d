"""Passing a worker process's figures to its parent, through a file in the family's folder.

A persistent or terminated worker runs no exit hook, so it writes through to a memory-mapped file as
it records. Neither side keeps a descriptor open: the program could run out of them, or close ours.

The file is a run of 8-byte floats: two flags, then one slot for each section, value or unit.
A slot is its kind, the length of its name, the name as JSON padded to 8 bytes, then its figures.
"""

from __future__ import annotations

import ctypes
import glob
import itertools
import json
import math
import mmap
import os
import shutil
import stat
import struct
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._data.figures import Figures
from .._data.histogram import BUCKETS, Histogram, bucket_of
from .._data.keys import MAX_NAMES, POOLED, Key, Path
from .._data.maps import FrozenMap, KeyMap, PathMap
from .._data.tallies import Section, Value, add_into
from .._errors import ignoring, reraise_if_from_handler
from .._notices import warn_of_failure
from .._record.observers import Observer, Span
from .._record.timers import Stack, Timer
from .._sensors import Reading, Sensor
from .._threads import LOCK, native
from . import family

# The flags. The worker sets the first when it takes its figures back for a run of its own. The parent
# sets the second when it is done with the file, so that the worker starts a new one.
_WITHDRAWN, _CLOSED = range(2)
_FLAGS = 2

_SECTION, _VALUE, _UNIT = range(3)
_TOTAL, _MIN, _MAX, _FAULTS, _COUNT, _LAST = range(6)
_BUCKET_0 = 6
_SIZES = {_SECTION: _BUCKET_0 + BUCKETS, _VALUE: _BUCKET_0, _UNIT: _BUCKET_0}

# A live run touches its folder every few seconds, so one this old belongs to a run that was killed.
_STALE_SECONDS = 24 * 3600


class WorkerFile(Observer):
    """The worker's side: writes each call, value and count to its file."""

    def __init__(self) -> None:
        self._path = ""
        self._cells: Any = None
        self._has_failed = False
        # Where each name's figures begin.
        self._slots: dict[object, int] = {}
        if "t" in sys.abiflags:  # with a GIL, `+=` on a cell cannot be interrupted
            vars(self).update(
                {name: _locked(getattr(self, name)) for name in ("called", "closed", "recorded", "counted")}
            )

    def __str__(self) -> str:
        return "passing a worker's times to its parent"

    def closed(self, stack: Stack, timer: Timer, span: Span, note: object) -> None:
        if span.call is not None:
            self.called(stack, timer, span.call, span.end)
        if (span.call != span.seconds or span.failed) and (at := self._slot(_SECTION, timer.path)):
            self._cells[at + _TOTAL] += span.seconds - (span.call or 0.0)
            self._cells[at + _FAULTS] += span.failed

    def called(self, stack: Stack, timer: Timer, seconds: float, end: float) -> None:
        at, cells = self._slots.get(timer), self._cells
        if not at or cells[_CLOSED]:
            if not (at := self._slot(_SECTION, timer.path)):
                return
            cells = self._cells
            if stack.is_foreground:  # such timers are few, and hash faster than their paths
                self._slots[timer] = at
        cells[at] += seconds
        cells[at + _BUCKET_0 + bucket_of(seconds)] += 1.0
        if not cells[at + _MIN] <= seconds <= cells[at + _MAX]:
            self._extend_range(at, seconds)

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

    def counted(self, path: Path, name: str, amount: float) -> None:
        if at := self._slot(_UNIT, (name, path)):
            self._cells[at + _TOTAL] += amount

    def withdraw(self) -> None:
        """Tell the parent to leave these figures out."""
        if self._cells is not None:
            self._cells[_WITHDRAWN] = 1
            with ignoring(OSError):
                os.unlink(self._path)
                os.rmdir(os.path.dirname(self._path))

    def _extend_range(self, at: int, number: float) -> None:
        cells = self._cells
        if number < cells[at + _MIN]:
            cells[at + _MIN] = number
        if number > cells[at + _MAX]:
            cells[at + _MAX] = number

    def _slot(self, kind: int, name: object) -> int:
        """The index of a slot's first figure, or 0 while there is no parent to feed."""
        at = self._slots.get(name)
        if at and not self._cells[_CLOSED]:
            return at
        if family.is_importing_main() or self._has_failed:
            return 0
        try:
            with LOCK:
                return self._new_slot(kind, name)
        except OSError as error:
            reraise_if_from_handler(error)
            self._has_failed = True
            if not family.inherited("silent"):
                warn_of_failure("a worker cannot pass its times to its parent", error)
            return 0

    def _new_slot(self, kind: int, name: object) -> int:
        if self._cells is None or self._cells[_CLOSED] or not os.access(self._path, os.F_OK):
            self._new_file()
        if name in self._slots:  # another thread has just made it
            return self._slots[name]
        text = json.dumps(name).encode()
        text += b" " * (-len(text) % 8)
        figures = struct.pack("3d", 0, math.inf, -math.inf).ljust(8 * _SIZES[kind], b"\0")
        self._append(struct.pack("2d", kind, len(text)) + text + figures)
        self._slots[name] = len(self._cells) - _SIZES[kind]
        return self._slots[name]

    def _new_file(self) -> None:
        folder = family.shared_folder()
        self._path = os.path.join(folder, f"{family.parent_pid()}-{os.getpid()}-{os.urandom(6).hex()}")
        for last_try in (False, False, True):  # another process may remove the empty folder meanwhile
            try:
                os.makedirs(folder, mode=0o700, exist_ok=True)
                if not _is_private(folder):
                    raise PermissionError(f"{folder} is not private to this user")
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
                break
            except (FileNotFoundError, FileExistsError):
                if last_try:
                    raise
        self._slots = {}
        self._append(bytes(8 * _FLAGS))

    def _append(self, data: bytes) -> None:
        # Written, not just reserved: touching a mapped hole on a full disk kills the process.
        with open(self._path, "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(data)
            file.flush()
            self._cells = _map(file.fileno(), file.tell())


def _locked(method: Callable[..., None]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        with LOCK:
            method(*args)

    return call


def _map(descriptor: int, size: int) -> Any:
    """A file as writable floats. `mmap.mmap` would keep a descriptor open."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    access, length = mmap.PROT_READ | mmap.PROT_WRITE, ctypes.c_size_t(size)
    address = libc.mmap(None, length, access, mmap.MAP_SHARED, descriptor, ctypes.c_long(0))
    if address == -1:
        raise OSError(ctypes.get_errno(), "cannot map the file")
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, libc.munmap, ctypes.c_void_p(address), length).atexit = False
    return memoryview(memory).cast("B").cast("d")


class WorkerReader(Sensor):
    """The parent's side: reads its workers' files, and folds and removes those of workers that have ended."""

    def __init__(self) -> None:
        self._folder = family.shared_folder()
        self._lock = native.RLock()
        self._ended = Figures()

    def read(self, reading: Reading) -> None:
        with self._lock:
            living = self.fold_ended()
            reading.others += [self._ended, *filter(None, map(_read_file, living))]

    def restore(self, saved: Figures | None = None) -> None:
        """Drop what has been recorded. Workers that are still alive start new files."""
        with self._lock:
            for path in self.fold_ended():
                with ignoring(OSError), open(path, "r+b") as file:
                    os.unlink(path)
                    os.pwrite(file.fileno(), struct.pack("d", 1), 8 * _CLOSED)
            self._ended = Figures()

    def release(self) -> None:
        self.restore()
        with ignoring(OSError):
            os.rmdir(self._folder)

    def fold_ended(self) -> list[str]:
        """Take in the files of workers that have ended, and return the paths of the others."""
        living = []
        with self._lock:
            for path, writer in self._files():
                if family.is_alive(writer):
                    living.append(path)
                elif (figures := _read_file(path)) is not None:
                    with ignoring(OSError):
                        ended = _added(self._ended, figures)
                        os.unlink(path)
                        self._ended = ended
        return living

    def _files(self) -> list[tuple[str, int]]:
        """The files that are meant for this process, each with the pid of its writer."""
        files: list[tuple[str, int]] = []
        if not os.access(self._folder, os.F_OK):  # most programs have no workers
            return files
        with ignoring(OSError, ValueError):
            names = os.listdir(self._folder) if _is_private(self._folder) else []
            for name in (name for name in names if name[0].isdigit()):
                parent, writer = map(int, name.split("-")[:2])
                # The head of the family also takes what was meant for a parent that has gone.
                if parent == os.getpid() or not (family.is_child() or family.is_alive(parent)):
                    files.append((os.path.join(self._folder, name), writer))
            os.utime(self._folder)
        return files


def _added(ended: Figures, figures: Figures) -> Figures:
    sections = dict(ended.background.items())
    # Each worker keeps to the limit on names, but their number has none.
    for path, section in figures.background.items():
        fits = path in sections or len(sections) < MAX_NAMES
        if fits or len(path) == 1:
            add_into(sections, [(path if fits else (POOLED,), section)])
    return Figures(
        background=PathMap(sections),
        values=KeyMap(add_into(dict(ended.values.items()), figures.values.items())),
        units=FrozenMap(add_into(dict(ended.units), figures.units.items())),
    )


def _read_file(path: str) -> Figures | None:
    """A file's figures; None if it cannot be read now, as when the program has no descriptor left."""
    with ignoring(OSError, ValueError, KeyError), open(path, "rb") as file:
        return _parse(file.read())
    return None


def _parse(data: bytes) -> Figures:
    """The figures in a worker's file. A slot that is still being written is left for next time."""
    cells: Any = memoryview(data[: len(data) // 8 * 8]).cast("d")
    if len(cells) >= _FLAGS and cells[_WITHDRAWN]:
        return Figures()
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
            counts = cells[figures_at + _BUCKET_0 : at].tolist()
            used = {bucket: int(counts[bucket]) for bucket in itertools.compress(range(BUCKETS), counts)}
            section = Section(sum(used.values()), total, low, high, Histogram(used), int(faults))
            add_into(sections, [(_path(name), section)])
        else:
            unit, path = name
            add_into(units, [(unit, total)])
            if path:
                add_into(sections, [(_path(path), Section(units=FrozenMap({unit: total})))])
    return Figures(background=PathMap(sections), values=KeyMap(values), units=FrozenMap(units))


def _path(keys: list[list[str]]) -> Path:
    return tuple(Key(*key) for key in keys)


def _is_private(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def leave_note(name: str) -> None:
    """Leave an empty file that any process of the family can find with `has_note`."""
    folder = family.shared_folder()
    with ignoring(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if _is_private(folder):
            os.close(os.open(os.path.join(folder, name), os.O_CREAT, 0o600))


def has_note(name: str) -> bool:
    return os.access(os.path.join(family.shared_folder(), name), os.F_OK)


def remove_folder() -> None:
    shutil.rmtree(family.shared_folder(), ignore_errors=True)


def remove_stale_folders() -> None:
    """Remove the folders that killed runs have left behind."""
    root = glob.escape(os.path.dirname(family.shared_folder()))
    for path in glob.glob(os.path.join(root, family.FOLDER_PREFIX + "[0-9a-f]" * 24)):
        with ignoring(OSError):
            if _is_private(path) and time.time() - os.stat(path).st_mtime > _STALE_SECONDS:
                shutil.rmtree(path)
