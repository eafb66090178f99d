"""The time that Python's garbage collector takes."""

from __future__ import annotations

import functools
import gc
import itertools
import operator
import time
from collections import deque
from typing import Any

from .._data.figures import Figures
from . import Reading, Sensor


class GarbageTimer(Sensor):
    """Times every collection.

    Its callback is made of C functions only. Ctrl-C during a collection would be raised in a Python
    callback, where exceptions are ignored, and the program would never see it.
    """

    def __init__(self) -> None:
        # The collector calls back twice, and `max` takes an item for each of the two arguments. So a
        # collection takes four items: the running total goes down by its start, and up by its end.
        self._totals: deque[float] = deque([0.0] * 4, maxlen=4)
        signed = map(operator.mul, itertools.cycle([0, -1, 1, 0]), iter(time.perf_counter, None))
        stored = map(bool, map(self._totals.append, itertools.accumulate(signed)))
        self._callback: Any = functools.partial(max, key=functools.partial(next, stored))
        self._seconds = 0.0
        # What to add to those seconds after a resume.
        self._offset = 0.0
        gc.callbacks.append(self._callback)

    def so_far(self) -> tuple[float, float]:
        """The seconds so far, and when the latest collection ended."""
        _, lowered, raised, total = self._totals.copy()
        if raised == total:  # or else a collection is under way
            self._seconds = max(self._seconds, total)
        return self._seconds, raised - lowered

    def release(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)

    release_in_child = release

    def running_totals(self) -> dict[str, Any]:
        return {"gc_seconds": round(self.so_far()[0] + self._offset, 6)}

    def read(self, reading: Reading) -> None:
        reading.resources.update(self.running_totals())

    def restore(self, saved: Figures) -> None:
        self._offset = (saved.resources.gc_seconds or 0.0) - self.so_far()[0]
