"""Which asyncio task is running, and whether JAX is only tracing the code.

The names here are rebound as libraries turn up, so a program pays only for those that it uses.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TRACING = object()

# While this is false, `owner()` is None and the fast path need not call it.
unusual: object = False

_running_loop: Callable[[], Any]
_task_of: Callable[[Any], object]
_running_tasks: Container[object] = ()
_not_tracing: Callable[[], bool] | None = None


def tracing() -> bool:
    return _not_tracing is not None and not _not_tracing()


def owner() -> object:
    """`TRACING`, the running task, or None."""
    if not unusual:
        return None
    if tracing():
        return TRACING
    loop = _running_loop()
    return None if loop is None else _task_of(loop)


def is_owner(task: object) -> bool:
    """For a task of this thread. Asking for the running loop can cost a system call."""
    return (_not_tracing is None and task in _running_tasks) or task is owner()


def notice_asyncio() -> None:
    global unusual, _running_loop, _task_of, _running_tasks
    import asyncio

    _running_loop, _task_of = asyncio._get_running_loop, asyncio.current_task
    running: Any = True
    if sys.version_info < (3, 14):
        # Until then asyncio lists the running tasks of all threads, and testing a dict needs no call.
        running = asyncio.tasks._current_tasks  # type: ignore[attr-defined]
        _task_of, _running_tasks = running.get, running.values()
    if _not_tracing is None:
        unusual = running


def notice_jax(jax: Any) -> None:
    global unusual, _not_tracing
    notice_asyncio()
    # Private, but JAX has no public way to ask.
    _not_tracing = getattr(getattr(getattr(jax, "_src", None), "core", None), "trace_state_clean", None)
    unusual = True
