"""A callback for PyTorch Lightning."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._data.config import plain_config
from .._data.keys import Stat
from .._imports import require
from .._record.proxies import length_of
from ._lightning_spans import Spans
from ._training import Adapter, Training, hook

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import StartOptions

__all__ = ["ProfilekitCallback"]

# One library under two names: take the one that the program has imported, if only one.
_Callback: Any = require(
    "lightning", *sorted(("lightning.pytorch", "pytorch_lightning"), key=lambda name: name not in sys.modules)
).Callback

# Not Eval, or the ETA would take these few batches for a validation that recurs.
_SANITY_CHECK = "Sanity check"


class ProfilekitCallback(Adapter, _Callback):  # type: ignore[misc]
    """Times each `trainer.fit` as a run of the default profiler. It takes the options of `start()`.

    The plan comes from the trainer, and the totals and ETA are kept in Lightning's checkpoints.
    """

    _spans: Spans | None = None
    # The state that a checkpoint gave for the coming run; and the last run, for a save after `fit`.
    _saved: object = None
    _ended: Training | None = None

    def __init__(self, **options: Unpack[StartOptions]) -> None:
        super().__init__(options)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_spans": None, "_ended": None}

    def state_dict(self) -> dict[str, Any]:
        if self._attached:
            return {}
        training = self._training or self._ended
        return {"run": training.state() if training else self._saved}

    def load_state_dict(self, state_dict: Any) -> None:
        self._saved = state_dict.get("run") if isinstance(state_dict, Mapping) else state_dict

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._saved = self._ended = None

    @hook
    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if self._spans is not None:  # a tuner has cut an earlier fit short
            self._spans.remove()
        self._training, self._spans = None, Spans(trainer, lambda: self._running(trainer))

    def _running(self, trainer: Any) -> Training | None:
        """The training, begun if need be: at the sanity check, or else as the training loader starts.

        By then the checkpoint is loaded, and Lightning has taken the signals that it wants.
        """
        if self._training is None:
            self._begin(trainer)
        return self._training

    @hook
    def _begin(self, trainer: Any) -> None:
        self._start(_position(trainer), self._saved).keep_hyperparameters(_hyperparameters(trainer))

    @hook
    def on_sanity_check_start(self, trainer: Any, pl_module: Any) -> None:
        if training := self._running(trainer):
            training.enter(_SANITY_CHECK)

    @hook
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._epoch_began_at: int | None = None
        timers = (each for each in trainer.callbacks if hasattr(each, "time_remaining"))  # from `max_time`
        self._timers = [each for each in timers if each.time_remaining() is not None]
        if training := self._running(trainer):
            training.note_loader(trainer.train_dataloader)
            _plan(trainer, training, 0, trainer.max_epochs, _steps_per_epoch(trainer))

    @hook
    def on_sanity_check_end(self, trainer: Any, pl_module: Any) -> None:
        if training := self._training:
            training.leave(_SANITY_CHECK)

    @hook
    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if training := self._training:
            training.leave_all()
            if batch_idx == 0:
                self._begin_epoch(trainer, training)
            if self._timers:  # they start with the training, perhaps after this callback
                training.stop_within(min(timer.time_remaining() for timer in self._timers))
                self._timers = []
            training.count_batch(batch)
            training.enter(Stat.TRAIN_STEP)

    def _begin_epoch(self, trainer: Any, training: Training) -> None:
        """Plan again, since an epoch's length may change, and a stream's is known only after one pass."""
        position, began_at = _position(trainer), self._epoch_began_at
        self._epoch_began_at = position
        per_epoch, seen = _steps_per_epoch(trainer), None if began_at is None else position - began_at
        if seen and length_of(trainer.train_dataloader) is None:  # it may end before the trainer's limit
            per_epoch = min(seen, per_epoch or seen)
        _plan(trainer, training, position, trainer.max_epochs - trainer.current_epoch, per_epoch, bool(seen))

    @hook
    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Any) -> None:
        if training := self._training:
            training.enter(Stat.BACKWARD)

    @hook
    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        if training := self._training:
            training.leave(Stat.BACKWARD)

    @hook
    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if training := self._training:
            training.leave(Stat.TRAIN_STEP)
            loss: Any = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
            if hasattr(loss, "numel") and loss.numel() == 1:
                # Lightning has divided it by the number of batches that it accumulates.
                batches = trainer.accumulate_grad_batches
                training.profiler.record(Stat.LOSS, loss if batches == 1 else loss.detach() * batches)
            position = _position(trainer)
            if not pl_module.automatic_optimization and trainer.max_steps > 0 and _is_power_of_two(position):
                per_epoch = _steps_per_epoch(trainer)
                _plan(trainer, training, 0, trainer.max_epochs, per_epoch)
            training.reach(position)

    @hook
    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if (training := self._training) and not trainer.sanity_checking:
            training.suspend(Stat.DATA_LOAD)
            training.enter(Stat.EVAL)

    @hook
    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if training := self._training:
            training.leave(Stat.EVAL)

    @hook
    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if training := self._training:
            training.leave_all()

    @hook
    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if training := self._end():
            training.finish()

    @hook
    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if training := self._end():
            if isinstance(exception, SystemExit) and trainer.received_sigterm:
                training.finish_by_signal("SIGTERM")
            else:
                training.finish(exception)

    def _end(self) -> Training | None:
        training, spans, self._training, self._spans = self._training, self._spans, None, None
        if spans is not None:
            spans.remove()
        self._ended = training or self._ended
        return training


def _hyperparameters(trainer: Any) -> dict[str, Any]:
    """The trainer's limits, and what the module and data module gave to `save_hyperparameters`."""
    names = (
        "max_epochs",
        "max_steps",
        "accumulate_grad_batches",
        "gradient_clip_val",
        "precision",
        "world_size",
    )
    found = {name: getattr(trainer, name) for name in names}
    for holder in (trainer.datamodule, trainer.lightning_module):
        if isinstance(saved := getattr(holder, "hparams", None), Mapping):
            found.update(plain_config(saved))
    return found


