"""What the machine gives the run: its cores, and the time that Python's garbage collector takes."""

from __future__ import annotations

import functools
import gc
import itertools
import operator
import os
import time
from collections import deque
from typing import Any

from .._data.figures import Figures, Resources
from . import Reading, Sensor


class GarbageTimer:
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
        gc.callbacks.append(self._callback)

    def read(self) -> tuple[float, float]:
        """The seconds so far, and when the latest collection ended."""
        _, lowered, raised, total = self._totals.copy()
        if raised == total:  # or else a collection is under way
            self._seconds = max(self._seconds, total)
        return self._seconds, raised - lowered

    def remove(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)


class ResourceSensor(Sensor):
    """Gives `Snapshot.resources`."""

    def __init__(self) -> None:
        self.garbage = GarbageTimer()
        # What to add to the timer's seconds after a resume.
        self._offset = 0.0

    def running_totals(self) -> dict[str, Any]:
        return {"gc_seconds": round(self.garbage.read()[0] + self._offset, 6)}

    def read(self, reading: Reading) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        reading.fields["resources"] = Resources(cores=cores, **self.running_totals())

    def restore(self, saved: Figures) -> None:
        self._offset = (saved.resources.gc_seconds or 0.0) - self.garbage.read()[0]

    def release(self) -> None:
        self.garbage.remove()

    release_in_child = release
