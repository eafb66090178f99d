"""The few torch functions that every training loop calls, and what each call tells of the loop."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import wrapt

from ..._data.keys import Stat
from ..._default import verbs
from ..._notices import warn_of_failure
from ..._record.block import Block
from ..._record.compilers import notice_imports, skip, when_compiled
from ..._record.provisional import ProvisionalCall
from .calls import SAVE, Arguments, Kind, Patches
from .loop import NO_SECTION, End, Loop, OpenSection
from .steps import BACKWARD, UPDATE, LoaderPass

# Where a loader's iterator keeps its `LoaderPass`.
_PASS = "_profilekit_pass"


def patch_torch(patches: Patches, torch: Any) -> None:
    notice_imports()
    timed = patches.timed
    try:
        module, optimizer, data = torch.nn.Module, torch.optim.Optimizer, torch.utils.data.dataloader
        iterator = data._BaseDataLoaderIter  # noqa: SLF001
        module.__call__ = timed(module.__call__, _FORWARD)
        torch.autograd.backward = timed(torch.autograd.backward, _BACKWARD)
        torch.autograd.grad = timed(torch.autograd.grad, _GRADIENT)
        torch.save = torch.serialization.save = timed(torch.save, _SAVE)
        data.DataLoader.__iter__ = timed(data.DataLoader.__iter__, _START_PASS)
        iterator.__next__ = timed(iterator.__next__, _FETCH)
        # Each optimizer class, the script's own too, has this wrap its `step` at the first instance.
        hook_step = optimizer.profile_hook_step
        optimizer.profile_hook_step = staticmethod(lambda step: timed(hook_step(step), _UPDATE))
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


def _begin_pass(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End:
    """`iter(loader)`. Its time goes into the first fetch's call."""
    source = loop.starting_pass(args[0])

    def end(loop: Loop, section: OpenSection, args: object, result: Any, error: BaseException | None) -> None:
        if error is not None:
            section.close(error)
            return
        source.start_up = section.suspend()
        if hasattr(result, "__dict__"):
            setattr(result, _PASS, source)

    return end


def _begin_fetch(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End:
    """`next` on a loader's iterator."""
    state = args[0].__dict__
    # A pass that began while we were not listening has none yet.
    source = state.get(_PASS) or state.setdefault(_PASS, LoaderPass())
    if not (loop.in_training and source.trains):
        loop.fetching(source)
    return _end_fetch


def _end_fetch(
    loop: Loop, section: OpenSection, args: tuple[Any, ...], result: Any, error: BaseException | None
) -> None:
    source = args[0].__dict__[_PASS]
    if error is None:
        section.__exit__(None, None, None)
    elif isinstance(error, StopIteration):
        section.end_pass()
        loop.exhausted(source)
        return
    else:
        section.close(error)
    if source.start_up is not None:
        if isinstance(section, ProvisionalCall):
            section.pass_start_up = source.start_up
        source.start_up = None
    loop.fetched(source, result)


def _has_data(patches: Patches, args: tuple[Any, ...]) -> bool:
    """False for a module's call that only works out shapes, as when Keras builds a model."""
    given = args[1] if len(args) > 1 else None
    if isinstance(given, sys.modules["torch"].Tensor):
        return not given.is_meta
    return type(given).__name__ != "KerasTensor"


def _begin_forward(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
    """An outermost call of a module."""
    module, torch = args[0], sys.modules["torch"]
    if isinstance(module, torch.nn.modules.loss._Loss):  # noqa: SLF001
        return _end_criterion
    loop.forwarding(module, args, kwargs, getattr(module, "training", False), torch.is_grad_enabled())
    return None


def _end_criterion(
    loop: Loop, section: OpenSection, args: object, result: object, error: BaseException | None
) -> None:
    """As a call of its own, the criterion would halve the mean."""
    if error is None:
        section.suspend()
    else:
        section.close(error)


def _begin_backward(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
    """With no optimizer, a batch's first backward is a step."""
    return _end_step if loop.training(BACKWARD) and loop.steps.evidence is BACKWARD else None


def _end_step(
    loop: Loop, section: OpenSection, args: object, result: object, error: BaseException | None
) -> None:
    section.close(error)
    if error is None:
        loop.stepped()


def _begin_update(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End:
    """`optimizer.step`."""
    loop.training(UPDATE)
    return _end_update


def _end_update(
    loop: Loop, section: OpenSection, args: tuple[Any, ...], result: object, error: BaseException | None
) -> None:
    if error is None:
        section.__exit__(None, None, None)
        loop.updated(args[0], _model_of)
    else:
        section.close(error)


def _model_of(optimizer: Any) -> object:
    groups = [group["params"] for group in optimizer.param_groups if group["params"]]
    return _Identity(groups[0][0]) if groups else None, sum(map(len, groups))


class _Identity:
    """Equal for the same tensor. It keeps none alive, and a new one at the same address differs."""

    def __init__(self, tensor: object) -> None:
        self.tensor = weakref.ref(tensor)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.tensor() is other.tensor()


@when_compiled(lambda loop, args, kwargs: (args, kwargs))
def _with_closure(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    if callable(kwargs.get("closure")):
        return args, {**kwargs, "closure": _Closure(_PausedUpdate(loop), kwargs["closure"])}
    if len(args) > 1 and callable(args[1]):
        return (args[0], _Closure(_PausedUpdate(loop), args[1]), *args[2:]), kwargs
    return args, kwargs


class _Closure(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """An optimizer's closure. It runs the forward, the backward and the script's code, not the optimizer."""

    def __init__(self, update: _PausedUpdate, closure: Callable[..., Any]) -> None:
        super().__init__(closure)
        self._self_update = update

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._self_update.pause()
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            self._self_update.resume()


skip(_Closure.__call__.__code__)


class _PausedUpdate:
    """Suspends the Optimizer section while its closure runs, and counts its parts as one call."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._section, self._earlier = loop, loop.section or NO_SECTION, 0.0

    @when_compiled()
    def pause(self) -> None:
        self._earlier += self._section.suspend()
        self._loop.section = None

    @when_compiled()
    def resume(self) -> None:
        self._loop.section, self._loop.end_call = self._section, self._end
        if isinstance(self._section, Block):
            self._section.__enter__()

    def _end(
        self,
        loop: Loop,
        section: OpenSection,
        args: tuple[Any, ...],
        result: object,
        error: BaseException | None,
    ) -> None:
        section.close(error, self._earlier)
        _end_update(loop, NO_SECTION, args, result, error)


_DATA_LOAD = verbs.track(Stat.DATA_LOAD)
_START_PASS = Kind(_DATA_LOAD, _begin_pass, may_validate=True)
_FETCH = Kind(_DATA_LOAD, _begin_fetch, may_validate=True)
_FORWARD = Kind(
    verbs.track(Stat.FORWARD), _begin_forward, computes=True, may_validate=True, is_timed=_has_data
)
_BACKWARD = Kind(verbs.track(Stat.BACKWARD), _begin_backward, computes=True, trains=True)
# Beside an optimizer, `torch.autograd.grad` is a penalty or an attack, and no sign of training.
_GRADIENT = replace(_BACKWARD, is_timed=lambda patches, args: not patches.has_optimizer)
_UPDATE = Kind(verbs.track(Stat.OPTIMIZER), _begin_update, trains=True, change_arguments=_with_closure)
# Pickling a tensor, as for a queue or a replay buffer, saves its storage through `torch.save`.
_SAVE = replace(SAVE, is_timed=lambda _, args: not (args and type(args[0]).__name__.endswith("Storage")))
