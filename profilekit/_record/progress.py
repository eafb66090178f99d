"""Counting steps, and handing their times to the estimator in batches."""

from __future__ import annotations

import math

import numpy as np

from .._data.keys import Key
from .._eta import Estimator, Forecast, Pause
from .folding import LOCK, as_array
from .nodes import Node
from .pauses import Pauses

# The estimator has a higher cost per batch than folding has, and a lower one per item.
MARKS_PER_BATCH = 4096


class Progress:
    def __init__(self, origin: float) -> None:
        # The clock's reading when elapsed time was zero.
        self.origin = origin
        self.pauses = Pauses()
        self.by_hand = False
        # The clock at each step that the estimator has not seen; by hand, also the step reached.
        self.marks: list[float] = []
        self.positions: list[float] = []
        # The step before the first of `marks`; by hand, the latest step.
        self.base = 0
        # A step calls the recorder once `marks` is this long, or once it reaches `due_step`.
        self.limit = 0
        self.due_step: float = 0
        self._eager = False
        self._flushed = 0
        self._last_flushed_at = -math.inf
        self._expected: dict[str, tuple[int | None, float | None]] = {}
        self.begin(0, 0.0)

    @property
    def step(self) -> int:
        return self.base if self.by_hand else self.base + len(self.marks)

    @property
    def count(self) -> int:
        """How many times this process has stepped, whatever the size of each."""
        return self._flushed + len(self.marks)

    @property
    def last_step_at(self) -> float:
        return (self.marks[-1:] or [self._last_flushed_at])[0]

    def begin(self, step: int, elapsed: float, estimator: Estimator | None = None) -> None:
        """Count from this step, forgetting the pace so far unless an estimator is given."""
        with LOCK:
            self.marks.clear()
            self.positions.clear()
            self.base, self.beginning = step, (step, elapsed)
            self.estimator = estimator or Estimator(step, elapsed)
            for name, declared in self._expected.items():
                self.estimator.expect(name, *declared)
            self.attend_next()

    def leave_out_set_up(self, elapsed: float) -> bool:
        """What came before now is no part of the first step. False if there has been one already."""
        unstarted = not self.count and not self.step
        if unstarted:
            self.begin(0, elapsed)
        return unstarted

    def shift(self, seconds: float) -> None:
        """Move to a clock that reads this much more. Flush first."""
        self.origin += seconds
        self._last_flushed_at += seconds

    def expect(self, key: Key, every_steps: int | None, seconds: float | None) -> None:
        with LOCK:
            self.pauses.recurring.add(key)
            self._expected[key.token] = (every_steps, seconds)
            self.estimator.expect(key.token, every_steps, seconds)

    def attend_at(self, step: float) -> None:
        self.due_step, self._eager = step, False
        self._set_limit()

    def attend_next(self) -> None:
        self._eager, self.limit = True, 0

    def _set_limit(self) -> None:
        limit = MARKS_PER_BATCH if self.by_hand else int(min(MARKS_PER_BATCH, self.due_step - self.base))
        self.limit = 0 if self._eager or self.pauses.seen else limit

    def flush(self, top: Node) -> None:
        """`top` is the innermost open foreground node."""
        with LOCK:
            times = self.marks[:]
            taken = len(times)
            if taken:
                if self.by_hand:
                    steps = as_array(self.positions[:taken])
                    del self.positions[:taken]
                else:
                    steps = np.arange(self.base + 1.0, self.base + taken + 1.0)
                    self.base += taken
                del self.marks[:taken]
                self._flushed += taken
                self._last_flushed_at = times[-1]
                # Two threads may append in another order than they read the clock.
                elapsed = np.maximum.accumulate(as_array(times)) - self.origin
                due = self.pauses.seen and self.pauses.gap < self._flushed
                self.estimator.advance(steps, elapsed, self.pauses.collect(top, elapsed[-1]) if due else ())
            while self.pauses.released:
                self.estimator.forget(self.pauses.released.pop())
            self._set_limit()

    def current_pauses(self, top: Node, now: float) -> list[Pause]:
        """Brings the estimator up to the last step, and gives the pauses since."""
        with LOCK:
            self.flush(top)
            return self.pauses.current(top, now, self.last_step_at)

    def forecast(self, top: Node, now: float, total: int) -> Forecast | None:
        with LOCK:
            return self.estimator.forecast(now - self.origin, total, self.current_pauses(top, now))