def _position(trainer: Any) -> int:
    """The trainer's step. Under manual optimization it is the batch: `global_step` counts each optimizer."""
    if trainer.lightning_module.automatic_optimization:
        return int(trainer.global_step)
    return int(trainer.fit_loop.epoch_loop.batch_progress.total.processed)


def _steps_per_epoch(trainer: Any) -> int | None:
    batches = trainer.num_training_batches
    return None if math.isinf(batches) else math.ceil(batches / trainer.accumulate_grad_batches)


def _is_power_of_two(position: int) -> bool:
    """True often at first, and then ever more seldom."""
    return position & (position - 1) == 0


def _plan(
    trainer: Any,
    training: Training,
    done: int,
    epochs_left: int,
    per_epoch: int | None,
    has_seen_epoch: bool = False,
) -> None:
    """Plan the run to end at `max_epochs` or `max_steps`, whichever comes first."""
    ends = []
    if per_epoch and trainer.max_epochs > 0:
        ends.append(done + epochs_left * per_epoch)
    if trainer.max_steps > 0:
        updates = trainer.global_step
        ends.append(
            math.ceil(trainer.max_steps * _position(trainer) / updates) if updates else trainer.max_steps
        )
    # A stream may end before `limit_train_batches`.
    is_estimate = bool(per_epoch) and not has_seen_epoch and length_of(trainer.train_dataloader) is None
    # After a resume on other devices, the trainer's steps no longer say which epoch it is in.
    is_aligned = not done or not per_epoch or done == trainer.current_epoch * per_epoch
    training.plan(
        min(ends, default=None), per_epoch if is_aligned else None, is_estimate and trainer.max_steps < 0
    )
