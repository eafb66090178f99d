"""Everything that the default run installs in its process, and giving it back."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable

from .._notices import describe, warn
from .._record.failures import Unseen
from .._run import Run
from . import family
from .signals import Signals
from .stalls import Stalls
from .watcher import Watcher


class Hooks:
    def __init__(
        self,
        run: Run,
        finish: Callable[[BaseException | None], object],
        dump: Callable[[str, bool], object],
        watch_stalls: bool,
    ) -> None:
        self._dump = dump
        self._run = run
        self._cancel_exit = family.at_exit(lambda: finish(_uncaught_exception()), priority=1000)
        self._signals: Signals | None = None
        self._watcher: Watcher | None = None
        self._mask_before_fork: dict[int, set[int | signal.Signals]] = {}
        try:
            self._watch(Stalls(run) if watch_stalls else None)
        # Out of descriptors or threads; or the main thread has ended, and Python 3.12 starts no more.
        except (OSError, RuntimeError, ValueError) as error:
            self._stop_watching()
            if self._signals is not None:
                warn(f"there will be no totals on a signal ({describe(error)})")

    def _watch(self, stalls: Stalls | None) -> None:
        settings = self._run.settings
        watcher = self._watcher = Watcher()
        if os.name == "posix" and threading.current_thread() is threading.main_thread():
            self._signals = Signals(settings.signals, settings.dump_signal, watcher.wake, self._dump)
            if settings.dump_signal and settings.dump_signal not in self._signals.taken():
                warn(f"dump_signal is off: {settings.dump_signal.name} has a handler already, or is ignored")
        signals = self._signals
        checks = [
            *([signals.seal] if signals and signals.wanted else []),
            *([stalls.check] if stalls else []),
        ]
        if checks:
            watcher.start(signals.receive if signals else int, checks, stalls.interval if stalls else 1.0)

    def remove(self) -> None:
        self._cancel_exit()
        self._stop_watching()

    def _stop_watching(self) -> None:
        signals = self._signals
        if signals is not None:
            given_back = signals.give_back()
            signals.die_if_doomed()
            if not given_back:
                return  # the handlers stay, so the watcher must: it keeps a stuck process mortal
        if self._watcher is not None:
            self._watcher.stop()

    # Until a child has dropped the wakeup descriptor, a signal sent to it would wake our watcher,
    # and be lost to the child. So signals wait while the process forks.

    def before_fork(self) -> None:
        if self._signals is not None:
            self._mask_before_fork[threading.get_ident()] = signal.pthread_sigmask(
                signal.SIG_BLOCK, self._signals.taken()
            )

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            if self._signals is not None:
                self._signals.give_back()
            if self._watcher is not None:
                self._watcher.close()
            self._signals = self._watcher = None
        mask = self._mask_before_fork.pop(threading.get_ident(), None)
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _uncaught_exception() -> BaseException | None:
    """The interpreter notes it before the exit hooks run, so no excepthook is needed."""
    if error := sys.exc_info()[1]:  # a multiprocessing child runs its finalisers in a `finally`
        return error
    if family.is_child() and not hasattr(sys, "last_value"):  # or, in later Pythons, after handling it
        return Unseen()
    error, trace = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    # Prompts, notebooks and test runners note there the exceptions that they outlive.
    reached_top = trace is not None and trace.tb_frame.f_back is None
    return error if reached_top and not hasattr(sys, "ps1") else None
