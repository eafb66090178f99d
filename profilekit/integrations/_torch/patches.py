"""Wrapping the few torch functions that every training loop calls, with a class for each kind of call."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import wrapt

from ..._data.keys import Stat
from ..._default import default_run, verbs
from ..._errors import reraise_if_from_handler
from ..._notices import warn_of_failure
from ..._record.block import Block
from ..._record.compilers import never_compiled, notice_imports, skip, when_compiled
from ..._record.interrupts import try_covers_entry
from ..._record.provisional import ProvisionalCall
from .loop import Epochs, LoaderPass, Loop

# Where a loader's iterator keeps its `LoaderPass`.
_PASS = "_profilekit_pass"

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Call:
    """A torch call under way. Making one opens its section, unless the script has that open itself."""

    block: ClassVar[Block]
    # Whether it runs the model, and whether it may be part of a validation.
    computes: ClassVar[bool] = False
    may_validate: ClassVar[bool] = False

    _opened = False
    _provisional: ProvisionalCall | None = None

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self.loop = loop
        loop.call = self
        self._open()

    @staticmethod
    def is_timed(args: tuple[Any, ...]) -> bool:
        return True

    @when_compiled(lambda self, args, kwargs: (args, kwargs))
    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
        """What to pass on to torch."""
        return args, kwargs

    def end(self, result: Any, error: BaseException | None) -> None:
        self.loop.call = None
        self._close(error)

    def _open(self) -> None:
        loop, block = self.loop, self.block
        top = loop.registry.innermost()
        self._opened = block.key not in top.path
        if not self._opened:
            return
        if self.may_validate and not loop.in_training and loop.batch.can_hold(top, block.key):
            self._provisional = loop.batch.open(block)
        else:
            block.__enter__()

    def _close(self, error: BaseException | None, earlier: float = 0.0) -> None:
        """Finish the call. `earlier` is its time before it was last suspended."""
        if self._provisional is not None:
            self.loop.batch.close(self.block, self._provisional, error, is_call=True)
        elif self._opened and (error is not None or earlier):
            self.block.close(error, earlier)
        elif self._opened:
            self.block.__exit__(None, None, None)

    def _suspend(self) -> float:
        """Close the section without counting a call, and return its seconds."""
        if self._provisional is not None:
            self.loop.batch.close(self.block, self._provisional, None, is_call=False)
            return self._provisional.seconds
        return self.block.suspend() if self._opened else 0.0


class StartPass(Call):
    """`iter(loader)`."""

    block = verbs.track(Stat.DATA_LOAD)
    may_validate = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._pass = loop.starting_pass(args[0])
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        if error is not None:
            super().end(result, error)
            return
        self.loop.call = None
        self._pass.start_up = self._suspend()
        if hasattr(result, "__dict__"):
            setattr(result, _PASS, self._pass)


class Fetch(Call):
    """`next` on a loader's iterator."""

    block = verbs.track(Stat.DATA_LOAD)
    may_validate = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        # A pass that began while we were not listening has none yet.
        self._pass: LoaderPass = vars(args[0]).get(_PASS) or vars(args[0]).setdefault(_PASS, LoaderPass())
        loop.fetching(self._pass)
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        loop, this = self.loop, self._pass
        loop.call = None
        if isinstance(error, StopIteration):
            if self._provisional is None and self._opened:
                self.block.end_pass()
            else:
                self._suspend()
            loop.exhausted(this)
            return
        self._close(error)
        if self._provisional is not None:
            self._provisional.pass_start_up = this.start_up
        this.start_up = None
        loop.fetched(this)


