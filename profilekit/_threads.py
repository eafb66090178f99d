"""Threads and locks of profilekit's own, which the program does not see."""

from __future__ import annotations

import _thread
import contextlib
import functools
import importlib.util
import operator
import os
import signal
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _unpatched(module: Any) -> Any:
    copy = importlib.util.module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(copy)
    return copy


# gevent and eventlet replace the functions of `_thread`, and a watcher that was a greenlet
# would block the program. A second copy of the module has the real ones.
native: Any = _unpatched(_thread)

# Guards folding and changes of structure in every registry; opening and closing do without it.
# It is re-entrant because a signal handler or a finaliser may call in while its thread holds it.
LOCK: Any = native.RLock()

_running: set[HiddenThread] = set()


class HiddenThread:
    """A daemon thread that `threading` does not list, and that no signal is delivered to.

    It starts at once. Raises RuntimeError if it cannot, as at shutdown.
    """

    def __init__(self, work: Callable[[], object]) -> None:
        self._unfinished = native.allocate_lock()
        self._unfinished.acquire()
        with signals_blocked():
            _running.add(self)
            try:
                native.start_new_thread(self._run, (work,))
            except RuntimeError:
                _running.discard(self)
                raise

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException:  # it must not reach the program's hooks
            pass
        finally:
            vars(threading)["_active"].pop(native.get_ident(), None)  # logging a message lists it there
            _running.discard(self)
            self._unfinished.release()

    def join(self, seconds: float) -> bool:
        """Wait at most this long for it to end, and say whether it has."""
        if self._unfinished.acquire(timeout=max(0.0, seconds)):
            self._unfinished.release()
        return self not in _running


def reset_after_fork() -> None:
    """In a child, forget the other threads and reset the lock, which one of them may have held."""
    _running.clear()
    remove_fork_filter()
    LOCK._at_fork_reinit()  # noqa: SLF001


@contextlib.contextmanager
def signals_blocked(numbers: Iterable[int] | None = None) -> Iterator[None]:
    """Block these signals, or all, in this thread and in any that it starts meanwhile.

    A thread that left a signal unblocked would receive it when the program had blocked it.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() if numbers is None else numbers)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


# Signals wait while the process forks. A child would lose one that came before it had given our handlers
# back; and in the parent, what a handler raises inside any library's fork hook is thrown away.


class _Forking(native._local):  # type: ignore[misc]  # noqa: SLF001
    restore_mask: Callable[[], object] = int


_forking = _Forking()
# This is made of C functions only, so that the handler of a waiting signal runs after `fork` has returned.
unblock_after_fork = functools.partial(operator.methodcaller("restore_mask"), _forking)


def block_signals_for_fork() -> None:
    import ctypes

    set_mask, before = ctypes.PyDLL(None).pthread_sigmask, ctypes.create_string_buffer(128)
    set_mask(int(signal.SIG_BLOCK), None, before)
    _forking.restore_mask = functools.partial(set_mask, int(signal.SIG_SETMASK), before, None)
    set_mask(int(signal.SIG_BLOCK), b"\xff" * 128, None)


# Python 3.12 and later warn when a process with threads forks, because another thread may hold a
# lock at that moment. Ours are reset in the child, so our threads must not cause the warning.
_FORK_WARNING = "is multi-threaded, use of fork"


class _OnlyOurThreads:
    """Stands in for the pattern of a warning filter, and removes the filter once it has matched."""

    pattern = f".*{_FORK_WARNING}"

    def match(self, text: str) -> bool:
        matches = _FORK_WARNING in text and not _program_has_threads()
        if matches:
            remove_fork_filter()
        return matches


_FORK_FILTER = ("ignore", _OnlyOurThreads(), DeprecationWarning, None, 0)


def hide_from_fork_warning() -> None:
    if sys.version_info >= (3, 12) and _running:
        remove_fork_filter()
        _filters().insert(0, _FORK_FILTER)


def keep_fork_filter_if_needed() -> None:
    """After a fork, leave a filter that hides one fork warning and then removes itself.

    Some releases of Python warn after this hook, when signals are no longer blocked. A handler's exception
    would be lost in Python code there, so this filter is made of C functions only.
    """
    if _FORK_FILTER in _filters():
        remove_fork_filter()
        if not _program_has_threads():
            pattern = types.SimpleNamespace(pattern=_OnlyOurThreads.pattern)
            once = ("ignore", pattern, DeprecationWarning, None, 0)
            pattern.match = functools.partial(next, map(operator.not_, map(_filters().remove, [once])))
            _filters().insert(0, once)


def remove_fork_filter() -> None:
    if _FORK_FILTER in _filters():
        _filters().remove(_FORK_FILTER)


def _filters() -> list[object]:
    # From 3.14 each context may have a list of its own.
    filters: list[object] = vars(warnings).get("_get_filters", lambda: vars(warnings)["filters"])()
    return filters


def _program_has_threads() -> bool:
    """Whether there are threads besides ours. Like Python's own check, it counts those of C libraries."""
    try:
        return len(os.listdir("/proc/self/task")) > 1 + len(_running)
    except OSError:
        return threading.active_count() > 1
