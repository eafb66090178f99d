"""Timing what Lightning has no callback hook for: fetches and checkpoints.

Lightning tells the trainer's profiler when each begins and ends, so we wrap that profiler. It says nothing of
the training loader's first start, which follows the strategy's `process_dataloader`; so we wrap that too.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._data.keys import Stat
from .._record.compilers import skip, when_compiled
from ._training import Patches, Training

_SECTIONS = {
    "[_TrainingEpochLoop].train_dataloader_next": Stat.DATA_LOAD,
    "[_EvaluationLoop].val_next": Stat.DATA_LOAD,
    "save_checkpoint": Stat.CHECKPOINT,
}
# Lightning starts a loader's workers just after each of these.
_EPOCH = "run_training_epoch"
_VALIDATION = "[LightningModule]{}.on_validation_model_zero_grad"


class Spans:
    """Wraps a trainer's profiler for one fit. `running` gives the training, and begins it if need be."""

    def __init__(self, trainer: Any, running: Callable[[], Training | None]) -> None:
        self._trainer, self._running = trainer, running
        self._validation = _VALIDATION.format(type(trainer.lightning_module).__name__)
        self._handled: BaseException | None = None
        self._is_starting_loader = False
        self._start: Callable[[str], None] = trainer.profiler.start
        self._stop: Callable[[str], None] = trainer.profiler.stop
        self._process_dataloader: Callable[[Any], Any] = trainer.strategy.process_dataloader
        self._patches = Patches()
        self._patches.add(trainer.profiler, "start", self.start)
        self._patches.add(trainer.profiler, "stop", self.stop)
        self._patches.add(trainer.strategy, "process_dataloader", self.process_dataloader)

    def remove(self) -> None:
        self._patches.remove_all()

    def process_dataloader(self, dataloader: Any) -> Any:
        processed = self._process_dataloader(dataloader)
        if self._trainer.training:
            self._is_starting_loader = True
            self._begin(Stat.DATA_LOAD)
        return processed

    def start(self, action_name: str) -> None:
        if self._is_starting_loader:
            self._end_starting_loader()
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
        if training := self._running():
            training.enter(key)

    @when_compiled()
    def _end(self, key: Stat) -> None:
        # Lightning calls from a `finally`, where an exception on its way out can be seen.
        error, training = sys.exc_info()[1], self._running()
        if training and isinstance(error, StopIteration):
            training.suspend(key)
        elif training:
            training.leave(key, None if error is self._handled else error)

    def _end_starting_loader(self) -> None:
        self._is_starting_loader = False
        if training := self._running():
            training.suspend(Stat.DATA_LOAD, goes_on=True)

    def _begin_validation(self) -> None:
        if training := self._running():
            training.leave_all()
            training.enter(Stat.EVAL)
            training.enter(Stat.DATA_LOAD)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the trainer, made while it runs, gets a profiler that nobody listens to."""
        return _Unheard, ()


for _method in (Spans.start, Spans.stop):
    skip(_method.__code__)


class _Unheard:
    def start(self, action_name: str) -> None:
        pass

    stop = start

    def process_dataloader(self, dataloader: Any) -> Any:
        return dataloader
