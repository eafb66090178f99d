"""Attaching profilekit's callback to a trainer for the length of a training."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._default import verbs
from ..._errors import reraise_if_from_handler
from ..._notices import warn_of_failure
from ..._record.compilers import when_compiled
from ..._sensors.frames import is_outside_loops
from .._batches import BatchSizes
from .._training import ALONE, ATTACHED, REPEATED, Adapter

# It is given the trainer and the call's other arguments, which it may change.
Attach = Callable[[Any, list[Any], dict[str, Any]], contextlib.AbstractContextManager[None]]


def attaching(attach: Attach, before: Callable[[], None], train: Callable[..., Any]) -> Callable[..., Any]:
    """A trainer's method, with the callback attached while it runs."""

    @functools.wraps(train)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = list(args)
        with contextlib.ExitStack() as stack:
            try:
                before()
                stack.enter_context(attach(self, arguments, kwargs))
            except Exception as error:
                reraise_if_from_handler(error)
                warn_of_failure("the callback cannot be attached to this trainer", error)
            return train(self, *arguments, **kwargs)

    return wrapper


def _callbacks_to_add(
    present: Iterable[object], module: str, name: str = "ProfilekitCallback", how: str = ALONE
) -> list[Any]:
    """None if the script has given the trainer one itself."""
    if any(isinstance(callback, Adapter) for callback in present):
        return []
    return [getattr(importlib.import_module(f"..{module}", __package__), name)(**{ATTACHED: how})]


@contextlib.contextmanager
def _lightning(trainer: Any, args: list[Any], kwargs: dict[str, Any]) -> Iterator[None]:
    added = _callbacks_to_add(trainer.callbacks, "lightning")
    # Lightning keeps the callbacks that save at the end.
    place = len(trainer.callbacks) - len(trainer.checkpoint_callbacks)
    trainer.callbacks[place:place] = added
    try:
        yield
    finally:
        trainer.callbacks[:] = [each for each in trainer.callbacks if not (added and each is added[0])]


@contextlib.contextmanager
def _transformers(trainer: Any, args: list[Any], kwargs: dict[str, Any]) -> Iterator[None]:
    """No hook of this trainer is given the batch, so `training_step` is wrapped to count it."""
    added = _callbacks_to_add(trainer.callback_handler.callbacks, "transformers", "StatelessCallback")
    training_step, own = trainer.training_step, vars(trainer).get("training_step")
    sizes = BatchSizes(trainer.args.train_batch_size)

    @functools.wraps(training_step)
    def counted(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        _count(sizes, inputs)
        return training_step(model, inputs, *args, **kwargs)

    trainer.training_step = counted
    for callback in added:
        trainer.add_callback(callback)
    try:
        yield
    finally:
        del trainer.training_step
        vars(trainer).update({"training_step": own} if own else {})
        for callback in added:
            trainer.pop_callback(callback)


@when_compiled()
def _count(sizes: BatchSizes, batch: object) -> None:
    if registry := verbs.link.registry:
        registry.units.infer(sizes.of(batch))


_KERAS_CALLBACKS_PLACE = 5


@contextlib.contextmanager
def _keras(model: Any, args: list[Any], kwargs: dict[str, Any]) -> Iterator[None]:
    keras: Any = sys.modules["keras"]
    holder: Any = args if len(args) > _KERAS_CALLBACKS_PLACE else kwargs
    place: Any = _KERAS_CALLBACKS_PLACE if holder is args else "callbacks"
    given = holder[place] if holder is args else kwargs.get("callbacks")
    # A `CallbackList` is the program's own object, and Keras 2 has other hooks.
    if hasattr(keras, "ops") and not isinstance(given, keras.callbacks.CallbackList):
        present = keras.tree.flatten(given) if given else []
        # Scripts call `fit` for each epoch, or even for each batch.
        how = ALONE if is_outside_loops() else REPEATED
        holder[place] = [*present, *_callbacks_to_add(present, "keras", how=how)]
    yield


TRAINERS: dict[str, Attach] = {
    "lightning.pytorch.trainer.trainer:Trainer.fit": _lightning,
    "pytorch_lightning.trainer.trainer:Trainer.fit": _lightning,
    "transformers.trainer:Trainer.train": _transformers,
    "keras:Model.fit": _keras,
}
