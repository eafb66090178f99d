"""Taking a plan from the script's own tqdm bar."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

from ..._errors import ignoring
from ..._sensors.frames import is_outside_loops
from .steps import Epochs, Steps

# Where a tqdm object keeps its `Bar`.
_BAR = "_profilekit_bar"
# A plan that is off by less than this share of the steps left stays as it is.
_CLOSE_ENOUGH = 0.01


class Bar:
    """A bar that may span the whole training. Its steps per item say where that will end."""

    def __init__(self, steps: Steps, total: float, done: float) -> None:
        self._steps, self._run, self.total, self.done = steps, steps.run, total, done
        self._start, self._step = (done, steps.run.step), steps.run.step
        # The items and steps at the end of the first item that had a step.
        self._first: tuple[float, int] | None = None
        self._plan: tuple[int, int | None] | None = None
        self._counts = steps.counts
        self.is_iterated = self._has_advanced = False
        # If its items are epochs, the loader's length gives a plan during the first.
        self._epochs = steps.epochs = Epochs(math.ceil(total - done), self._plan_from_loader)

    def _plan_from_loader(self, end: int, per_epoch: int) -> None:
        if self._run.step > self._start[1]:  # until its second step, an item may be a step
            self._give((end, per_epoch), holds_until=self._start[1] + per_epoch, is_estimate=True)

    def advance(self, items: float) -> None:
        self.done += items
        step, is_first = self._run.step, not self._has_advanced
        if is_first:
            self._stop_watching_loader()
        if self._counts != self._steps.counts:  # what came before was only set-up
            self._counts, self._step = self._steps.counts, step - self._run.steps_taken
            self._first, self._plan, self._start = None, None, (self._start[0], self._step)
        if step == self._step or self._run.has_trainer or not items:
            return
        self._step = step
        if self.done > self.total:
            self.close()
        elif self._first is None:
            self._first = (self.done, step)
            if is_first:
                self._replan(self._start)
        elif self.done > self._first[0]:
            self._replan(self._first)

    def _replan(self, since: tuple[float, int]) -> None:
        step, (planned, per_epoch) = self._step, self._plan or (0, None)
        pace = (step - since[1]) / (self.done - since[0])
        end = step + math.floor(pace * (self.total - self.done) + 1e-6)
        is_close = abs(end - planned) <= _CLOSE_ENOUGH * (end - step)
        end = planned if is_close else end
        self._give(
            (end, per_epoch if pace == per_epoch else None), end, is_estimate=bool(planned) and not is_close
        )

    def close(self) -> None:
        """Any further step is outside the bar."""
        self._stop_watching_loader()
        if self._plan and self._plan[0] == self._run.total_steps:
            self._give(self._plan, holds_until=min(self._run.step, self._plan[0]))

    def _give(self, plan: tuple[int, int | None], holds_until: int, is_estimate: bool = False) -> None:
        self._plan = plan
        self._run.plan(*plan, holds_until=holds_until, is_estimate=is_estimate)

    def _stop_watching_loader(self) -> None:
        self._has_advanced = True
        if self._steps.epochs is self._epochs:
            self._steps.epochs = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def patch_tqdm(current_steps: Callable[[], Steps | None], module: Any) -> None:
    """A bar that is made in a loop says nothing of the whole. A disabled one counts, as on a quiet rank."""
    tqdm = module.tqdm
    initialise, iterate, update, close, reset = (
        tqdm.__init__,
        tqdm.__iter__,
        tqdm.update,
        tqdm.close,
        tqdm.reset,
    )

    def begin(self: Any, done: float) -> None:
        with ignoring(Exception):
            steps = current_steps()
            is_wanted = steps and not (steps.planned_epochs or steps.run.has_trainer)
            if steps and is_wanted and 0 <= done < self.total < math.inf and is_outside_loops():
                vars(self)[_BAR] = Bar(steps, self.total, done)

    def make(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        begin(self, getattr(self, "n", 0))

    def start_again(self: Any, *args: Any, **kwargs: Any) -> None:
        reset(self, *args, **kwargs)
        if bar := vars(self).pop(_BAR, None):
            bar.close()
        begin(self, 0)

    def follow(self: Any) -> Iterator[Any]:
        bar: Bar | None = vars(self).get(_BAR)
        # A second pass over one bar shows that it is not the whole.
        if bar is None or bar.is_iterated or not is_outside_loops():
            vars(self).pop(_BAR, None)
            return iterate(self)  # type: ignore[no-any-return]
        bar.is_iterated = True
        return _followed(iterate(self), bar)

    def advance(self: Any, n: Any = 1) -> Any:
        if (bar := vars(self).get(_BAR)) and not bar.is_iterated and isinstance(n, numbers.Real):
            bar.total = self.total or 0  # a script may set it later
            bar.advance(float(n))
        return update(self, n)

    def end(self: Any) -> Any:
        if (bar := vars(self).get(_BAR)) and not bar.is_iterated:
            bar.close()
        return close(self)

    wrappers: dict[str, Any] = {
        "__init__": make,
        "__iter__": follow,
        "update": advance,
        "close": end,
        "reset": start_again,
    }
    for name, wrapper in wrappers.items():
        setattr(tqdm, name, functools.wraps(getattr(tqdm, name))(wrapper))


def _followed(items: Iterator[Any], bar: Bar) -> Iterator[Any]:
    """An item is done once the next has been fetched, as that is when an inference step is counted."""
    started = 0
    try:
        for item in items:
            if started:
                bar.advance(1)
            started = 1
            yield item
        bar.advance(started)
    finally:
        bar.close()
