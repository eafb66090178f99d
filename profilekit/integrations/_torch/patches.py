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
from .calls import AN_UPDATE, ONLY_TIME, Call
from .epochs import Epochs
from .loop import Loop


class _Gate:
    """While it is shut, a wrapper only passes its call on."""

    __slots__ = ("shut",)

    def __init__(self) -> None:
        self.shut = False


class _Threads(threading.local):
    loop: Loop | None = None


# Shut during the foreground's forward and backward. That makes the thousands of module calls inside
# them cheap, and hides those that DataParallel and autograd make on threads of their own.
_modules = _Gate()
_others = _Gate()
_threads = _Threads()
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
    block, key, admit, computes = kind.block, kind.block.key, kind.admit, kind.computes

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _compiling() or gate.shut:
            return original(*args, **kwargs)
        # Between two kernels the processor's caches are cold, and each Python call costs a microsecond.
        loop = _threads.loop
        if not (
            loop is not None
            and loop.routine
            and loop.call is None
            and loop.recorder is verbs._connected
            and key not in (lane := loop.lane).top.path
            and (admitted := admit(loop, args, kwargs))
        ):
            return _call_with_care(original, kind, args, kwargs)
        loop.call = kind
        if hides_modules := computes and lane.foreground:
            _modules.shut = True
        try:
            block.__enter__()
            result = original(*args, **kwargs)
        except BaseException as error:
            _end_routine(loop, kind, args, error)
            raise
        finally:
            loop.call = None
            if hides_modules:
                _modules.shut = _others.shut
        if admitted == ONLY_TIME:
            block.suspend()
        else:
            block.__exit__(None, None, None)
            if admitted == AN_UPDATE:
                loop.updated(args[0])
        return result

    skip(wrapper.__code__)
    for ours in (admit, Loop.updated):
        skip(ours.__code__, and_callees=True)
    return functools.update_wrapper(wrapper, original)


def _call_with_care(
    original: Callable[..., Any], kind: type[Call], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    call = _begin(kind, args)
    if call is None:
        return original(*args, **kwargs)
    try:
        result = original(*args, **kwargs)
    except BaseException as error:
        _end(call, None, error)
        raise
    _end(call, result, None)
    return result


skip(_call_with_care.__code__)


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
        loop = _threads.loop
        if loop is None or loop.recorder is not recorder:
            loop = _threads.loop = Loop(recorder, _epochs)
            if loop.lane.foreground:
                note_set_up_done(current())
        around = loop.call
        if around is not None and not (kind.computes and type(around) is calls.Update):
            return None
        loop.routine = False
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


@when_compiled()
def _end_routine(loop: Loop, kind: type[Call], args: tuple[Any, ...], error: BaseException) -> None:
    if kind is calls.Fetch and isinstance(error, StopIteration):
        kind.block.suspend()
        loop.exhausted(args[0]._profilekit_pass)
    else:
        kind.block.close(error)


def script_ended(failed: bool) -> None:
    """No backward can follow the last batch now."""
    loop = _threads.loop
    if loop is not None and not _others.shut:
        try:
            loop.finish(failed)
        except Exception as error:
            _give_up(error)


def _switch_off() -> None:
    _modules.shut = _others.shut = True


def _give_up(error: Exception) -> None:
    _switch_off()
    warn(f"torch calls are no longer timed ({describe(error)})")
