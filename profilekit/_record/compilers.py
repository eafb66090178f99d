"""Staying out of torch.compile and jax.jit, at no cost per call.

TorchDynamo meets our code in two ways. When it traces a user's function it inlines what that calls;
there it is given a stand-in that does nothing. When code runs eagerly under a compiled function it
tries to compile each new frame; there our code objects are marked to be skipped.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType

from .. import _environment
from .._imports import while_imported
from .context import CONTEXT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    C = TypeVar("C", bound=type)
    F = TypeVar("F", bound=Callable[..., Any])

# Before this, Dynamo takes no stand-in for a method.
_OLDEST_TORCH = (2, 4)


class _SkippedCode:
    """Our code objects, which are marked for Dynamo as soon as torch has been imported."""

    def __init__(self) -> None:
        # Each code object, and whether the frames that it calls are skipped too.
        self._codes: dict[CodeType, bool] = {}
        self._classes: list[type] = []
        self._frames: Any = None
        self.watches_imports = False

    def add(self, code: CodeType, and_callees: bool) -> None:
        if code not in self._codes:
            self._codes[code] = and_callees
            self._mark(code, and_callees)

    def add_class(self, kind: type) -> None:
        self._classes.append(kind)
        self._shield(kind)

    def notice_torch(self) -> None:
        if self._frames is None and hasattr(torch := sys.modules.get("torch"), "compile"):
            self._frames = getattr(getattr(vars(torch).get("_C"), "_dynamo", None), "eval_frame", False)
            for code, and_callees in list(self._codes.items()):
                self._mark(code, and_callees)
            for kind in self._classes:
                self._shield(kind)
            _warn_if_too_old(vars(torch).get("__version__", ""))

    def _mark(self, code: CodeType, and_callees: bool) -> None:
        # These are private. Under a torch that lacks them, Dynamo compiles around our frames instead.
        frames = self._frames
        if hasattr(frames, "set_code_exec_strategy"):
            actions, strategy = frames._FrameAction, frames._FrameExecStrategy  # noqa: SLF001
            callees = actions.SKIP if and_callees else actions.DEFAULT
            frames.set_code_exec_strategy(code, strategy(actions.SKIP, callees))
        elif hasattr(frames, "skip_code"):
            frames.skip_code(code)

    def _shield(self, kind: type) -> None:
        """Before torch 2.7 a mark does not cover callees, so each method turns Dynamo off while it runs."""
        if hasattr(self._frames, "set_eval_frame") and not hasattr(self._frames, "set_code_exec_strategy"):
            for name, method in list(vars(kind).items()):
                if type(method) is FunctionType and not name.startswith("_"):
                    setattr(kind, name, self._with_dynamo_off(method))

    def _with_dynamo_off(self, method: Callable[..., Any]) -> Callable[..., Any]:
        set_callback = self._frames.set_eval_frame

        def call(*args: Any, **kwargs: Any) -> Any:
            callback = set_callback(None)
            try:
                return method(*args, **kwargs)
            finally:
                set_callback(callback)

        self._mark(call.__code__, and_callees=False)
        return functools.update_wrapper(call, method)


_skipped = _SkippedCode()


def _warn_if_too_old(version: str) -> None:
    parts = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
    if parts and parts < _OLDEST_TORCH and not _environment.disabled():
        from .._notices import warn

        oldest = ".".join(map(str, _OLDEST_TORCH))
        warn(f"torch {version} is older than {oldest}, so tracking inside torch.compile may raise")


def notice_imports() -> None:
    """Adapt to torch and JAX if the program has imported them. It is cheap to call again."""
    _skipped.notice_torch()
    CONTEXT.notice_jax()


def watch_imports() -> None:
    """Have `notice_imports` called when torch's compiler or JAX is imported.

    A decorated function must be marked before Dynamo first meets it, and no code of ours may run between
    the import and then.
    """
    if not _skipped.watches_imports:
        _skipped.watches_imports = True
        for library, folder in (("torch", "_dynamo"), ("jax", "_src")):
            if library not in sys.modules:
                while_imported(library, folder, notice_imports)


def skip(code: CodeType, and_callees: bool = False) -> None:
    """Have Dynamo run this code as it is."""
    _skipped.add(code, and_callees)


def never_compiled(kind: C) -> C:
    """Keep Dynamo out of all that this class's public methods do."""
    _skipped.add_class(kind)
    return kind


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    return None


def when_compiled(stand_in: Callable[..., Any] = _do_nothing) -> Callable[[F], F]:
    """Have Dynamo trace the stand-in in place of one of our entry points.

    It is not for wrappers: `functools.wraps` would copy the mark to a user's own decorator.
    """

    def mark(function: F) -> F:
        vars(function)["_torchdynamo_inline"] = stand_in
        skip(function.__code__, and_callees=True)
        return function

    return mark


# The very first use may be under a compiled function.
_skipped.notice_torch()
