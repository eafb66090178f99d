"""The few torch functions that every training loop calls, with a class for each kind of call."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import wrapt

from ..._data.keys import Stat
from ..._default import verbs
from ..._notices import warn_of_failure
from ..._record.compilers import notice_imports, skip, when_compiled
from .calls import Arguments, Call, Patches, Save
from .loop import Loop
from .steps import Evidence, LoaderPass

# Where a loader's iterator keeps its `LoaderPass`.
_PASS = "_profilekit_pass"


def patch_torch(patches: Patches, torch: Any) -> None:
    notice_imports()
    timed = patches.timed
    try:
        module, optimizer, data = torch.nn.Module, torch.optim.Optimizer, torch.utils.data.dataloader
        iterator = data._BaseDataLoaderIter  # noqa: SLF001
        module.__call__ = timed(module.__call__, Forward)
        torch.autograd.backward = timed(torch.autograd.backward, Backward)
        torch.autograd.grad = timed(torch.autograd.grad, Gradient)
        torch.save = torch.serialization.save = timed(torch.save, TorchSave)
        data.DataLoader.__iter__ = timed(data.DataLoader.__iter__, StartPass)
        iterator.__next__ = timed(iterator.__next__, Fetch)
        # Each optimizer class, the script's own too, has this wrap its `step` at the first instance.
        hook_step = optimizer.profile_hook_step
        optimizer.profile_hook_step = staticmethod(lambda step: timed(hook_step(step), Update))
        optimizer.__init__ = _noticed(optimizer.__init__, patches.note_optimizer)
    except AttributeError as error:
        patches.switch_off()
        warn_of_failure("this version of torch cannot be timed", error)


def _noticed(original: Callable[..., None], notice: Callable[[], None]) -> Callable[..., None]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        notice()
        original(*args, **kwargs)

    return wrapper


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
        loop.fetched(this, result)


class Update(Call):
    """`optimizer.step`."""

    block = verbs.track(Stat.OPTIMIZER)
    trains = changes_arguments = True
    _earlier = 0.0

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._optimizer = args[0]
        loop.training(Evidence.UPDATE)
        super().__init__(loop, args)

    @when_compiled(lambda self, args, kwargs: (args, kwargs))
    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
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
            self.loop.updated(self._optimizer, self._model)

    def _model(self) -> object:
        groups = [group["params"] for group in self._optimizer.param_groups if group["params"]]
        return _Identity(groups[0][0]) if groups else None, sum(map(len, groups))


class _Identity:
    """Equal for the same tensor. It keeps none alive, and a new one at the same address differs."""

    def __init__(self, tensor: object) -> None:
        self.tensor = weakref.ref(tensor)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.tensor() is other.tensor()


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
    computes = may_validate = takes_keywords = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        module, torch = args[0], sys.modules["torch"]
        # As a call of its own, the criterion would halve the mean.
        self._is_call = not isinstance(module, torch.nn.modules.loss._Loss)  # noqa: SLF001
        if self._is_call:
            loop.forwarding(module, args[1:], getattr(module, "training", False), torch.is_grad_enabled())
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
    computes = trains = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._is_first = loop.training(Evidence.BACKWARD)
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        super().end(result, error)
        if error is None:
            self.loop.backward_done(self._is_first)


class Gradient(Backward):
    """`torch.autograd.grad`. Beside an optimizer it is a penalty or an attack, and no sign of training."""

    @staticmethod
    def is_timed(patches: Patches, args: tuple[Any, ...]) -> bool:
        return not patches.has_optimizer


class TorchSave(Save):
    """`torch.save`."""

    @staticmethod
    def is_timed(patches: Patches, args: tuple[Any, ...]) -> bool:
        """Pickling a tensor, as for a queue or a replay buffer, saves its storage through `torch.save`."""
        return not (args and type(args[0]).__name__.endswith("Storage"))
