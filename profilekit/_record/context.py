"""Which asyncio task is running, and whether JAX is only tracing the code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

TRACING = object()


def _never() -> Any:
    return None


# The fast path calls `unusual`, and goes on if that is false or if `owner()` has the lane. Both
# are rebound as libraries turn up, so a program pays only for those that it uses.
unusual: Callable[[], object] = _never
_running_loop: Callable[[], Any] = _never
_current_task: Callable[[Any], object]
_not_tracing: Callable[[], bool] | None = None


def owner() -> object:
    """`TRACING`, the running task, or None."""
    if _not_tracing is not None and not _not_tracing():
        return TRACING
    loop = _running_loop()
    return None if loop is None else _current_task(loop)


def notice_asyncio() -> None:
    global unusual, _running_loop, _current_task
    import asyncio

    _current_task, _running_loop = asyncio.current_task, asyncio._get_running_loop
    if unusual is _never:
        unusual = _running_loop


def notice_jax(jax: Any) -> None:
    global unusual, _not_tracing
    # Private, but JAX has no public way to ask.
    _not_tracing = getattr(getattr(getattr(jax, "_src", None), "core", None), "trace_state_clean", None)
    unusual = owner
