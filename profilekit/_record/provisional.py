"""Sections whose place is known only after they ended, for adapters that watch a loop from outside.

A forward pass may turn out to be training or validation. It is recorded at once under the adapter's
best guess, so that reports, stalls and signals see it. Only counting its call waits: a total can be
moved to another path later, but a minimum or a percentile cannot.
"""

from __future__ import annotations

from .._data.keys import EVAL, Key, Path
from .._threads import LOCK
from .block import Block
from .registry import Registry
from .timers import Timer


class ProvisionalCall:
    """One stay in a section, whose call has not been counted yet."""

    __slots__ = (
        "_batch",
        "_block",
        "evaluation",
        "gap",
        "is_call",
        "pass_start_up",
        "seconds",
        "start",
        "timer",
    )

    def __init__(
        self, batch: ProvisionalBatch, block: Block, timer: Timer, evaluation: Timer | None, gap: float
    ) -> None:
        self._batch, self._block = batch, block
        self.timer = timer
        # The Eval timer that it was opened in, if the guess was validation.
        self.evaluation = evaluation
        # The untracked time just before it, which is Eval's if this is part of a validation.
        self.gap = gap
        self.start, self.seconds = timer.start, 0.0
        self.is_call = False
        # For the first item of a pass over a loader: the seconds that starting the pass took.
        self.pass_start_up: float | None = None

    # It is closed in the same ways as a `Block`.

    def __exit__(self, kind: object, error: BaseException | None, traceback: None) -> None:
        self.close(error)

    def close(self, error: BaseException | None = None, earlier: float = 0.0) -> float:
        """A call that failed is counted at once, where it stands."""
        self.is_call = True
        return self._end(self._block.suspend() if error is None else self._block.close(error), error)

    def suspend(self) -> float:
        return self._end(self._block.suspend(), None)

    end_pass = suspend

    def _end(self, seconds: float, error: BaseException | None) -> float:
        self.seconds = seconds
        self._batch.closed(self, error)
        return seconds


class ProvisionalBatch:
    """The foreground's sections in a batch that may yet prove to be training or validation."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._calls: list[ProvisionalCall] = []
        # The validation under way: its seconds so far, in each Eval timer that it has used.
        self._validation: dict[Timer, float] = {}
        self._origin = registry.progress.origin

    def __len__(self) -> int:
        return len(self._calls)

    @property
    def in_validation(self) -> bool:
        return bool(self._validation)

    def can_hold(self, top: Timer, key: Key) -> bool:
        """False if the section is in the background, or the program's own sections say what it is."""
        step_key = self._registry.step_key
        if top is not self._registry.foreground_top or key == step_key:
            return False
        return not top.path or not (EVAL in top.path or step_key in top.path)

    def open(self, block: Block) -> ProvisionalCall:
        """Open a section, under Eval if a validation is under way."""
        registry = self._registry
        self._forget_if_resumed()
        if self._validation:
            registry.open_earlier(EVAL, self._origin)
            evaluation = registry.foreground_top
            block.__enter__()
            timer = registry.foreground_top
            return ProvisionalCall(self, block, timer, evaluation, timer.start - evaluation.start)
        since = registry.untracked_since() if self._calls else None
        block.__enter__()
        timer = registry.foreground_top
        return ProvisionalCall(self, block, timer, None, 0.0 if since is None else timer.start - since)

    def closed(self, call: ProvisionalCall, error: BaseException | None) -> None:
        if call.evaluation is not None:
            call.gap = (self._registry.suspend(EVAL, error) or 0.0) - call.seconds
        if error is None:
            self._calls.append(call)

    def close_interrupted(self, block: Block, error: BaseException) -> None:
        """Close what Ctrl-C has left open of a call: its section, and the Eval that we put around it."""
        block.close_interrupted(error)
        if self._validation and self._registry.foreground_top in self._validation:
            self._registry.suspend(EVAL)

    def settle(self, as_validation: bool) -> None:
        """Count the calls, and move the time that the guess put in the wrong place."""
        self._forget_if_resumed()
        calls, self._calls = self._calls, []
        for call in calls:
            timer = call.timer if as_validation == (call.evaluation is not None) else self._move(call)
            if as_validation:
                so_far = self._validation.get(timer.parent, 0.0)
                self._validation[timer.parent] = so_far + call.gap + call.seconds
                self._note_validation(call, timer.parent.parent.path)
            if call.is_call:
                seconds = call.seconds + (call.pass_start_up or 0.0)
                timer.accumulator.add_call(seconds)
                if call.pass_start_up is not None:
                    timer.accumulator.add_pass(seconds)

    def end_validation(self, is_call: bool) -> None:
        """A validation is one call of Eval, however many batches it had."""
        self._forget_if_resumed()
        validation, self._validation = self._validation, {}
        if is_call:
            for timer, seconds in validation.items():
                timer.accumulator.add_call(seconds)

    def _note_validation(self, call: ProvisionalCall, around: Path) -> None:
        start = call.start - self._origin
        self._registry.found_to_be_validation.append((start - call.gap, start + call.seconds, around))
        self._registry.eval_is_inferred = True

    def _move(self, call: ProvisionalCall) -> Timer:
        """Move its time into Eval, or out of it. Returns the timer that now has it."""
        registry, old = self._registry, call.timer
        assert registry.stacks.foreground is not None
        stack = registry.stacks.foreground.stack
        with LOCK:
            old.accumulator.take_back(call.seconds)
            if call.evaluation is not None:
                call.evaluation.accumulator.take_back(call.gap + call.seconds)
                parent = call.evaluation.parent
            else:
                parent = registry.child(stack, old.parent, EVAL)
                parent.accumulator.add("total", call.gap + call.seconds)
                # The ETA watches for a section's end. If this one is open, that is still to come.
                if parent.watched and parent not in stack.top.ancestry():
                    registry.progress.note_pause(parent, registry.clock())
            new = registry.child(stack, parent, old.key)
            new.accumulator.add("total", call.seconds)
        return new

    def _forget_if_resumed(self) -> None:
        """A loaded state has replaced the figures that these calls were part of."""
        if self._registry.progress.origin != self._origin:
            self._origin, self._calls, self._validation = self._registry.progress.origin, [], {}
