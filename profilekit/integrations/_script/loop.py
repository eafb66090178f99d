"""Reading a loop's shape from one thread's calls: its batches, validations and steps."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from ..._record.provisional import ProvisionalBatch
from ..._record.proxies import length_of
from .._batches import BatchSizes, ModelInputs
from .steps import Evidence, LoaderPass, Steps

# A batch with this many sections and no backward yet is not waiting for one.
_LONGEST_BATCH = 512
_MAX_LOADERS = 16


class OpenSection(Protocol):
    """The section of a library call that is under way: a `Block`, a `ProvisionalCall` or `NO_SECTION`."""

    def __exit__(self, kind: Any, error: BaseException | None, traceback: None, /) -> None: ...
    def close(self, error: BaseException | None = None, earlier: float = 0.0) -> float: ...
    def suspend(self) -> float: ...
    def end_pass(self) -> object: ...


class _NoSection:
    """For a call that has no section of its own."""

    def close(self, *arguments: object) -> Any:
        return 0.0

    __exit__ = suspend = end_pass = close


NO_SECTION: OpenSection = _NoSection()
# Closes a call's section and tells the loop. It is given the call's arguments, result and exception.
End = Callable[["Loop", OpenSection, tuple[Any, ...], Any, BaseException | None], None]


class Loop:
    """A batch runs from a fetch to the next one after a forward. With no backward, it was validation."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self.run, self.registry = steps, steps.run, steps.run.registry
        self.thread = self.registry.stacks.this_thread()
        self.batch = ProvisionalBatch(self.registry)
        # The library call that is under way: its section, and what ends it.
        self.section: OpenSection | None = None
        self.end_call: End | None = None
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
        self._work = _Work(steps.count_units)

    def starting_pass(self, loader: object) -> LoaderPass:
        self.interrupting()
        self.registry.note_loader(loader, for_validation=True)
        wants_length = self.steps.epochs is not None and self.steps.epochs.estimating
        settings = vars(loader)
        size = settings.get("batch_size") or getattr(settings.get("batch_sampler"), "__dict__", {}).get(
            "batch_size"
        )
        return LoaderPass(weakref.ref(loader), length_of(loader) if wants_length else None, size)

    def fetching(self, source: LoaderPass) -> None:
        """A fetch begins that is not known to be for training."""
        self.in_training = False
        is_over = self._forwarded and (not self._awaits_backward or self.steps.is_inference)
        if is_over or len(self.batch) >= _LONGEST_BATCH:
            self._end_batch(as_validation=self._forwarded)
        if source.trains and self.batch.in_validation:
            self._end_validation()

    def fetched(self, source: LoaderPass, batch: object) -> None:
        self._validation_counted = False
        if source not in self._sources:
            self._sources.append(source)
        self._work.fetched(source, batch)
        if self.steps.epochs is not None:
            self.steps.epochs.fetched(source)

    def exhausted(self, source: LoaderPass) -> None:
        if not (self._awaits_backward and source.trains):
            self._end_batch(as_validation=self._forwarded or self.batch.in_validation)
            self._end_validation()
        if not source.trains:
            self._work.drop(source)

    def forwarding(
        self, module: object, args: tuple[Any, ...], kwargs: object, training_mode: bool, grad_enabled: bool
    ) -> None:
        """`args` begin with the module."""
        self.in_training &= training_mode and grad_enabled
        # With no loader to mark batches, a validation ends when its model goes back to training.
        if training_mode and not self._sources and id(module) in self._in_eval_mode:
            self._end_batch(as_validation=True)
            self._end_validation()
        elif not self.in_training and len(self.batch) >= _LONGEST_BATCH:
            self._end_batch(as_validation=True)
        self._forwarded = not self.in_training
        if grad_enabled:
            self._work.forwards += 1
            if not self._work.has_loader:
                self._work.measure_inputs(module, (*args[1:], kwargs))
        if not training_mode:
            self._in_eval_mode.add(id(module))
        elif grad_enabled:
            self._awaits_backward = True

    def evaluating(self) -> None:
        """A model has run with no gradient, in a call that is not timed."""
        self._forwarded |= any(not source.trains for source in self._sources)

    def training(self, evidence: Evidence, inputs: object = None) -> bool:
        """A backward or an update shows what the batch is. True if it is the first to do so."""
        steps = self.steps
        if evidence > steps.evidence:
            self._work.has_loader &= steps.evidence > Evidence.BATCH
            steps.saw(evidence)
        if self.in_training and self._work.has_loader:  # all is known, and only the batch is new
            self._validation_counted = self._awaits_backward = False
            is_first = bool(self._sources)
            if is_first:
                self._work.use(self._sources)
                self._sources.clear()
            return is_first
        self.in_training = not (steps.epochs and steps.epochs.estimating)
        is_first = self.working(inputs)
        if self.batch.in_validation:
            self._end_validation()
        self._validation_counted = self._awaits_backward = False
        return is_first

    def working(self, inputs: object = None) -> bool:
        """The batch is the loop's own work. False if it has been counted as that already."""
        is_first = bool(self._sources) or not self._work.has_loader
        for source in self._sources:
            if not source.trains:
                self.registry.note_loader(source.loader())
                if self.steps.epochs is not None:
                    self.steps.epochs.training_on(source, self.run.step)
            source.trains = True
        self._work.use(self._sources, inputs)
        if self._sources or self._forwarded or len(self.batch):
            self._end_batch(as_validation=False)
        return is_first

    def stepped(self) -> None:
        self._work.stepped()
        self.steps.count()

    def updated(self, optimizer: object, model_of: Callable[[Any], object]) -> None:
        """`model_of` gives something of an optimizer that differs between two trainings."""
        self._work.stepped()
        if self.steps.begins_step(optimizer, model_of, self._work.batch_size):
            self.steps.count()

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
        is_step = as_validation and self._forwarded and self._sources and self.steps.saw(Evidence.BATCH)
        if is_step and self.steps.is_inference:
            self.working()
        else:
            self.batch.settle(as_validation)
            if is_step:
                self._work.use(self._sources)
            if as_validation:
                for source in self._sources:
                    source.trains = False
                    self._work.drop(source)
                self._work.stepped()
            self._sources.clear()
            self._forwarded = self._awaits_backward = False
            self._in_eval_mode.clear()
        if is_step:
            self.steps.count()

    def _end_validation(self) -> None:
        if self.batch.in_validation:
            self.batch.end_validation(is_call=not self._validation_counted)
            self._validation_counted = True


