"""Hearing of what Lightning has no callback hook for: fetches and checkpoints.

It tells the trainer's profiler where each begins and ends, so we listen in there.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._data.keys import Stat
from .._record.compilers import skip, when_compiled
from ._training import Training

_SECTIONS = {
    "[_TrainingEpochLoop].train_dataloader_next": Stat.DATA_LOAD,
    "[_EvaluationLoop].val_next": Stat.DATA_LOAD,
    "save_checkpoint": Stat.CHECKPOINT,
}
# Lightning starts a loader's workers just after each of these.
_EPOCH = "run_training_epoch"
_VALIDATION = "[LightningModule]{}.on_validation_model_zero_grad"


class Spans:
    def __init__(self, trainer: Any, training: Training) -> None:
        self._profiler = profiler = trainer.profiler
        self._training = training
        self._validation = _VALIDATION.format(type(trainer.lightning_module).__name__)
        self._handled: BaseException | None = None
        self._replaced = {name: vars(profiler).get(name) for name in ("start", "stop")}
        self._start: Callable[[str], None] = profiler.start
        self._stop: Callable[[str], None] = profiler.stop
        profiler.start, profiler.stop = self.start, self.stop

    def remove(self) -> None:
        for name, replaced in self._replaced.items():
            vars(self._profiler).pop(name, None)
            if replaced is not None:
                setattr(self._profiler, name, replaced)

    def start(self, action_name: str) -> None:
        self._start(action_name)
        if action_name in _SECTIONS or action_name == _EPOCH:
            self._begin(_SECTIONS.get(action_name, Stat.DATA_LOAD))

    def stop(self, action_name: str) -> None:
        if action_name in _SECTIONS:
            self._end(_SECTIONS[action_name])
        self._stop(action_name)
        if action_name == self._validation:
            self._begin_validation()

    @when_compiled()
    def _begin(self, key: Stat) -> None:
        self._handled = sys.exc_info()[1]
        self._training.enter(key)

    @when_compiled()
    def _end(self, key: Stat) -> None:
        # Lightning calls from a `finally`, where an exception on its way out can be seen.
        error = sys.exc_info()[1]
        if isinstance(error, StopIteration):
            self._training.suspend(key)
        else:
            self._training.leave(key, None if error is self._handled else error)

    def _begin_validation(self) -> None:
        self._training.leave_all()
        self._training.enter(Stat.EVAL)
        self._training.enter(Stat.DATA_LOAD)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the trainer, made while it runs, gets a profiler that nobody listens to."""
        return _Unheard, ()


for _method in (Spans.start, Spans.stop):
    skip(_method.__code__)


class _Unheard:
    def start(self, action_name: str) -> None:
        pass

    stop = start
