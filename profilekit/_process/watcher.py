"""The thread that checks on the run while the program's own threads may be stuck."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from .._errors import ignoring
from .._threads import HiddenThread, native

# A check does its work, and returns the seconds until it wants to be called again.
Check = Callable[[], float]

_AFTER_FAILURE = 1.0


class Watcher:
    """Calls each check when it is due, on one hidden thread."""

    def __init__(self) -> None:
        self._wakeup = native.allocate_lock()
        self._wakeup.acquire()
        self._stopped = False
        self._thread: HiddenThread | None = None

    def start(self, checks: list[Check]) -> None:
        """Raises RuntimeError if no thread can be started."""
        self._thread = HiddenThread(lambda: self._watch(checks))

    def wake(self) -> None:
        """Have every check called now. A signal handler may call this."""
        with ignoring(RuntimeError):  # it has been woken already
            self._wakeup.release()

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        if self._thread is not None:
            self._thread.join(1.0)

    def _watch(self, checks: list[Check]) -> None:
        due = [-math.inf] * len(checks)
        while not self._stopped:
            for index, check in enumerate(checks):
                if time.monotonic() >= due[index] and not self._stopped:
                    try:
                        gap = check()
                    except Exception:
                        gap = _AFTER_FAILURE
                    due[index] = time.monotonic() + gap
            if self._wakeup.acquire(timeout=max(0.0, min(due) - time.monotonic())):
                due = [-math.inf] * len(checks)