class _Work:
    """Counts the samples and tokens that a loop uses: of its loaders' batches, or else its model's inputs."""

    def __init__(self, count: Callable[[dict[str, int]], None]) -> None:
        self.has_loader = False
        self.batch_size: object = None
        self._count = count
        # The sizes of the batches that each pass has given, and that no step has used yet.
        self._unused: dict[LoaderPass, deque[dict[str, int]]] = {}
        # Forward passes with gradients since batches were last used.
        self.forwards = 0
        self._sizes = BatchSizes()
        # The first module that this step called, and the size of what it was given since the last backward.
        self._model: int | None = None
        self._given: dict[str, int] | None = None
        self._inputs: tuple[weakref.ref[object], ModelInputs] | None = None

    def fetched(self, source: LoaderPass, batch: object) -> None:
        if source not in self._unused:
            self._unused = dict([each for each in self._unused.items() if each[1]][-_MAX_LOADERS:])
            self._unused[source] = deque(maxlen=_LONGEST_BATCH)
        self._unused[source].append(source.sizes.of(batch))

    def drop(self, source: LoaderPass) -> None:
        self._unused.pop(source, None)

    def measure_inputs(self, module: object, inputs: tuple[object, ...]) -> None:
        if not self._unused and self._given is None and self._model in (None, id(module)):
            if self._inputs is None or self._inputs[0]() is not module:
                self._inputs = weakref.ref(module), ModelInputs(module)
            self._model, self._given = id(module), self._inputs[1].of(inputs)

    def use(self, sources: list[LoaderPass], inputs: object = None) -> None:
        """A loader may have read ahead, or been skipped through: each forward uses one batch at most."""
        if sources:
            self.has_loader, self.batch_size = True, sources[-1].batch_size
        for source, sizes in self._unused.items():
            uses = (self.forwards or bool(sources)) if source.trains or source in sources else 0
            while sizes and uses:
                self._count(sizes.popleft())
                uses -= 1
        if not self.has_loader:
            self._count(self._given or (self._sizes.of(inputs) if inputs else {}))
        self.forwards, self._given = 0, None

    def stepped(self) -> None:
        self.forwards, self._model, self._given = 0, None, None
