"""Reading a loop's shape from one thread's torch calls: its batches, validations and steps."""

from __future__ import annotations

import weakref

from ..._data.keys import EVAL, Key
from ..._record.hindsight import Batch
from ..._record.nodes import Node
from ..._record.proxies import length_of
from ..._record.recorder import Recorder
from .epochs import Epochs
from .passes import Pass

# A batch with this many sections and no backward yet is not waiting for one.
_LONGEST_BATCH = 512


class Loop:
    """A batch runs from a fetch to the next one after a forward. With no backward, it was validation."""

    def __init__(self, recorder: Recorder, epochs: Epochs | None) -> None:
        self.recorder = recorder
        self.lane = recorder.lanes.home()
        self.batch = Batch(recorder)
        # The torch call that is under way.
        self.call: object = None
        self._epochs = epochs
        # The optimizers that have updated since the last step was counted.
        self._updated: list[weakref.ref[object]] = []
        # A loader that reads ahead runs out before its last batch is used: that is no new validation.
        self._validation_counted = False
        # The passes that have fed this batch.
        self.sources: list[Pass] = []
        self._forwarded = False
        # A forward in training mode with gradients on: its backward may come after further fetches.
        self.awaits_backward = False
        self._in_eval_mode: set[int] = set()
        # From a backward until any call that is not plainly more of the same training.
        self.routine = False

    def is_undecided(self, top: Node, key: Key) -> bool:
        """Whether it is left to us to tell if a section that opens inside `top` is validation."""
        step_key = self.recorder.step_key
        if top is not self.lane.top or not self.lane.foreground or key == step_key:
            return False
        return not top.path or not (EVAL in top.path or step_key in top.path)

    def starting_pass(self, loader: object) -> Pass:
        self.interrupting()
        wants_length = self._epochs is not None and self._epochs.estimating
        return Pass(weakref.ref(loader), length_of(loader) if wants_length else None)

    def fetching(self, source: Pass) -> None:
        if (self._forwarded and not self.awaits_backward) or len(self.batch.stretches) >= _LONGEST_BATCH:
            self._end_batch(as_validation=self._forwarded)
        if source.trains and self.batch.validation:
            self._end_validation()

    def fetched(self, source: Pass) -> None:
        self._validation_counted = False
        if source not in self.sources:
            self.sources.append(source)
        if self._epochs is not None:
            self._epochs.fetched(source)

    def exhausted(self, source: Pass) -> None:
        if not (self.awaits_backward and source.trains):
            self._end_batch(as_validation=self._forwarded or bool(self.batch.validation))
            self._end_validation()

    def forwarding(self, module: object, training_mode: bool, grad_enabled: bool) -> None:
        # With no loader to mark batches, a validation ends when its model goes back to training.
        if training_mode and not self.sources and id(module) in self._in_eval_mode:
            self._end_batch(as_validation=True)
            self._end_validation()
        elif len(self.batch.stretches) >= _LONGEST_BATCH:
            self._end_batch(as_validation=True)
        self._forwarded = True
        if not training_mode:
            self._in_eval_mode.add(id(module))
        elif grad_enabled:
            self.awaits_backward = True

    def training(self) -> None:
        """A backward or an update shows what the batch is."""
        for source in self.sources:
            if self._epochs is not None and not source.trains:
                self._epochs.training_on(source, self.recorder.progress.step)
            source.trains = True
        if self.sources or self._forwarded or self.batch.stretches:
            self._end_batch(as_validation=False)
        if self.batch.validation:
            self._end_validation()
        self._validation_counted = False
        self.routine = not (self._epochs and self._epochs.estimating)

    def updated(self, optimizer: object) -> None:
        """Optimizers that take turns share a step: the next begins when one comes round again."""
        this = weakref.ref(optimizer)
        if this not in self._updated and any(other() is not None for other in self._updated):
            self._updated.append(this)
        else:
            self._updated = [this]
            if self._epochs is not None and self._epochs.estimating:
                self._epochs.stepping()
            self.recorder.infer_step()

    def interrupting(self) -> None:
        """Something has come that is no part of a batch."""
        if not self.awaits_backward:
            self.finish(failed=False)

    def finish(self, failed: bool) -> None:
        """A failure may be why no backward came, so it leaves the guess standing."""
        self._end_batch(as_validation=bool(self.batch.validation) if failed else self._forwarded)
        self._end_validation()

    def _end_batch(self, as_validation: bool) -> None:
        self.batch.settle(as_validation)
        if as_validation:
            for source in self.sources:
                source.trains = False
        self.sources.clear()
        self._forwarded = self.awaits_backward = False
        self._in_eval_mode.clear()

    def _end_validation(self) -> None:
        if self.batch.validation:
            self.batch.end_validation(call=not self._validation_counted)
            self._validation_counted = True
