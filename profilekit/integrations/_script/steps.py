"""Counting a script's steps from what it is seen to do, and turning its epochs into a plan."""

from __future__ import annotations

import enum
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..._run import Run
from .._batches import BatchSizes

# An optimizer that first updates within this many steps of another belongs to the same training.
_STEPS_TO_JOIN = 3


class Evidence(enum.IntEnum):
    """What is taken for a step. Once a better kind is seen, the count by a worse one is dropped."""

    NONE = 0
    BATCH = 1
    """A batch that has been through a model, as in inference."""
    BACKWARD = 2
    UPDATE = 3
    """An optimizer's, or a JAX function that takes a gradient."""


# Looking up an enum's member is slow, and these are needed at each step.
BACKWARD, UPDATE = Evidence.BACKWARD, Evidence.UPDATE


@dataclass(eq=False)
class LoaderPass:
    """What is known of one pass over a loader."""

    # A weak reference: to keep a loader alive would keep its workers too.
    loader: Callable[[], object] = lambda: None
    length: int | None = None
    batch_size: object = None
    # The seconds that starting it took, until its first item has come.
    start_up: float | None = None
    # Whether the last batch that it fed was trained on.
    trains: bool = False
    sizes: BatchSizes = field(init=False)

    def __post_init__(self) -> None:
        self.sizes = BatchSizes(self.batch_size)


class Steps:
    """One run's steps. `expects_training` says that an optimizer exists, so that updates should come."""

    def __init__(self, run: Run, epochs: int | None, expects_training: Callable[[], bool]) -> None:
        self.run = run
        self.evidence = Evidence.NONE
        # How often the count has begun.
        self.counts, self._has_counted = 1, False
        self.planned_epochs, self._expects_training = epochs, expects_training
        self.epochs = Epochs(epochs, run.plan) if epochs else None
        # What would be the steps and their units, if the updates that are expected never come.
        self._held_steps = 0
        self._held_units: dict[str, int] = {}
        # Those that have updated since the last step was counted.
        self._in_turn: list[weakref.ref[object]] = []
        self._trainings = _Trainings(run)

    def forget(self) -> None:
        """What has been taken for steps so far was only set-up."""
        self.run.registry.forget_inferred_steps()
        if self._has_counted and not self.run.steps_taken:
            self.counts, self._has_counted = self.counts + 1, False
            self.run.plan(None, None)
            if self.planned_epochs:
                self.epochs = Epochs(self.planned_epochs, self.run.plan)
        self.evidence, self._held_steps, self._held_units = Evidence.NONE, 0, {}
        self._in_turn, self._trainings = [], _Trainings(self.run)

    @property
    def is_inference(self) -> bool:
        """Whether nothing so far speaks of training, so that a batch with no backward is a step."""
        return self.evidence <= Evidence.BATCH and not (
            self._expects_training() or self.run.registry.has_own_steps
        )

    def saw(self, evidence: Evidence) -> bool:
        """Whether this kind of evidence is the best so far."""
        if evidence > self.evidence:
            if self.evidence == Evidence.BACKWARD and self._expects_training():  # they led up to this update
                self.run.registry.units.infer(self._held_units)
            else:
                self.forget()
            self.evidence, self._held_steps, self._held_units = evidence, 0, {}
        return evidence == self.evidence

    def count_units(self, units: dict[str, int]) -> None:
        if self.evidence is not UPDATE and self._awaits_updates():
            for name, amount in units.items():
                self._held_units[name] = self._held_units.get(name, 0) + amount
        else:
            self.run.registry.units.infer(units)

    def count(self) -> None:
        if self.evidence is not UPDATE and self._awaits_updates():
            self._held_steps += 1
        else:
            if self.epochs is not None:
                self.epochs.stepping()
            self._has_counted = True
            self.run.registry.infer_step()

    def finish(self) -> None:
        """The script has ended, so the updates that were expected will not come."""
        if self._held_steps and not self.run.registry.has_own_steps:
            self.run.registry.units.infer(self._held_units)
            self.run.registry.infer_step(self._held_steps)
        self._held_steps, self._held_units = 0, {}

    def _awaits_updates(self) -> bool:
        return not self.run.registry.has_own_steps and self._expects_training()

    def begins_step(
        self, updater: object, model_of: Callable[[Any], object] | None = None, batch_size: object = None
    ) -> bool:
        """Updaters that take turns share a step: the next begins when one comes round again.

        A new updater with another model or batch size begins another training.
        """
        if len(self._in_turn) == 1 and self._in_turn[0]() is updater:
            return True
        if model_of is not None and self._trainings.begins_with(updater, model_of, batch_size):
            self._in_turn = []
        if self._trainings.was_mistaken:  # the newcomer's step was this one
            self._trainings.was_mistaken, self._in_turn = False, [weakref.ref(updater)]
            return False
        others = [each() for each in self._in_turn]
        if any(each is not None for each in others) and not any(each is updater for each in others):
            self._in_turn.append(weakref.ref(updater))
            return False
        self._in_turn = [weakref.ref(updater)]
        return True

    def note_model(self, model: object) -> None:
        """For an updater that may be given another model, as a JAX function is."""
        self._trainings.is_new_model(model)


