"""A callback for Keras 3.

Keras's own hooks do not serve for timing. Overriding `on_train_batch_end` makes it wait for the device
at every step, and the time between two hooks holds the work of the other callbacks. So `on_train_begin`
wraps the fit's `CallbackList`, which `fit` calls on its own thread with logs that are not yet read.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _default
from .._data.keys import Stat
from .._errors import ignoring
from .._imports import require
from .._notices import warn
from ._training import Adapter, Patches, Training, hook, joins_run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import StartOptions

__all__ = ["ProfilekitCallback"]

_keras: Any = require("keras", "keras")

_FIT_SETTINGS = ("epochs", "batch_size", "steps_per_epoch", "shuffle", "validation_split", "validation_freq")
_MODEL_SETTINGS = ("steps_per_execution", "jit_compile", "run_eagerly")
_MODEL_SECTIONS = {"evaluate": Stat.EVAL, "save": Stat.CHECKPOINT, "save_weights": Stat.CHECKPOINT}
# Private. Without it, computing an epoch's metrics counts as the end of the last fetch.
_EPOCH_METRICS = "_get_metrics_result_or_logs"


class ProfilekitCallback(Adapter, _keras.callbacks.Callback):  # type: ignore[misc]
    """Times each `model.fit` as a run of the default profiler. It takes the options of `start()`."""

    def __init__(self, **options: Unpack[StartOptions]) -> None:
        _keras.callbacks.Callback.__init__(self)
        super().__init__(options)

    @hook
    def on_train_begin(self, logs: Any = None) -> None:
        arguments = next(_running_fits(), None)
        if arguments is None:
            warn("the Keras callback times only `model.fit`, so it does nothing here")
            return
        if earlier := getattr(vars(arguments["self"]).get("save"), "profilekit_fit", None):
            if earlier.callbacks is arguments["callbacks"] and earlier.training is None:
                return  # the list has two of these callbacks, and only the first one records
            earlier.unwrap()
        _Fit(arguments, (self.params or {}).get("steps"), self._begin)

    def _begin(self, position: int) -> tuple[Training, int]:
        """Begin the training, and return it with the position to count from."""
        if joins_run(self._attached) and _default.default_run().run().step:
            position = 0  # an earlier fit has counted the epochs before `initial_epoch`
        return self._start(position), position


def _running_fits() -> Iterator[Mapping[str, Any]]:
    """The arguments of each `fit` that this thread is in, innermost first. No hook is given them."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "fit":
            names = frame.f_locals
            if isinstance(names.get("callbacks"), _keras.callbacks.CallbackList) and "self" in names:
                yield names


