"""Turning a number of epochs into a plan in steps, by watching the loader that feeds training."""

from __future__ import annotations

import math
import weakref

from ..._default import current
from .._plans import replan
from .passes import Pass


class Epochs:
    """The plan is first estimated from the loader's length, and made exact as each epoch ends."""

    def __init__(self, epochs: int) -> None:
        self.estimating = True
        self._estimated = False
        self._left = epochs
        # The pass that is this epoch, and the step at which it began.
        self._pass: Pass | None = None
        self._began_at = 0
        self._batches_in_step: weakref.WeakKeyDictionary[Pass, int] = weakref.WeakKeyDictionary()

    def fetched(self, source: Pass) -> None:
        if self.estimating:
            self._batches_in_step[source] = self._batches_in_step.get(source, 0) + 1

    def training_on(self, source: Pass, step: int) -> None:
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
            replan(current(), self._began_at + self._left * per_epoch, per_epoch)