class Update(Call):
    """`optimizer.step`."""

    block = verbs.track(Stat.OPTIMIZER)
    _earlier = 0.0

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._optimizer = args[0]
        loop.training()
        super().__init__(loop, args)

    @when_compiled(lambda self, args, kwargs: (args, kwargs))
    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
        """A closure runs the forward, the backward and the script's own code, not the optimizer's."""
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": _Closure(self, kwargs["closure"])}
        if len(args) > 1 and callable(args[1]):
            return (args[0], _Closure(self, args[1]), *args[2:]), kwargs
        return args, kwargs

    @when_compiled()
    def pause(self) -> None:
        self._earlier += self._suspend()
        self.loop.call = None

    @when_compiled()
    def resume(self) -> None:
        self.loop.call = self
        self._open()

    def end(self, result: Any, error: BaseException | None) -> None:
        self.loop.call = None
        self._close(error, self._earlier)
        if error is None:
            self.loop.updated(self._optimizer)


class _Closure(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """An optimizer's closure, during which the Optimizer section is suspended."""

    def __init__(self, update: Update, closure: Callable[..., Any]) -> None:
        super().__init__(closure)
        self._self_update = update

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._self_update.pause()
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            self._self_update.resume()


skip(_Closure.__call__.__code__)


class Forward(Call):
    """An outermost call of a module."""

    block = verbs.track(Stat.FORWARD)
    computes = may_validate = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        module, torch = args[0], sys.modules["torch"]
        # As a call of its own, the criterion would halve the mean.
        self._is_call = not isinstance(module, torch.nn.modules.loss._Loss)  # noqa: SLF001
        if self._is_call:
            loop.forwarding(module, getattr(module, "training", False), torch.is_grad_enabled())
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        self.loop.call = None
        if self._is_call or error is not None:
            self._close(error)
        else:
            self._suspend()


class Backward(Call):
    """`torch.autograd.backward`, which `loss.backward` calls."""

    block = verbs.track(Stat.BACKWARD)
    computes = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        loop.training()
        super().__init__(loop, args)


class Save(Call):
    """`torch.save`."""

    block = verbs.track(Stat.CHECKPOINT)

    @staticmethod
    def is_timed(args: tuple[Any, ...]) -> bool:
        """Pickling a tensor, as for a queue or a replay buffer, saves its storage through `torch.save`."""
        return not (args and type(args[0]).__name__.endswith("Storage"))

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        loop.interrupting()
        super().__init__(loop, args)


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
            module.__call__ = self._timed(module.__call__, Forward, self._modules)
            torch.autograd.backward = timed(torch.autograd.backward, Backward)
            torch.save = torch.serialization.save = timed(torch.save, Save)
            data.DataLoader.__iter__ = timed(data.DataLoader.__iter__, StartPass)
            iterator.__next__ = timed(iterator.__next__, Fetch)
            # Each optimizer class, the script's own too, has this wrap its `step` at the first instance.
            hook_step = optimizer.profile_hook_step
            optimizer.profile_hook_step = staticmethod(lambda step: timed(hook_step(step), Update))
        except AttributeError as error:
            self._switch_off()
            warn_of_failure("this version of torch cannot be timed", error)

    def _timed(self, original: Callable[..., Any], kind: type[Call], gate: _Gate) -> Callable[..., Any]:
        begin, end = self.begin, self.end

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if _compiling() or gate.shut or (call := begin(kind, args)) is None:
                return original(*args, **kwargs)
            try:
                args, kwargs = call.arguments(args, kwargs)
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
        if registry is None or self._others.shut or not kind.is_timed(args):
            return None
        try:
            if loop is None or loop.registry is not registry:
                if os.getpid() != self._pid:  # a loader's worker may call modules to transform its items
                    self._switch_off()
                    return None
                loop = self._per_thread.loop = Loop(default_run().run(), self._epochs)
                if loop.thread.is_foreground:
                    loop.run.end_setup()
            if loop.call is not None:
                return None
            call = kind(loop, args)
            if kind.computes and loop.thread.is_foreground:
                self._modules.shut = True
            return call
        except BaseException as error:
            self._recover(kind, error)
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
            self._recover(type(call), failure)

    def _recover(self, kind: type[Call], error: BaseException) -> None:
        """Leave nothing of a call open. Ctrl-C goes on to the script; our own failure ends the timing."""
        self._modules.shut = self._others.shut
        if self._per_thread.loop is not None:
            self._per_thread.loop.call = None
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
