"""What the callbacks share: one run of a trainer, with hooks that can come in any order."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar, cast

from .. import _default
from .._data.config import plain_config
from .._data.figures import Ending
from .._data.keys import KeyLike, to_key
from .._errors import reraise_if_from_handler
from .._notices import warn, warn_of_failure
from .._options import Settings
from .._record.compilers import when_compiled
from .._run import Run
from ._batches import BatchSizes

F = TypeVar("F", bound=Callable[..., None])

# The option that marks a callback as made by `profilekit run`. Such a callback adds nothing to checkpoints.
ATTACHED = "_attached"
# Its values: the script trains once; or it trains in a loop, and each training is only a part of the run.
ALONE, REPEATED = "alone", "repeated"


def joins_run(attached: str) -> bool:
    """Whether a callback with this value of `ATTACHED` records into the run that is under way."""
    default = _default.default_run()
    return default.run().is_active if attached == REPEATED else bool(attached) and default.is_started


class Training:
    """The default run, from a trainer's first hook to its last."""

    # The last run begun here. After running out of memory a trainer may start again, with no closing hook.
    _latest: ClassVar[Callable[[], Run | None]] = staticmethod(lambda: None)

    def __init__(
        self, options: Mapping[str, Any], position: int, saved: object = None, attached: str = ""
    ) -> None:
        """`position` is the step that the trainer is at, and `saved` a state from its checkpoint.

        An attached callback joins a run that the script has started, and leaves it going.
        """
        if (abandoned := Training._latest()) is not None:
            abandoned.give_totals(Ending("abandoned", failed=True))
        default = _default.default_run()
        self._is_joined = joins_run(attached)
        self._is_repeated = self._is_joined and attached == REPEATED
        if self._is_joined:
            self.profiler, self._run = default.profiler(), default.run()
            self._run.registry.set_step_key(None)
            self._run.start_at(position)
        else:
            self.profiler = _default.start(**{"step_on": None, "start_step": position, **options})
            self._run = default.run()
            Training._latest = weakref.ref(self._run)
        self._run.has_trainer = True
        # The sections that we have opened, outermost first; and the seconds so far of each suspended call.
        self.open: list[KeyLike] = []
        self._earlier: dict[KeyLike, float] = {}
        self._batch_sizes = BatchSizes()
        if saved:
            try:
                self.profiler.load_state_dict(saved)
            except ValueError as error:
                warn(f"{error}; the totals start afresh")
        # How far our count is ahead of the trainer's: by the user's `start_step`, or an earlier training.
        self._ahead = max(0, self.step - position)
        if self._is_joined and self._ahead:
            self._run.mark_training(self.step)
        self._guessed_at = self._run.registry.clock()

    @property
    def step(self) -> int:
        return self._run.step

    def state(self) -> dict[str, Any] | None:
        """The run's state for the framework's checkpoint. None on a failure, which must not stop the save."""
        try:
            return self.profiler.state_dict()
        except Exception as error:
            reraise_if_from_handler(error)
            warn_of_failure("the totals are left out of this checkpoint", error)
            return None

    def plan(self, total_steps: int | None, steps_per_epoch: int | None, is_estimate: bool = False) -> None:
        if self._is_repeated:
            return
        if self._is_joined and self._ahead:
            total_steps, steps_per_epoch = total_steps and total_steps + self._ahead, None
        self._run.plan(total_steps, steps_per_epoch, is_estimate=is_estimate)

    def stop_within(self, seconds: float) -> None:
        self._run.stop_within(seconds)

    def note_loader(self, loader: object) -> None:
        self._run.registry.note_loader(loader)
        self._batch_sizes = BatchSizes(getattr(loader, "__dict__", {}).get("batch_size"))

    def keep_hyperparameters(self, hyperparameters: Mapping[str, Any]) -> None:
        self._run.keep_hyperparameters(plain_config(hyperparameters))

    def count_batch(self, batch: object) -> None:
        """Count its samples and tokens, which stand unless the program counts its own."""
        self._run.registry.units.infer(self._batch_sizes.of(batch))

    def finish(self, error: BaseException | None = None) -> None:
        if self._is_joined:
            self.leave_all()
            self._run.has_trainer = False
            self._run.stop_within(math.inf)
        else:
            self._run.finish_after(error, "finished" if error is None else "exit")

    def finish_by_signal(self, name: str) -> None:
        """Give the totals for a signal that the framework has handled itself."""
        self._run.give_totals(Ending(name, failed=True))

    def reach(self, position: int) -> None:
        """Count steps up to the trainer's position, less any that the program has counted itself."""
        behind = position + self._ahead - self.step
        if behind > 0:
            self.profiler.step(behind)

    def enter(self, key: KeyLike) -> None:
        """Open this section, unless it is open."""
        if key not in self.open:
            self.open.append(key)
            self.profiler.tic(key)

    def leave(self, key: KeyLike, error: BaseException | None = None) -> None:
        """Finish a call of this section, if it is open."""
        if key in self.open:
            self.open.remove(key)
            if key in self._earlier:
                self.profiler.track(key).close(error, self._earlier.pop(key))
            else:
                self.profiler.track(key).__exit__(None if error is None else type(error), error, None)

    def suspend(self, key: KeyLike, goes_on: bool = False) -> None:
        """Close this section, if it is open, and keep its time without counting a call.

        If it `goes_on`, that time is part of its next call.
        """
        if key in self.open:
            self.open.remove(key)
            seconds = self.profiler.track(key).suspend()
            if goes_on:
                self._earlier[key] = self._earlier.get(key, 0.0) + seconds

    def leave_all(self) -> None:
        """Suspend each section whose closing hook never came. It keeps its time, but counts no call."""
        for key in self.open[::-1]:
            self.suspend(key)

    def guess(self, key: KeyLike | None) -> None:
        """Open the section that probably begins now, where only its end has a hook. `correct` settles it."""
        self._guessed_at = self._run.registry.clock()
        if key is not None:
            self.enter(key)

    def correct(self, key: KeyLike | None) -> None:
        """Replace the last guess with this section, or with none. It stays open, as from the guess."""
        registry = self._run.registry
        if not self._run.is_active or key in self.open:
            return
        while self.open and registry.cancel(to_key(self.open[-1])):
            self.open.pop()
        self.leave_all()
        if key is not None:
            self.open.append(key)
            registry.open_earlier(to_key(key), self._guessed_at)


