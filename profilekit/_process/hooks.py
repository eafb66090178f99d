"""What the default run installs in its process: hooks for exit, signals and cells, and the watcher."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .._data.figures import Ending
from .._errors import ignoring
from .._notices import warn, warn_of_failure
from .._record.failures import Unseen
from .._run import Run
from .._sensors import Sensor, frames
from .._threads import LOCK, HiddenThread, native
from . import family, signals, workers
from .stalls import Stalls

# A check does its work, and returns the seconds until it wants to be called again.
Check = Callable[[], float]

# Seconds until a check that raised is called again, and between looks at the workers' files.
_AFTER_FAILURE = 1.0
_FOLD_WORKERS_EVERY = 2.0


class Hooks(Sensor):
    """Installs the hooks for one run, and removes them.

    It measures nothing. It is a sensor so that the run polls it, and releases it however the run ends.
    """

    def __init__(self, run: Run, reader: workers.WorkerReader | None) -> None:
        self._run, self._reader = run, reader
        self._cancel_exit = family.at_exit(self._at_exit, priority=1000)
        self._signals: signals.Signals | None = None
        self._watcher: Watcher | None = None

    def poll(self, elapsed: float, stepped: bool) -> None:
        if self._signals is not None:
            self._signals.take_again_on_main_thread()

    def watch(self, takes_signals: bool, watches_stalls: bool) -> None:
        """Start the watcher, or start it again with the run's new settings."""
        self._stop_watching()
        settings, watcher = self._run.settings, Watcher()
        checks: list[Check] = []
        taken = None
        if takes_signals and signals.SUPPORTED and (settings.signals or settings.dump_signal):
            taken = signals.Signals(
                settings.signals, settings.dump_signal, self._on_signal, watcher.wake, self._may_pause
            )
            checks.append(taken.check)
        if watches_stalls:
            checks.append(Stalls(self._run).check)
        if not checks:
            return
        try:
            watcher.start([*checks, self._fold_workers])
        except RuntimeError as error:  # out of threads; or the main thread has ended, under Python 3.12
            if taken is not None and not family.is_shutting_down():
                warn_of_failure("there will be no totals on a signal", error)
            return
        self._watcher, self._signals = watcher, taken
        if taken is not None:
            taken.take()
            if settings.dump_signal and not taken.has(settings.dump_signal):
                warn(f"dump_signal is off: {settings.dump_signal.name} has a handler already, or is ignored")

    def release(self) -> None:
        self._cancel_exit()
        self._stop_watching()

    def release_in_child(self) -> None:
        if self._signals is not None:
            self._signals.give_back_in_child()

    def _stop_watching(self) -> None:
        taken, watcher, self._signals, self._watcher = self._signals, self._watcher, None, None
        if taken is not None:
            taken.give_back()
        if watcher is not None:
            watcher.stop()

    def _at_exit(self) -> None:
        try:
            self._run.finish_after(_uncaught_exception(), "exit")
        except Exception as error:
            warn_of_failure("the totals failed", error)

    def _on_signal(self, name: str, final: bool) -> None:
        thread = self._run.registry.stacks.foreground
        ident = thread.ident if thread and thread.is_alive else threading.main_thread().ident
        line = frames.own_line(frames.stack_of(ident or 0))
        self._run.give_totals(Ending(name, failed=final, final=final, line=line))

    def _may_pause(self) -> bool:
        """Whether the main thread can be paused now: it holds no lock that the totals need."""
        return not (self._run.is_delivering or LOCK._is_owned())  # noqa: SLF001

    def _fold_workers(self) -> float:
        """Take in and remove the files of ended workers, or thousands of them could fill the disk."""
        if self._reader is not None:
            self._reader.fold_ended()
        return _FOLD_WORKERS_EVERY


def _uncaught_exception() -> BaseException | None:
    """The exception that is ending this process, if any. Python stores it before the exit hooks run."""
    if error := sys.exc_info()[1]:  # a multiprocessing child runs its finalisers in a `finally`
        return error
    if family.is_child() and not hasattr(sys, "last_value"):  # or, in later Pythons, after handling it
        return Unseen()
    error, trace = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    # Prompts, notebooks and test runners also store exceptions there, and carry on.
    reached_top = trace is not None and trace.tb_frame.f_back is None
    return error if reached_top and not hasattr(sys, "ps1") else None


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


def running_shell() -> Any:
    """IPython's shell, or None."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None


class Cells(Sensor):
    """Hooks into a notebook, whose process does not end with the loop.

    It leaves idle time out of the run, and ends the run after the cell that takes the last step.
    """

    def __init__(self, run: Run, shell: Any) -> None:
        self._run, self._events = run, shell.events
        self._callbacks = {"pre_run_cell": self._before_cell, "post_run_cell": self._after_cell}
        # When the latest cell began or ended; None in the cell that began the run.
        self._since: float | None = None
        for event, callback in self._callbacks.items():
            self._events.register(event, callback)

    def _before_cell(self, info: object = None) -> None:
        with ignoring(Exception):
            self._leave_out_if_idle()

    def _after_cell(self, result: Any = None) -> None:
        run = self._run
        with ignoring(Exception):
            if run.total_steps and run.steps_taken and run.step >= run.total_steps:
                run.finish_after(getattr(result, "error_in_exec", None), "finished")
            else:
                # Until the first step, a cell that records nothing is set-up.
                self._since = self._since if run.steps_taken else None
                self._leave_out_if_idle()

    def _leave_out_if_idle(self) -> None:
        if self._since is not None:
            self._run.leave_out_if_idle(self._since)
        self._since = self._run.registry.clock()

    def release(self) -> None:
        for event, callback in self._callbacks.items():
            with ignoring(ValueError):  # the program has removed it
                self._events.unregister(event, callback)
