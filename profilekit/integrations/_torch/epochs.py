"""Turning a number of epochs into a plan in steps, by watching the loader that feeds training."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..._default import current
from ..._record.proxies import _length
from .._plans import replan


class Epochs:
    """The plan is first estimated from the loader's length, and made exact as each epoch ends."""

    def __init__(self, epochs: int) -> None:
        self._left = epochs
        self._loader: Callable[[], Any] = lambda: None
        # Batches since the last step by loader, in the order of each one's first.
        self._batches: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._estimates = 0
        self._began_at = 0

    def starting_pass(self, loader: object) -> None:
        if self._estimating:
            self._batches.clear()
        # A script may make its training loader anew for each epoch.
        training = self._loader()
        steps = _step() - self._began_at
        if steps > 0 and (training is None or training is loader):
            self._left, self._began_at, self._estimates = self._left - 1, _step(), 2
            self._plan(steps)

    def fetched(self, loader: object) -> None:
        if self._estimating and loader is not None:
            self._batches[loader] = self._batches.get(loader, 0) + 1

    def stepping(self) -> None:
        if not self._estimating or not self._batches:
            return
        lengths = [
            -(-length // batches) for one, batches in self._batches.items() if (length := _length(one))
        ]
        if self._loader() is None:
            self._loader = weakref.ref(next(iter(self._batches)))
        self._batches.clear()
        self._estimates += 1
        if lengths:
            self._plan(min(lengths))

    @property
    def _estimating(self) -> bool:
        # The first step may have fetched ahead, so the second one's count replaces it.
        return self._estimates < 2

    def _plan(self, per_epoch: int) -> None:
        if self._left > 0:
            replan(current(), self._began_at + self._left * per_epoch, per_epoch)


def _step() -> int:
    run = current()._run
    return run.recorder.progress.step if run else 0
