"""Which asyncio task is running, and whether JAX is only tracing the code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container

from .._imports import while_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TRACING = object()


class Context:
    """Answers both questions. A program pays only for the libraries that it uses."""

    __slots__ = (
        "_has_noticed_asyncio",
        "_not_tracing",
        "_running_loop",
        "_running_tasks",
        "_task_of",
        "must_check",
    )

    def __init__(self) -> None:
        # While this is false no task is running and JAX is absent, so the fast path need not ask.
        self.must_check: object = False
        self._has_noticed_asyncio = False
        self._running_loop: Callable[[], Any] = lambda: None
        self._task_of: Callable[[Any], object] = lambda loop: None
        self._running_tasks: Container[object] = ()
        self._not_tracing: Callable[[], bool] | None = None

    def tracing(self) -> bool:
        return self._not_tracing is not None and not self._not_tracing()

    def caller(self) -> object:
        """`TRACING`, the running task, or None."""
        if not self.must_check:
            return None
        if self._not_tracing is not None and not self._not_tracing():
            return TRACING
        loop = self._running_loop()
        return None if loop is None else self._task_of(loop)

    def is_caller(self, task: object) -> bool:
        """Whether `caller()` is this task of the calling thread. It avoids a system call if it can."""
        return (self._not_tracing is None and task in self._running_tasks) or task is self.caller()

    def notice_asyncio(self) -> None:
        """Start telling tasks apart: now, or once the program imports asyncio."""
        if not self._has_noticed_asyncio:
            self._has_noticed_asyncio = True
            if "asyncio" in sys.modules or not while_imported("asyncio", "", self._expect_asyncio):
                self._use_asyncio()

    def _expect_asyncio(self) -> None:
        if not hasattr(sys.modules.get("asyncio"), "current_task"):
            self.must_check, self._running_loop = True, self._first_running_loop

    def _first_running_loop(self) -> Any:
        if not hasattr(sys.modules.get("asyncio"), "current_task"):
            return None
        self._use_asyncio()
        return self._running_loop()

    def _use_asyncio(self) -> None:
        import asyncio

        self._running_loop, self._task_of = asyncio._get_running_loop, asyncio.current_task  # noqa: SLF001
        running: Any = True
        if sys.version_info < (3, 14):
            # Until then asyncio keeps the running tasks in a dict, which can be tested without a call.
            running = vars(asyncio.tasks)["_current_tasks"]
            self._task_of, self._running_tasks = running.get, running.values()
        if self._not_tracing is None:
            self.must_check = running

    def notice_jax(self) -> None:
        """Start asking JAX, if the program has imported it."""
        if self._not_tracing is None and "jax" in sys.modules:
            # Private, but JAX has no public way to ask.
            self._not_tracing = getattr(sys.modules.get("jax._src.core"), "trace_state_clean", None)
            if self._not_tracing is not None:
                self.must_check = True


CONTEXT = Context()
