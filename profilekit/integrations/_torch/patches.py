"""Wrapping the few torch functions that every training loop calls."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import wrapt

from ..._default import current, verbs
from ..._notices import describe, warn
from ..._record.compilers import skip, when_compiled
from .._plans import note_set_up_done
from . import calls
from .calls import Call
from .epochs import Epochs
from .loop import Loop


class _Gate:
    """While it is shut, a wrapper only passes its call on."""

    __slots__ = ("shut",)

    def __init__(self) -> None:
        self.shut = False


# Shut during the foreground's forward and backward. That makes the thousands of module calls inside
# them cheap, and hides those that DataParallel and autograd make on threads of their own.
_modules = _Gate()
_others = _Gate()
_threads = threading.local()
_epochs: Epochs | None = None


def install(epochs: int | None) -> None:
    """Patch torch once it is imported. `epochs` is how many passes the script will train for."""
    global _epochs
    _epochs = Epochs(epochs) if epochs else None
    wrapt.register_post_import_hook(_patch, "torch")
    if hasattr(os, "register_at_fork"):
        # A loader's worker may call modules to transform its items.
        os.register_at_fork(after_in_child=_switch_off)


def _patch(torch: Any) -> None:
    try:
        module, optimizer, data = torch.nn.Module, torch.optim.Optimizer, torch.utils.data.dataloader
        calls.notice_torch(torch)
        module.__call__ = _timed(module.__call__, calls.Forward, _modules)
        torch.autograd.backward = _timed(torch.autograd.backward, calls.Backward)
        torch.save = torch.serialization.save = _timed(torch.save, calls.Save)
        data.DataLoader.__iter__ = _timed(data.DataLoader.__iter__, calls.StartPass)
        data._BaseDataLoaderIter.__next__ = _timed(data._BaseDataLoaderIter.__next__, calls.Fetch)
        # Each optimizer class, the script's own too, has this wrap its `step` at the first instance.
        hook_step = optimizer.profile_hook_step
        optimizer.profile_hook_step = staticmethod(lambda step: _timed(hook_step(step), calls.Update))
    except AttributeError as error:
        _switch_off()
        warn(f"this version of torch cannot be timed ({describe(error)})")


def _timed(original: Callable[..., Any], kind: type[Call], gate: _Gate = _others) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _compiling() or gate.shut or (call := _begin(kind, args)) is None:
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            _end(call, None, error)
            raise
        _end(call, result, None)
        return result

    skip(wrapper.__code__)
    return functools.update_wrapper(wrapper, original)


# The wrapper cannot carry the stand-in itself: torch wraps it again, and would copy that.
@when_compiled(lambda: True)
def _compiling() -> bool:
    return False


@when_compiled()
def _begin(kind: type[Call], args: tuple[Any, ...]) -> Call | None:
    recorder = verbs._connected
    if recorder is None or _others.shut:
        return None
    try:
        loop = getattr(_threads, "loop", None)
        if loop is None or loop.recorder is not recorder:
            loop = _threads.loop = Loop(recorder, _epochs)
            if loop.lane.foreground:
                note_set_up_done(current())
        around = loop.call
        if around is not None and not (kind.computes and type(around) is calls.Update):
            return None
        call = kind(loop, args)
        if kind.computes and loop.lane.foreground:
            _modules.shut = call.hides_modules = True
        return call
    except Exception as error:
        _give_up(error)
        return None


@when_compiled()
def _end(call: Call, result: object, error: BaseException | None) -> None:
    if _others.shut:
        return
    if call.hides_modules:
        _modules.shut = False
    try:
        call.end(result, error)
    except Exception as failure:
        _give_up(failure)


def script_ended(failed: bool) -> None:
    """No backward can follow the last batch now."""
    loop = getattr(_threads, "loop", None)
    if loop is not None and not _others.shut:
        loop.finish(failed)


def _switch_off() -> None:
    _modules.shut = _others.shut = True


def _give_up(error: Exception) -> None:
    _switch_off()
    warn(f"torch calls are no longer timed ({describe(error)})")
