"""The parent's side of `mirror.py`: finding workers' files, reading them and removing them."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import tempfile
import time

from .._data.figures import Figures
from .._data.keys import MAX_NAMES, POOLED
from .._data.maps import FrozenMap, KeyMap, PathMap
from .._data.tallies import add_into
from .._record.folding import LOCK
from . import family, mirror

# A live run takes its files out within a second, so a folder this old belongs to a killed one.
_STALE_SECONDS = 24 * 3600


class Children:
    def __init__(self) -> None:
        self._folder = family.folder()
        self._open: dict[int, int] = {}  # the pid of each file's writer, by descriptor
        self._ended = Figures()

    def poll(self) -> None:
        """Take new files, and fold those of workers that have ended."""
        with LOCK:
            with contextlib.suppress(OSError):  # usually, there is no folder
                self._take_new()
            for descriptor, pid in list(self._open.items()):
                if not family.is_alive(pid):
                    self._fold(descriptor)

    def read(self) -> list[Figures]:
        with LOCK:
            self.poll()
            return [self._ended, *filter(None, map(_read, self._open))]

    def reset(self) -> None:
        """Drop what has been recorded. Workers that are still alive start new files."""
        with LOCK:
            self.poll()
            for descriptor in list(self._open):
                with contextlib.suppress(OSError):
                    if os.fstat(descriptor).st_size:
                        os.pwrite(descriptor, mirror.SET, 8 * mirror.CLOSED)
            self.forget()
            self._ended = Figures()

    def close(self) -> None:
        self.reset()
        if not family.is_child():
            with contextlib.suppress(OSError):
                os.rmdir(self._folder)

    def forget(self) -> None:
        while self._open:
            os.close(self._open.popitem()[0])

    def _take_new(self) -> None:
        names = os.listdir(self._folder)
        if not names or not family.is_private(self._folder):
            return
        for name in names:
            parent, writer = map(int, name.split("-")[:2])
            # The head of the family also takes what was meant for a parent that has gone.
            if parent == os.getpid() or not (family.is_child() or family.is_alive(parent)):
                path = os.path.join(self._folder, name)
                self._open[os.open(path, os.O_RDWR)] = writer
                os.unlink(path)  # so nothing is left behind, even after SIGKILL

    def _fold(self, descriptor: int) -> None:
        figures, ended = _read(descriptor), self._ended
        del self._open[descriptor]
        os.close(descriptor)
        if figures is not None:
            sections, values = dict(ended.background.items()), dict(ended.values.items())
            units = dict(ended.units)
            # Each worker keeps to the limit on names, but their number has none.
            for path, section in figures.background.items():
                fits = path in sections or len(sections) < MAX_NAMES
                if fits or len(path) == 1:
                    add_into(sections, [(path if fits else (POOLED,), section)])
            self._ended = Figures(
                background=PathMap(sections),
                values=KeyMap(add_into(values, figures.values.items())),
                units=FrozenMap(add_into(units, figures.units.items())),
            )


def _read(descriptor: int) -> Figures | None:
    try:
        return mirror.parse(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    except (OSError, ValueError, KeyError):  # the program has closed the descriptor, or the disk is full
        return None


def remove_folder() -> None:
    shutil.rmtree(family.folder(), ignore_errors=True)


def remove_stale_folders() -> None:
    for path in glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), family.PREFIX + "[0-9a-f]" * 24)):
        with contextlib.suppress(OSError):
            if family.is_private(path) and time.time() - os.stat(path).st_mtime > _STALE_SECONDS:
                shutil.rmtree(path)
