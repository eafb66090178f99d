"""Wrapping the few torch functions that every training loop calls."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import wrapt

from ..._default import default_run, verbs
from ..._errors import reraise_if_from_handler
from ..._notices import warn_of_failure
from ..._record.compilers import never_compiled, notice_imports, skip, when_compiled
from ..._record.interrupts import try_covers_entry
from . import calls
from .calls import Call
from .loop import Epochs, Loop


class _Gate:
    """While it is shut, a wrapper only passes its call on."""

    __slots__ = ("shut",)

    def __init__(self) -> None:
        self.shut = False


class _PerThread(threading.local):
    loop: Loop | None = None


# The wrapper cannot carry the stand-in itself: torch wraps it again, and would copy that.
@when_compiled(lambda: True)
def _compiling() -> bool:
    return False


@never_compiled
class TorchPatches:
    """Times a script's torch calls in the default run. `epochs` is how many passes it will train for."""

    def __init__(self, epochs: int | None) -> None:
        self._epochs = Epochs(epochs) if epochs else None
        self._pid = os.getpid()
        self._per_thread = _PerThread()
        # Shut during the foreground's forward and backward. That makes the thousands of module calls
        # inside them cheap, and hides those that DataParallel and autograd make on their own threads.
        self._modules = _Gate()
        self._others = _Gate()

    def install(self) -> None:
        """Patch torch once it is imported."""
        wrapt.register_post_import_hook(self._patch, "torch")

    def script_ended(self, failed: bool) -> None:
        """No backward can follow the last batch now."""
        loop = self._per_thread.loop
        if loop is not None and not self._others.shut:
            try:
                loop.finish(failed)
            except Exception as error:
                self._give_up(error)

    def _patch(self, torch: Any) -> None:
        notice_imports()
        timed = functools.partial(self._timed, gate=self._others)
        try:
            module, optimizer, data = torch.nn.Module, torch.optim.Optimizer, torch.utils.data.dataloader
            iterator = data._BaseDataLoaderIter  # noqa: SLF001
            module.__call__ = self._timed(module.__call__, calls.Forward, self._modules)
            torch.autograd.backward = timed(torch.autograd.backward, calls.Backward)
            torch.save = torch.serialization.save = timed(torch.save, calls.Save)
            data.DataLoader.__iter__ = timed(data.DataLoader.__iter__, calls.StartPass)
            iterator.__next__ = timed(iterator.__next__, calls.Fetch)
            # Each optimizer class, the script's own too, has this wrap its `step` at the first instance.
            hook_step = optimizer.profile_hook_step
            optimizer.profile_hook_step = staticmethod(lambda step: timed(hook_step(step), calls.Update))
        except AttributeError as error:
            self._switch_off()
            warn_of_failure("this version of torch cannot be timed", error)

    def _timed(self, original: Callable[..., Any], kind: type[Call], gate: _Gate) -> Callable[..., Any]:
        begin, end = self.begin, self.end

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if _compiling() or gate.shut or (call := begin(kind, args)) is None:
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                end(call, None, error)
                raise
            end(call, result, None)
            return result

        skip(wrapper.__code__)
        return functools.update_wrapper(wrapper, original)

    @when_compiled()
    def begin(self, kind: type[Call], args: tuple[Any, ...]) -> Call | None:
        """None if this call is not to be timed."""
        registry, loop = verbs.link.registry, self._per_thread.loop
        if registry is None or self._others.shut:
            return None
        around = None
        try:
            if loop is None or loop.registry is not registry:
                if os.getpid() != self._pid:  # a loader's worker may call modules to transform its items
                    self._switch_off()
                    return None
                loop = self._per_thread.loop = Loop(default_run().run(), self._epochs)
                if loop.thread.is_foreground:
                    loop.run.end_setup()
            around = loop.call
            if around is not None and not (kind.computes and type(around) is calls.Update):
                return None
            call = kind(loop, args)
            if kind.computes and loop.thread.is_foreground:
                self._modules.shut = True
            return call
        except BaseException as error:
            self._recover(kind, around, error)
            return None

    @when_compiled()
    @try_covers_entry
    def end(self, call: Call, result: object, error: BaseException | None) -> None:
        try:
            if not self._others.shut:
                if call.computes and call.loop.thread.is_foreground:
                    self._modules.shut = False
                call.end(result, error)
        except BaseException as failure:
            self._recover(type(call), call.around, failure)

    def _recover(self, kind: type[Call], around: object, error: BaseException) -> None:
        """Leave nothing of a call open. Ctrl-C goes on to the script; our own failure ends the timing."""
        self._modules.shut = self._others.shut
        if self._per_thread.loop is not None:
            self._per_thread.loop.call = around
            self._per_thread.loop.batch.close_interrupted(kind.block, error)
        if not isinstance(error, Exception):
            raise error
        self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        reraise_if_from_handler(error)
        self._switch_off()
        warn_of_failure("torch calls are no longer timed", error)

    def _switch_off(self) -> None:
        self._modules.shut = self._others.shut = True
