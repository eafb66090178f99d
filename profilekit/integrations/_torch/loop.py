"""Reading a loop's shape from one thread's torch calls: its batches, validations and steps."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from ..._record.provisional import ProvisionalBatch
from ..._record.proxies import length_of
from ..._run import Run

# A batch with this many sections and no backward yet is not waiting for one.
_LONGEST_BATCH = 512


@dataclass(eq=False)
class LoaderPass:
    """What is known of one pass over a loader."""

    # A weak reference: to keep a loader alive would keep its workers too.
    loader: Callable[[], object] = lambda: None
    length: int | None = None
    # The seconds that starting it took, until its first item has come.
    start_up: float | None = None
    # Whether the last batch that it fed was trained on.
    trains: bool = False


class Loop:
    """A batch runs from a fetch to the next one after a forward. With no backward, it was validation."""

    def __init__(self, run: Run, epochs: Epochs | None) -> None:
        self.run = run
        self.registry = run.registry
        self.thread = self.registry.stacks.this_thread()
        self.batch = ProvisionalBatch(self.registry)
        # The torch call that is under way.
        self.call: object = None
        self._epochs = epochs
        # The optimizers that have updated since the last step was counted.
        self._updated: list[weakref.ref[object]] = []
        # A loader that reads ahead runs out before its last batch is used: that is no new validation.
        self._validation_counted = False
        # The passes that have fed this batch.
        self._sources: list[LoaderPass] = []
        self._forwarded = False
        # From a backward until a call that does not look like more of the same. Meanwhile each call is
        # taken for training at once, without waiting for its backward.
        self.in_training = False
        # A forward in training mode with gradients on: its backward may come after further fetches.
        self._awaits_backward = False
        self._in_eval_mode: set[int] = set()

    def starting_pass(self, loader: object) -> LoaderPass:
        self.interrupting()
        self.registry.note_loader(loader, for_validation=True)
        wants_length = self._epochs is not None and self._epochs.estimating
        return LoaderPass(weakref.ref(loader), length_of(loader) if wants_length else None)

    def fetching(self, source: LoaderPass) -> None:
        self.in_training &= source.trains
        if (self._forwarded and not self._awaits_backward) or len(self.batch) >= _LONGEST_BATCH:
            self._end_batch(as_validation=self._forwarded)
        if source.trains and self.batch.in_validation:
            self._end_validation()

    def fetched(self, source: LoaderPass) -> None:
        self._validation_counted = False
        if source not in self._sources:
            self._sources.append(source)
        if self._epochs is not None:
            self._epochs.fetched(source)

    def exhausted(self, source: LoaderPass) -> None:
        if not (self._awaits_backward and source.trains):
            self._end_batch(as_validation=self._forwarded or self.batch.in_validation)
            self._end_validation()

    def forwarding(self, module: object, training_mode: bool, grad_enabled: bool) -> None:
        self.in_training &= training_mode and grad_enabled
        # With no loader to mark batches, a validation ends when its model goes back to training.
        if training_mode and not self._sources and id(module) in self._in_eval_mode:
            self._end_batch(as_validation=True)
            self._end_validation()
        elif len(self.batch) >= _LONGEST_BATCH:
            self._end_batch(as_validation=True)
        self._forwarded = not self.in_training
        if not training_mode:
            self._in_eval_mode.add(id(module))
        elif grad_enabled:
            self._awaits_backward = True

    def training(self) -> None:
        """A backward or an update shows what the batch is."""
        self.in_training = not (self._epochs and self._epochs.estimating)
        for source in self._sources:
            if self._epochs is not None and not source.trains:
                self._epochs.training_on(source, self.run)
            if not source.trains:
                self.registry.note_loader(source.loader())
            source.trains = True
        if self._sources or self._forwarded or len(self.batch):
            self._end_batch(as_validation=False)
        if self.batch.in_validation:
            self._end_validation()
        self._validation_counted = self._awaits_backward = False

    def updated(self, optimizer: object) -> None:
        """Optimizers that take turns share a step: the next begins when one comes round again."""
        this = weakref.ref(optimizer)
        if this not in self._updated and any(other() is not None for other in self._updated):
            self._updated.append(this)
        else:
            self._updated = [this]
            if self._epochs is not None and self._epochs.estimating:
                self._epochs.stepping(self.run)
            self.registry.infer_step()

    def interrupting(self) -> None:
        """Something has come that is no part of a batch."""
        self.in_training = False
        if not self._awaits_backward:
            self.finish(failed=False)
        self._validation_counted = False

    def finish(self, failed: bool) -> None:
        """A failure may be why no backward came, so it leaves the guess standing."""
        self._end_batch(as_validation=self.batch.in_validation if failed else self._forwarded)
        self._end_validation()

    def _end_batch(self, as_validation: bool) -> None:
        self.batch.settle(as_validation)
        if as_validation:
            for source in self._sources:
                source.trains = False
        self._sources.clear()
        self._forwarded = self._awaits_backward = False
        self._in_eval_mode.clear()

    def _end_validation(self) -> None:
        if self.batch.in_validation:
            self.batch.end_validation(is_call=not self._validation_counted)
            self._validation_counted = True


class Epochs:
    """Turns a number of epochs into a plan in steps, by watching the loader that feeds training.

    The plan is first estimated from the loader's length, and made exact as each epoch ends.
    """

    def __init__(self, epochs: int) -> None:
        self.estimating = True
        self._estimated = False
        self._left = epochs
        # The pass that is this epoch, and the step at which it began.
        self._pass: LoaderPass | None = None
        self._began_at = 0
        self._batches_in_step: weakref.WeakKeyDictionary[LoaderPass, int] = weakref.WeakKeyDictionary()

    def fetched(self, source: LoaderPass) -> None:
        if self.estimating:
            self._batches_in_step[source] = self._batches_in_step.get(source, 0) + 1

    def training_on(self, source: LoaderPass, run: Run) -> None:
        """A pass has proved to feed training."""
        step = run.step
        if self._pass is None:
            self._pass, self._began_at = source, step
        # A loader that is gone was made anew for each epoch; another that lives is a second source.
        elif source is not self._pass and self._pass.loader() in (None, source.loader()):
            steps = step - self._began_at
            self._pass, self._began_at, self._left = source, step, self._left - 1
            if steps > 0:
                self.estimating = False
                self._plan(run, steps)

    def stepping(self, run: Run) -> None:
        lengths = [
            math.ceil(source.length / batches)
            for source, batches in self._batches_in_step.items()
            if source.trains and source.length
        ]
        self._batches_in_step.clear()
        # The first step may have fetched ahead, so the second one's count replaces it.
        self.estimating, self._estimated = not self._estimated, True
        if lengths:
            self._plan(run, min(lengths))

    def _plan(self, run: Run, per_epoch: int) -> None:
        if self._left > 0:
            run.plan(self._began_at + self._left * per_epoch, per_epoch)
