"""The process family: the program's first process and its children by multiprocessing or fork.

This says which of them we are, and passes settings from parent to child.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from .._imports import while_imported

FOLDER_PREFIX = "profilekit-"

# The family's first process. A forked child inherits this, and so can tell that it is one.
_head = types.SimpleNamespace(pid=os.getpid())
# Settings for children wait here until the program imports multiprocessing.
_waiting: dict[str, Any] = {}


def _process(which: str) -> Any:
    """multiprocessing's `current` or `parent` process; None if the program has not imported it."""
    module = sys.modules.get("multiprocessing.process")
    return getattr(module, f"{which}_process")() if hasattr(module, "_current_process") else None


def is_importing_main() -> bool:
    """Whether this is a spawned child that is running the top level of the main script again."""
    return bool(getattr(_process("current"), "_inheriting", False))


def is_bare_fork() -> bool:
    """Whether the program made this process with `os.fork`, and not with multiprocessing."""
    return os.getpid() != _head.pid and _process("parent") is None and not is_importing_main()


def is_inside_multiprocessing() -> bool:
    """Whether multiprocessing is doing this fork. A fork hook runs before the child has been told so."""
    frame: Any = sys._getframe()  # noqa: SLF001
    while frame and not str(frame.f_globals.get("__name__")).startswith("multiprocessing."):
        frame = frame.f_back
    return frame is not None


def is_child() -> bool:
    return is_importing_main() or _process("parent") is not None or os.getpid() != _head.pid


def parent_pid() -> int:
    # Under forkserver, the parent that matters is not the process that forked.
    parent = _process("parent")
    return int((parent and parent.pid) or os.getppid())


def is_daemon(ancestors: list[int]) -> bool:
    """Whether it is a bare fork that the program's first process has left to carry on alone."""
    return is_bare_fork() and _head.pid not in ancestors


def become_head() -> None:
    """Make a daemon the head of its family, so that its own forks are its workers."""
    _head.pid = os.getpid()


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):  # with no permission, the pid has been reused
        return False
    return True


def hand_down(**settings: object) -> None:
    """Leave settings for children, in a private dict that multiprocessing copies to each one."""
    _handed_down().update({f"profilekit_{name}": value for name, value in settings.items()})


def inherited(name: str, default: Any = None) -> Any:
    return _handed_down().get(f"profilekit_{name}", default)


def _handed_down() -> dict[str, Any]:
    config: dict[str, Any] | None = getattr(_process("current"), "_config", None)
    if config is None:
        _listen_for_multiprocessing()
        return _waiting
    config.update(_waiting)
    _waiting.clear()
    return config


@functools.cache
def _listen_for_multiprocessing() -> None:
    if not while_imported("multiprocessing", "", _handed_down):
        import multiprocessing  # noqa: F401


def shared_folder() -> str:
    """Where workers leave their figures. It need not exist.

    Every member of the family can work the name out, and nobody else can guess it. So a worker can
    start feeding a parent that has not yet used profilekit.
    """
    if inherited("folder") is None:
        # Not `tempfile.gettempdir()`: it raises if it can write nowhere, and fixes the program's own choice.
        places = [*map(os.environ.get, ("TMPDIR", "TEMP", "TMP")), "/tmp", "/var/tmp", "/dev/shm"]
        root = next((place for place in places if place and os.access(place, os.W_OK | os.X_OK)), "/tmp")
        secret = os.urandom(12).hex()
        if process := _process("current"):
            import hashlib

            secret = hashlib.sha256(b"profilekit" + process.authkey).hexdigest()
        hand_down(folder=os.path.join(os.path.abspath(root), FOLDER_PREFIX + secret[:24]))
    return str(inherited("folder"))


def at_exit(callback: Callable[[], object], priority: int) -> Callable[[], None]:
    """Call back as this process ends, and return a way to cancel that.

    A multiprocessing child may skip `atexit`, but it runs its finalisers, highest priority first:
    those below zero after its own children have ended.
    """
    if _process("parent") is not None or (priority < 0 and _process("current")):
        import multiprocessing.util

        return multiprocessing.util.Finalize(None, callback, exitpriority=priority).cancel
    pid = os.getpid()

    def hook() -> None:
        if os.getpid() == pid:
            callback()

    atexit.register(hook)
    return lambda: atexit.unregister(hook)


def is_shutting_down() -> bool:
    return not threading.main_thread().is_alive()