class _Trainings:
    """Marks where another model begins to train, so that a sweep is not read as one run that slowed down."""

    def __init__(self, run: Run) -> None:
        self._run, self._began_at = run, run.step
        self._model: object = None
        self.was_mistaken = False
        # The updaters of this training and of the one before, by id.
        self._current: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._former = self._current.copy()

    def begins_with(self, updater: object, model_of: Callable[[Any], object], batch_size: object) -> bool:
        if id(updater) in self._current:
            return False
        has_returned = id(updater) in self._former and self._run.step - self._began_at < _STEPS_TO_JOIN
        if has_returned:  # the newcomer has only joined in, as a late discriminator does
            self._current.update(self._former)
            self.was_mistaken = True
            self._run.mark_training(self._began_at, is_new=False)
        is_new = not has_returned and self.is_new_model((model_of(updater), batch_size))
        self._current[id(updater)] = updater
        return is_new

    def is_new_model(self, model: object) -> bool:
        step, former, self._model = self._run.step, self._model, model
        is_new = former is not None and step - self._began_at >= _STEPS_TO_JOIN and model != former
        if is_new:
            self._began_at, self._former, self._current = step, self._current, weakref.WeakValueDictionary()
            self._run.mark_training(step)
        return is_new


class Epochs:
    """Turns a number of epochs into a plan in steps, by watching the loader that feeds training.

    The plan is first estimated from the loader's length, and made exact as each epoch ends.
    """

    def __init__(self, epochs: int, plan: Callable[[int, int], None]) -> None:
        self.estimating = True
        self._estimated = False
        self._left, self._give_plan = epochs, plan
        # The pass that is this epoch, and the step at which it began.
        self._pass: LoaderPass | None = None
        self._began_at = 0
        self._batches_in_step: weakref.WeakKeyDictionary[LoaderPass, int] = weakref.WeakKeyDictionary()

    def fetched(self, source: LoaderPass) -> None:
        if self.estimating:
            self._batches_in_step[source] = self._batches_in_step.get(source, 0) + 1

    def training_on(self, source: LoaderPass, step: int) -> None:
        """A pass has proved to feed training."""
        if self._pass is None:
            self._pass, self._began_at = source, step
        # A loader that is gone was made anew for each epoch; another that lives is a second source.
        elif source is not self._pass and self._pass.loader() in (None, source.loader()):
            steps = step - self._began_at
            self._pass, self._began_at, self._left = source, step, self._left - 1
            if steps > 0:
                self.estimating = False
                self._plan(steps)

    def stepping(self) -> None:
        """A step is about to be counted."""
        if not self.estimating:
            return
        lengths = [
            math.ceil(source.length / batches)
            for source, batches in self._batches_in_step.items()
            if source.trains and source.length
        ]
        self._batches_in_step.clear()
        # The first step may have fetched ahead, so the second one's count replaces it.
        self.estimating, self._estimated = not self._estimated, True
        if lengths:
            self._plan(min(lengths))

    def _plan(self, per_epoch: int) -> None:
        if self._left > 0:
            self._give_plan(self._began_at + self._left * per_epoch, per_epoch)
