"""Keeping out of the way of torch.compile and jax.jit, at no cost per call.

TorchDynamo meets our code in two ways. Tracing a user's function, it inlines what that calls:
there it is given a stand-in that does nothing. Running eagerly under a compiled function, it
tries to compile each new frame: there our code objects are marked to be skipped.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from types import CodeType

from . import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

# Each code object, and whether the frames that it calls are ours too.
_skipped: dict[CodeType, bool] = {}
_torch: Any = sys.modules.get("torch")  # the very first use may be under a compiled function
_watching = False


def do_nothing(*args: Any, **kwargs: Any) -> None:
    return None


def when_compiled(stand_in: Callable[..., Any] = do_nothing) -> Callable[[F], F]:
    """For our entry points only: `functools.wraps` would copy this to a user's own decorator."""

    def mark(function: F) -> F:
        function._torchdynamo_inline = stand_in  # type: ignore[attr-defined]
        skip(function.__code__, and_callees=True)
        return function

    return mark


def skip(code: CodeType, and_callees: bool = False) -> None:
    if code not in _skipped:
        _skipped[code] = and_callees
        if _torch is not None:
            _mark(code, and_callees)


def watch_imports() -> None:
    """Adapt to torch and JAX now if they are imported, or else when they are."""
    global _watching
    if _watching:
        return
    _watching = True
    for name, adapt in (("torch", _notice_torch), ("jax", context.notice_jax)):
        if name in sys.modules or importlib.util.find_spec(name):
            import wrapt

            wrapt.register_post_import_hook(adapt, name)


def _notice_torch(torch: Any) -> None:
    global _torch
    _torch = torch
    for code, and_callees in list(_skipped.items()):
        _mark(code, and_callees)


def _mark(code: CodeType, and_callees: bool) -> None:
    # These are private. Under a torch that lacks them, Dynamo compiles around our frames instead.
    try:
        frames = _torch._C._dynamo.eval_frame
        if hasattr(frames, "set_code_exec_strategy"):
            actions = frames._FrameAction
            callees = actions.SKIP if and_callees else actions.DEFAULT
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(actions.SKIP, callees))
        else:
            frames.skip_code(code)
    except (AttributeError, TypeError):
        pass
