"""`--stop-after`: ending the script after some steps or some time, on every rank at the same step."""

from __future__ import annotations

import atexit
import ctypes
import math
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable

from ..._data.figures import TRIAL_ENDED, Ending
from ..._errors import ignoring
from ..._output.distributed import agree
from ..._process import family, workers
from ..._run import Run
from ..._sensors import Sensor, frames
from ..._threads import HiddenThread, native

# The note by which a rank tells the process that launched it.
_ENDED = "trial-ended"
# A script that has shown no sign of steps gets at least this much longer, for its set-up.
_LEAST_GRACE = 15.0
# With this little time left, the ranks settle on the last step.
_LAST_SECONDS = 0.5
# How long threads and processes that the script has left behind may go on.
_PATIENCE = 10.0
_LOOK_EVERY, _TIME_FOR_RANKS = 0.25, 2.0


class TrialOver(SystemExit):
    """Unwinds the script as `sys.exit(0)` would."""


class Trial(Sensor):
    """A number of steps in this process, or seconds from its first step. It follows one run after another."""

    def __init__(self, steps: int | None, seconds: float | None) -> None:
        self.is_over = False
        self._seconds = seconds
        self._run: Run | None = None
        self._steps_in_earlier_runs = 0
        # The count of steps at which to look next, and whether the trial ends there.
        self._next, self._is_last = (steps, True) if steps else (1, False)
        self._first: tuple[int, float] | None = None
        self._is_shared = False

    def follow(self, run: Run) -> None:
        if run is not self._run:
            self._steps_in_earlier_runs = self._done
        self._run = run
        run.add_sensor(self)

    @property
    def _done(self) -> int:
        return self._steps_in_earlier_runs + (self._run.steps_taken if self._run else 0)

    @property
    def due_step(self) -> float:  # type: ignore[override]
        return self._run.step + self._next - self._done if self._run else math.inf

    def poll(self, elapsed: float, stepped: bool) -> None:
        if not stepped:
            return
        done, now = self._done, time.monotonic()
        if self._seconds is not None:
            if self._first is None or done < self._first[0]:
                self._first, self._next, self._is_last = (done, now), done, False
            left = self._first[1] + self._seconds - now
            if done >= self._next and not self._is_last:
                self._decide(done, left, (now - self._first[1]) / max(1, done - self._first[0]))
            if left <= 0 and not self._is_shared:
                self._end()
        if self._is_last and done >= self._next:
            self._end()

    def _decide(self, done: int, left: float, pace: float) -> None:
        """Ranks' clocks differ, so the first to reach this step decides for all where to look next."""
        steps = max(0.0, left) / pace if pace else math.inf
        is_last = steps < 2 or (left < _LAST_SECONDS and steps <= done)
        proposal = f"{done + max(1, math.ceil(min(done, steps if is_last else steps / 2)))} {is_last:d}"
        agreed = agree(f"trial/{done}", proposal)
        self._is_shared = agreed is not None
        self._next, last = map(int, (agreed or proposal).split())
        self._is_last = bool(last)

    def _end(self, from_outside: bool = False) -> None:
        assert self._run is not None
        self.is_over = True
        if family.is_child():
            workers.leave_note(_ENDED)
        self._run.give_totals(Ending(TRIAL_ENDED))
        if native.get_ident() != _main_thread():
            self._end_main_thread()
        if not from_outside:
            raise TrialOver

    def _end_main_thread(self) -> None:
        """It raises once it next runs Python code. If it is blocked for good, the process is ended."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(_main_thread()), ctypes.py_object(TrialOver)
        )
        place = frames.stack_of(_main_thread())[-1:]
        end_stragglers(lambda: frames.stack_of(_main_thread())[-1:] == place)

    def raise_if_over(self) -> None:
        """For a script that has caught the ending and trains on, or whose ranks have ended."""
        if native.get_ident() == _main_thread() and not family.is_shutting_down():
            self.is_over = self.is_over or workers.has_note(_ENDED)
            if self.is_over:
                raise TrialOver

    def watch(self, expects_steps: Callable[[], bool], before_exit: Callable[[], None]) -> None:
        """End a script that waits for ranks whose trial is over; and a timed one in which no step comes."""

        def look() -> None:
            give_up = time.monotonic() + (self._seconds or math.inf) + max(self._seconds or 0.0, _LEAST_GRACE)
            while not (self.is_over or self._done or family.is_shutting_down()):
                if workers.has_note(_ENDED):
                    time.sleep(_TIME_FOR_RANKS)
                    if not (self.is_over or family.is_shutting_down()):
                        self.is_over = True
                        before_exit()
                        self._end_main_thread()
                elif time.monotonic() > give_up and not expects_steps():
                    self._end(from_outside=True)
                time.sleep(_LOOK_EVERY)

        with ignoring(RuntimeError):
            HiddenThread(look)


def _main_thread() -> int:
    return int(vars(threading)["_main_thread"].ident)


def end_stragglers(is_stuck: Callable[[], bool] = lambda: True) -> None:
    """The script never got to stop its producers, and Python would wait for them for ever."""

    def wait() -> None:
        time.sleep(_PATIENCE)
        if not is_stuck():
            return
        for child in multiprocessing.active_children():
            child.terminate()
        if any(thread.is_alive() and not thread.daemon for thread in threading.enumerate()):
            atexit._run_exitfuncs()  # noqa: SLF001
            for stream in (sys.stdout, sys.stderr):
                with ignoring(Exception):
                    stream.flush()
            os._exit(0)

    with ignoring(RuntimeError):
        HiddenThread(wait)