class Patches:
    """Methods that have been replaced on a framework's objects, by name."""

    def __init__(self) -> None:
        self._patches: dict[str, tuple[object, object, object]] = {}

    def __bool__(self) -> bool:
        return bool(self._patches)

    def add(self, owner: object, name: str, replacement: object) -> None:
        self._patches[name] = owner, replacement, vars(owner).get(name)
        vars(owner)[name] = replacement  # not `setattr`, because Keras tracks what is assigned

    def remove(self, name: str) -> None:
        """Put back what was there, unless the program has replaced ours since."""
        if name not in self._patches:
            return
        owner, replacement, replaced = self._patches.pop(name)
        if vars(owner).get(name) is replacement:
            if replaced is None:
                del vars(owner)[name]
            else:
                vars(owner)[name] = replaced

    def remove_all(self) -> None:
        for name in list(self._patches):
            self.remove(name)


class Adapter:
    """The base of the callbacks. `_training` is None outside a run, and in a copy."""

    _training: Training | None = None
    _warned = False
    _attached = ""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        self._attached = self._options.pop(ATTACHED, "")
        outputs = Settings(self._options, is_default=True).outputs
        if outputs is not None:
            self._options["outputs"] = outputs  # checking them has used up a generator

    def _start(self, position: int, saved: object = None) -> Training:
        self._training = Training(self._options, position, saved, self._attached)
        return self._training

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_training": None}


def hook(method: F) -> F:
    """Keeps a callback's method from raising into its framework, and out of compiled graphs."""

    @when_compiled()
    @functools.wraps(method)
    def guarded(self: Adapter, /, *args: Any, **kwargs: Any) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            reraise_if_from_handler(error)
            if not self._warned:
                self._warned = True
                warn_of_failure(f"the callback failed in {method.__name__}, so figures may be missing", error)

    return cast(F, guarded)