class _Fit:
    """Times one `fit` through wrappers on its callback list and its model, and removes them at the end."""

    _warned = False

    def __init__(
        self, arguments: Mapping[str, Any], steps: int | None, begin: Callable[[int], tuple[Training, int]]
    ) -> None:
        self.callbacks, self._model = arguments["callbacks"], arguments["self"]
        self.training: Training | None = None
        self._begin, self._thread = begin, threading.get_ident()
        self._loader = arguments.get("x")
        self._settings: dict[str, Any] = {name: arguments.get(name) for name in _FIT_SETTINGS}
        self._per_call = int(self._model.steps_per_execution)
        if steps and self._settings["steps_per_epoch"]:  # Keras finishes the last call if it has the data
            steps = math.ceil(steps / self._per_call) * self._per_call
        self._per_epoch = steps
        self._position = self._epoch_began_at = self._epochs_left = 0
        self._is_in_pass = self._is_in_hook = False
        self._is_jax = _keras.backend.backend() == "jax"
        # What the current call of `train_function` has been given, and how often it has asked.
        self._batches: list[Any] = []
        self._fetches = 0
        self._patches = Patches()
        for name, before, after in (
            ("on_epoch_begin", self._begin_epoch, self._begin_pass),
            ("on_train_batch_begin", self._pause_fetch, self._wrap_step),
            ("on_train_batch_end", self._end_step, lambda: self._enter(Stat.DATA_LOAD)),
            ("on_epoch_end", self._end_pass, None),
            ("on_train_end", None, self._finish),
        ):
            self._wrap(self.callbacks, name, self._call_hook, before, after)
        for name, key in _MODEL_SECTIONS.items():
            self._wrap(self._model, name, self._call_section, key)
        if hasattr(self._model, _EPOCH_METRICS):
            self._wrap(self._model, _EPOCH_METRICS, self._call_metrics)

    # Wrappers

    def _wrap(self, owner: Any, name: str, call: Callable[..., Any], *given: Any) -> None:
        """Replace a method with `call(original, *given, ...)`."""
        original = getattr(owner, name)
        wrapper = functools.partial(call, original, *given)
        vars(wrapper).update(__wrapped__=original, __name__=name, profilekit_fit=self)
        self._patches.add(owner, name, wrapper)

    @hook
    def unwrap(self) -> None:
        """Remove the wrappers. One that the program has kept then only passes its calls on."""
        self._patches.remove_all()
        training, self.training, self._loader, self._batches = self.training, None, None, []
        if training:
            training.leave_all()

    def _call_hook(self, original: Any, before: Any, after: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call one of the callback list's hooks, with our own work before and after it."""
        if not self._patches:
            return original(*args, **kwargs)
        try:
            if before:
                before(*args, **kwargs)
            self._is_in_hook = True
            result = original(*args, **kwargs)
            self._is_in_hook = False
            if after:
                after()
            return result
        except BaseException as error:
            self._is_in_hook = False
            self._fail(error)
            raise

    def _call_section(self, original: Any, key: Stat, /, *args: Any, **kwargs: Any) -> Any:
        """Call the model's `evaluate`, `save` or `save_weights` inside its section."""
        if (training := self.training) and threading.get_ident() != self._thread:
            with training.profiler.track(key):
                return original(*args, **kwargs)
        self._unwrap_if_over()
        if not (training := self.training) or key in training.open:
            return original(*args, **kwargs)
        is_validation = key is Stat.EVAL and not self._is_in_hook
        if is_validation:
            self._end_pass()
        self._enter(key)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            self._leave(key, error)
            if is_validation:  # a callback may catch what its own call raises
                self._fail(error)
            raise
        self._leave(key)
        return result

    def _call_metrics(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._unwrap_if_over()
        if not self._is_in_hook:
            self._end_pass()
        return original(*args, **kwargs)

    def _call_step(self, original: Any, /, *args: Any) -> Any:
        """Call `train_function`. Its last argument is a list of batches, or an iterator over them."""
        self._patches.remove("train_function")
        self._batches, self._fetches = [], 0
        if self._is_jax and isinstance(args[-1], Iterator):
            args = (*args[:-1], map(self._fetch, itertools.repeat(args[-1])))
            self._enter(Stat.TRAIN_STEP)
        else:
            self._begin_step(args[-1])
        try:
            return original(*args)
        except StopIteration:
            self._end_of_data()
            raise
        except BaseException as error:
            self._fail(error)
            raise

    def _fetch(self, iterator: Iterator[Any]) -> Any:
        self._begin_inner_fetch()
        try:
            batch = next(iterator)
        except StopIteration:
            self._end_inner_fetch(None)
            raise
        self._end_inner_fetch(batch)
        return batch

    @hook
    def _enter(self, key: Stat) -> None:
        if self.training:
            self.training.enter(key)

    @hook
    def _leave(self, key: Stat, error: BaseException | None = None) -> None:
        if self.training:
            self.training.leave(key, error)

    # Epochs and the plan

    @hook
    def _begin_epoch(self, epoch: int, logs: Any = None) -> None:
        """Begin the run at the first epoch. Until then, `BackupAndRestore` may change which that is."""
        self._epochs_left = self._settings["epochs"] - epoch
        if self.training is None:
            self.training, self._position = self._begin(epoch * (self._per_epoch or 0))
            self._plan()
            self.training.note_loader(self._loader)
            self._loader = None
            self._keep_hyperparameters(self.training)

    @hook
    def _keep_hyperparameters(self, training: Training) -> None:
        settings = {**self._settings, **{name: getattr(self._model, name, None) for name in _MODEL_SETTINGS}}
        with ignoring(Exception):  # a schedule or an optimizer of the user's own may have no config
            settings["optimizer"] = self._model.optimizer.get_config()
        training.keep_hyperparameters({name: value for name, value in settings.items() if value is not None})

    def _plan(self) -> None:
        if training := self.training:
            steps = self._per_epoch
            total = None if steps is None else self._position + self._epochs_left * steps
            training.plan(total or None, steps if steps and self._position % steps == 0 else None)

    @hook
    def _begin_pass(self) -> None:
        self._is_in_pass, self._epoch_began_at = True, self._position
        self._enter(Stat.DATA_LOAD)

    @hook
    def _end_pass(self, *args: Any, **kwargs: Any) -> None:
        """End an epoch's training, and plan for the epochs to come to be as long."""
        if self._is_in_pass and (training := self.training):
            self._is_in_pass = False
            training.leave_all()
            if not self._model.stop_training:
                self._per_epoch = self._position - self._epoch_began_at
                self._epochs_left -= 1
                self._plan()

    # Fetches. Between two batches Keras does nothing else, and on JAX it also fetches inside the step.

    @hook
    def _pause_fetch(self, *args: Any, **kwargs: Any) -> None:
        if training := self.training:
            training.suspend(Stat.DATA_LOAD, goes_on=True)

    @hook
    def _begin_inner_fetch(self) -> None:
        if training := self.training:
            self._fetches += 1
            training.suspend(Stat.TRAIN_STEP, goes_on=True)
            training.enter(Stat.DATA_LOAD)

    @hook
    def _end_inner_fetch(self, batch: Any) -> None:
        if training := self.training:
            if batch is not None and self._fetches == 1:
                training.leave(Stat.DATA_LOAD)
            else:
                training.suspend(Stat.DATA_LOAD)
            training.enter(Stat.TRAIN_STEP)
            if batch is not None:
                self._batches.append(batch)

    @hook
    def _end_of_data(self) -> None:
        if training := self.training:
            training.suspend(Stat.TRAIN_STEP)
            training.enter(Stat.DATA_LOAD)

    # Steps

    @hook
    def _wrap_step(self) -> None:
        """Wrap `train_function` for one call only, because a callback may call it or replace it."""
        if self.training:
            self._wrap(self._model, "train_function", self._call_step)

    @hook
    def _begin_step(self, data: Any) -> None:
        if training := self.training:
            training.enter(Stat.DATA_LOAD)
            training.leave(Stat.DATA_LOAD)
            training.enter(Stat.TRAIN_STEP)
            self._batches = data if isinstance(data, list) else [None] * self._per_call

    @hook
    def _end_step(self, batch: int, logs: Any = None) -> None:
        """Count the steps and their batches. By now JAX's state is back in the model, so exiting is safe."""
        if not (training := self.training):
            return
        batches, self._batches = self._batches, []
        if self._per_call > 1 and self._fetches == 1:
            batches = _unstack(batches[0])
        for each in batches:
            training.count_batch(each)
        self._position += len(batches)
        done = self._position - self._epoch_began_at
        if self._per_epoch is not None and done > self._per_epoch:
            self._per_epoch = None
            self._plan()
        if isinstance(logs, Mapping) and "loss" in logs:
            with ignoring(TypeError, ValueError):  # a `train_step` may log anything
                training.profiler.record(Stat.LOSS, logs["loss"])
        training.leave(Stat.TRAIN_STEP)
        training.reach(self._position)

    # Ending

    @hook
    def _finish(self, error: BaseException | None = None) -> None:
        if training := self.training:
            for key in training.open[::-1]:
                training.leave(key, error)
        self.unwrap()
        if training:
            training.finish(error)

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, StopIteration):  # which on JAX ends only the epoch
            self._finish(error)

    @hook
    def _unwrap_if_over(self) -> None:
        """Unwrap if the fit has ended, as it may by an exception that passed through no wrapper."""
        is_own_thread = threading.get_ident() == self._thread
        if is_own_thread and all(fit["callbacks"] is not self.callbacks for fit in _running_fits()):
            self.unwrap()


def _unstack(batches: Any) -> list[Any]:
    """Stand-ins for the batches that JAX was given at once. Slicing them would run on the device."""
    if type(batches).__name__ == "PartialBatchList":
        return list(batches)

    def first_of(array: Any) -> Any:
        return None if array is None else np.broadcast_to(np.zeros((), array.dtype), array.shape[1:])

    count: int = next(len(array) for array in _keras.tree.flatten(batches) if array is not None)
    return [_keras.tree.map_structure(first_of, batches)] * count
