"""This process's place among those that multiprocessing or fork made, and their shared folder."""

from __future__ import annotations

import atexit
import hashlib
import multiprocessing
import multiprocessing.util
import os
import stat
import tempfile
import time
from collections.abc import Callable

PREFIX = "profilekit-"

_forked_from: int | None = None
_listening = False


def _note_fork() -> None:
    global _forked_from, _pid
    _forked_from, _pid = _pid, os.getpid()


_pid = os.getpid()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_importing_main() -> bool:
    """A spawned child first runs the top level of the main script again, and has no parent yet."""
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False))


def parent_pid() -> int | None:
    # Under forkserver, the parent that matters is not the process that forked.
    parent = multiprocessing.parent_process()
    return parent.pid if parent is not None else _forked_from


def is_child() -> bool:
    return is_importing_main() or parent_pid() is not None


def tell_children(enabled: bool) -> None:
    """Through the private settings that multiprocessing hands down, under every start method."""
    settings = getattr(multiprocessing.current_process(), "_config", {})
    settings["profilekit_enabled"] = enabled


def parent_is_enabled() -> bool:
    return bool(getattr(multiprocessing.current_process(), "_config", {}).get("profilekit_enabled", True))


def folder() -> str:
    """Every member of the family can work this name out, and nobody else can guess it.

    So a child can start feeding a parent that has not yet used profilekit.
    """
    secret = hashlib.sha256(b"profilekit" + multiprocessing.current_process().authkey).hexdigest()
    return os.path.join(tempfile.gettempdir(), PREFIX + secret[:24])


def is_private(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def at_exit(callback: Callable[[], object], priority: int) -> Callable[[], None]:
    """Call back as this process ends, and return a way to cancel that.

    A multiprocessing child may skip `atexit`, but it runs its finalisers, highest priority first:
    those below zero after its own children have ended.
    """
    if multiprocessing.parent_process() is not None or priority < 0:
        return multiprocessing.util.Finalize(None, callback, exitpriority=priority).cancel
    pid = os.getpid()

    def hook() -> None:
        if os.getpid() == pid:
            callback()

    atexit.register(hook)
    return lambda: atexit.unregister(hook)


def when_only_children_recorded(report: Callable[[float], object]) -> None:
    """For a program that decorates nothing but what its workers call, and so never starts a run."""
    global _listening
    if not _listening and not is_child() and os.name == "posix":
        _listening, since = True, time.perf_counter()
        at_exit(lambda: os.path.isdir(folder()) and report(since), priority=-1)
