"""A callback for the `Trainer` of Hugging Face transformers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from .._data.keys import Stat
from .._imports import require
from .._record.proxies import length_of
from ._training import Adapter, hook

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import StartOptions

__all__ = ["ProfilekitCallback"]

_callbacks: Any = require("transformers", "transformers.trainer_callback")


class StatelessCallback(Adapter, _callbacks.TrainerCallback):  # type: ignore[misc]
    """The callback without its state in checkpoints. `profilekit run` attaches this one."""

    def __init__(self, **options: Unpack[StartOptions]) -> None:
        super().__init__(options)

    def _saved_run(self, state: Any) -> object:
        return None

    @hook
    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        saved = self._saved_run(state)
        training = self._start(state.global_step, saved)
        training.keep_hyperparameters(args.to_dict())
        loader = context.get("train_dataloader")
        training.note_loader(getattr(loader, "base_dataloader", loader))
        training.plan(state.max_steps, _steps_per_epoch(args, state, length_of(loader)))
        for key, strategy, every_steps in (
            (Stat.EVAL, args.eval_strategy, state.eval_steps),
            (Stat.CHECKPOINT, args.save_strategy, state.save_steps),
        ):
            if strategy == "steps" and every_steps:
                training.profiler.expect(key, int(every_steps))
        training.guess(Stat.EVAL if args.eval_on_start else None)

    # Only a step has a hook at both ends. Between steps, the trainer's flags say what should come
    # next, and the hook that ends it says what it was: a later callback may have changed the flags.

    @hook
    def on_epoch_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._switch(None, Stat.DATA_LOAD)

    @hook
    def on_step_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._switch(Stat.DATA_LOAD, Stat.TRAIN_STEP)

    @hook
    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if training := self._training:
            training.enter(Stat.OPTIMIZER)

    @hook
    def on_optimizer_step(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if training := self._training:
            training.leave(Stat.OPTIMIZER)

    @hook
    def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if training := self._training:
            training.leave(Stat.TRAIN_STEP)
            training.reach(state.global_step)
            training.guess(_next(control))

    @hook
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **context: Any) -> None:
        training = self._training
        if training and logs and "loss" in logs:
            training.profiler.record(Stat.LOSS, logs["loss"])
            if Stat.TRAIN_STEP not in training.open:
                self._switch(None, _next(control))

    @hook
    def on_prediction_step(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if (training := self._training) and Stat.TRAIN_STEP not in training.open:
            training.correct(Stat.EVAL)

    @hook
    def on_evaluate(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if (training := self._training) and Stat.TRAIN_STEP not in training.open:
            self._switch(Stat.EVAL, _next(control))

    @hook
    def on_save(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._switch(Stat.CHECKPOINT, _next(control))

    @hook
    def on_epoch_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if training := self._training:
            training.suspend(Stat.TRAIN_STEP)  # it was stopped while accumulating
        self._switch(None, _next(control, otherwise=None))

    @hook
    def on_train_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._switch(None, None)
        training, self._training = self._training, None
        if training:
            training.finish()

    def _switch(self, ended: Stat | None, begins: Stat | None) -> None:
        """Close the section that has turned out to be `ended`, and guess that `begins` comes next."""
        if training := self._training:
            training.correct(ended)
            if ended is not None:
                training.leave(ended)
            training.guess(begins)


class ProfilekitCallback(StatelessCallback, _callbacks.ExportableState):  # type: ignore[misc]
    """Times each `trainer.train` as a run of the default profiler. It takes the options of `start()`.

    The plan comes from the trainer, and the totals and ETA are kept in `trainer_state.json`.
    """

    # With `restore_callback_states_from_checkpoint`, the trainer asks a callback for its state and
    # then replaces it with one that it builds from JSON. Options are not JSON, so they wait here.
    _last_options: ClassVar[dict[str, Any]] = {}
    _rebuilt = False

    def state(self) -> dict[str, Any]:
        self._recover_options()
        ProfilekitCallback._last_options = self._options
        run = self._training.state() if self._training else None
        return {"args": {}, "attributes": {"_rebuilt": True}, "run": run}

    def _recover_options(self) -> None:
        if self._rebuilt:
            self._rebuilt, self._options = False, self._last_options

    def _saved_run(self, state: Any) -> object:
        self._recover_options()
        # The trainer's next save fails if the checkpoint that it resumed from had no such entry.
        entry = state.stateful_callbacks.setdefault(type(self).__name__, {})
        return entry.get("run") if state.global_step and isinstance(entry, Mapping) else None


def _steps_per_epoch(args: Any, state: Any, batches: int | None) -> int | None:
    """Steps in an epoch. Releases differ on whether its last few batches make one, so go by the total."""
    if not batches:
        return None
    exact = batches / args.gradient_accumulation_steps
    rounds_down = args.max_steps <= 0 and math.ceil(args.num_train_epochs * int(exact)) == state.max_steps
    return int(exact) if rounds_down else math.ceil(exact)


def _next(control: Any, otherwise: Stat | None = Stat.DATA_LOAD) -> Stat | None:
    """The section that the trainer's flags call for next, checked in the trainer's own order."""
    if control.should_log:
        return None
    if control.should_evaluate:
        return Stat.EVAL
    if control.should_save:
        return Stat.CHECKPOINT
    return None if control.should_training_stop else otherwise
