"""The module-level functions, and the process's one default run. It holds every fork hook.

This module loads with the package, so all that is slow to import waits for the first use.
"""

from __future__ import annotations

import functools
import os
import sys
import time

from . import _environment, _threads
from ._data.keys import KeyLike
from ._record import compilers
from ._record.block import Block, Link
from ._record.timers import NOT_STARTED
from ._record.verbs import Verbs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from typing_extensions import Unpack

    from ._data.arguments import Duration
    from ._options import StartOptions
    from ._process.default_run import DefaultRun
    from ._profiler import Profiler
    from ._snapshot import Snapshot


class _DefaultVerbs(Verbs):
    """The recording functions. Their first call starts the default run."""

    def __init__(self) -> None:
        super().__init__()
        self.link: Link = self._link
        self.loaded: DefaultRun | None = None
        self._reports_for_workers = False

    def default_run(self) -> DefaultRun:
        if self.loaded is None:
            from ._process.default_run import DefaultRun

            with _threads.LOCK:
                _register_parents_fork_hooks()
                self.loaded = self.loaded or DefaultRun(self.link)
        return self.loaded

    def _on_first_use(self) -> None:
        try:
            if not (_environment.disabled() or sys.is_finalizing()):
                self.default_run().run()
                return
        except Exception as error:
            _explain_failed_start(error)
        self.link.switch(None)

    def _decorate(self, block: Block, function: Any, wait: bool) -> Any:
        if self.link.local is NOT_STARTED and not (_environment.disabled() or sys.is_finalizing()):
            self._report_for_workers_at_exit()
        return super()._decorate(block, function, wait)

    def _report_for_workers_at_exit(self) -> None:
        """Give totals at exit even if only workers call the decorated functions, and no run starts here."""
        from ._process import family

        def report() -> None:
            if self.link.local is NOT_STARTED and os.path.isdir(folder):
                self.default_run().report_for_workers(since)

        if not self._reports_for_workers and not family.is_child() and os.name == "posix":
            self._reports_for_workers, folder, since = True, family.shared_folder(), time.perf_counter()
            family.at_exit(report, priority=-1)

    def __reduce__(self) -> str:
        return "verbs"


verbs = _DefaultVerbs()
default_run = verbs.default_run


def _explain_failed_start(error: Exception) -> None:
    try:
        from ._errors import reraise_if_from_handler
        from ._notices import warn_of_failure
    except (ImportError, OSError, RecursionError):  # most likely for the reason that the start failed
        return
    reraise_if_from_handler(error)
    warn_of_failure("cannot start, so nothing is timed", error)


def current() -> Profiler:
    """The default profiler."""
    return default_run().profiler()


def start(**options: Unpack[StartOptions]) -> Profiler:
    """Make a `Profiler` the default, and have it give the totals at exit or on a signal.

    It keeps what was recorded before the first `start`, and finishes the run of an earlier one.
    Use the result in `with` to finish at the end of the block.
    """
    from ._data import arrays

    if not _environment.disabled():
        arrays.load()  # now, and not in the middle of the run
    return default_run().start(options)


def finish() -> Snapshot:
    """Deliver the totals once, give the hooks back, and return the last `Snapshot`.

    All is then silent until the next `start()`.
    """
    return default_run().finish(sys.exc_info()[1])


def snapshot() -> Snapshot:
    """The default profiler's figures now."""
    return current().snapshot()


@compilers.when_compiled()
def expect(key: KeyLike, every_steps: int | None = None, seconds: Duration | None = None) -> None:
    """`Profiler.expect` for the default profiler."""
    current().expect(key, every_steps, seconds)


def state_dict() -> dict[str, Any]:
    """`Profiler.state_dict` for the default profiler."""
    return current().state_dict()


def load_state_dict(state: object) -> None:
    """`Profiler.load_state_dict` for the default profiler."""
    current().load_state_dict(state)


def reset() -> None:
    """Drop the default run with no totals, as if the library were unused. The tests call this."""
    if verbs.loaded is not None:
        verbs.loaded.abandon()
    verbs.loaded = None
    verbs.link.reset()


def _before_fork() -> None:
    _threads.block_signals_for_fork()
    _threads.hide_from_fork_warning()


def _after_fork_in_child() -> None:
    _threads.reset_after_fork()
    try:
        if verbs.loaded is not None:
            verbs.loaded.become_child()
    finally:
        _threads.unblock_after_fork()


@functools.cache
def _register_parents_fork_hooks() -> None:
    """Register our hooks after `logging`'s, so that ours run first before a fork and last after it."""
    import logging  # noqa: F401

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_parent=_threads.keep_fork_filter_if_needed)
        os.register_at_fork(after_in_parent=_threads.unblock_after_fork)


# A hook cannot be removed again, so each is registered once. This one also serves separate profilers.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
