"""What the callbacks share: one run of a trainer, with hooks that can come in any order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from .. import _default
from .._data.keys import KeyLike, to_key
from .._notices import describe, warn
from .._options import Settings
from .._record import hindsight
from .._record.compilers import when_compiled
from ._plans import replan

F = TypeVar("F", bound=Callable[..., None])


class Training:
    """The default run, from a trainer's first hook to its last."""

    def __init__(self, options: Mapping[str, Any], position: int, saved: object = None) -> None:
        """`position` is the step that the trainer is at, and `saved` a state from its checkpoint."""
        self.profiler = _default.start(**{"step_on": None, "start_step": position, **options})
        # The sections that we have opened, outermost first.
        self.open: list[KeyLike] = []
        if saved:
            try:
                self.profiler.load_state_dict(saved)
            except ValueError as error:
                warn(f"{error}; the totals start afresh")
        # A `start_step` of the user's own moves the count.
        self._ahead = max(0, self.step - position)
        self._idle_since = self._now()

    @property
    def step(self) -> int:
        run = self.profiler._run
        return run.recorder.progress.step if run else 0

    def state(self) -> dict[str, Any] | None:
        """For the framework's checkpoint, which must be written whatever befalls us."""
        try:
            return self.profiler.state_dict()
        except Exception as error:
            warn(f"the totals are left out of this checkpoint ({describe(error)})")
            return None

    def plan(self, total_steps: int | None, steps_per_epoch: int | None) -> None:
        replan(self.profiler, total_steps, steps_per_epoch)

    def reach(self, position: int) -> None:
        """Steps that the program has counted itself are not counted again."""
        behind = position + self._ahead - self.step
        if behind > 0:
            self.profiler.step(behind)

    def enter(self, key: KeyLike) -> None:
        if key not in self.open:
            self.open.append(key)
            self.profiler.tic(key)

    def leave(self, key: KeyLike, error: BaseException | None = None, call: bool = True) -> None:
        """Nothing happens if it is not open. Without `call` it adds only time."""
        if key in self.open:
            self.open.remove(key)
            block = self.profiler.track(key)
            if error is None and call:
                block.__exit__(None, None, None)
            else:
                block.close(error, 0.0 if call else None)

    def leave_all(self) -> None:
        """A section whose closing hook never came keeps its time, but finishes no call."""
        for key in self.open[::-1]:
            self.leave(key, call=False)

    def guess(self, key: KeyLike | None) -> None:
        """No hook will say what begins now, until it has ended: see `correct`."""
        self._idle_since = self._now()
        if key is not None:
            self.enter(key)

    def correct(self, key: KeyLike | None) -> None:
        """What began at the guess was this, or nothing worth a section. It is left open."""
        recorder = self.profiler._connected
        if recorder is None or key in self.open:
            return
        while self.open and hindsight.cancel(recorder, to_key(self.open[-1])):
            self.open.pop()
        self.leave_all()
        if key is not None:
            self.open.append(key)
            hindsight.open_earlier(recorder, to_key(key), self._idle_since)

    def _now(self) -> float:
        recorder = self.profiler._connected
        return recorder.clock() if recorder else 0.0


class Adapter:
    """The base of both callbacks. `_training` is None outside a run, and in a copy."""

    _training: Training | None = None
    _warned = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        outputs = Settings(options, for_start=True).outputs
        if outputs is not None:
            self._options["outputs"] = outputs  # checking them has used up a generator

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
            if not self._warned:
                self._warned = True
                warn(
                    f"the callback failed in {method.__name__}, so figures may be missing ({describe(error)})"
                )

    return cast(F, guarded)
