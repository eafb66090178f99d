"""The mean pace since the first step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Pause(NamedTuple):
    key: str
    seconds: float
    recurs: bool
    open: bool = False


@dataclass(frozen=True)
class Forecast:
    seconds: float
    low: float
    high: float
    closing: float
    _step: float
    _pace: float

    def step_at(self, seconds_from_now: float) -> int:
        return int(
            self._step + (max(0.0, min(seconds_from_now, self.seconds)) / self._pace if self._pace else 0)
        )


class Estimator:
    def __init__(self, step: int = 0, elapsed: float = 0.0) -> None:
        self._marks = [(float(step), elapsed)]

    def advance(
        self, steps: NDArray[np.float64], times: NDArray[np.float64], pauses: Sequence[Pause] = ()
    ) -> None:
        if len(self._marks) == 1:
            self._marks.append((float(steps[0]), float(times[0])))
        self._marks[2:] = [(float(steps[-1]), float(times[-1]))]

    def forget(self, key: str) -> None:
        pass

    def expect(self, key: str, every_steps: int | None, seconds: float | None) -> None:
        pass

    def forecast(self, now: float, total: int, current: Sequence[Pause] = ()) -> Forecast | None:
        if len(self._marks) == 1:
            return None
        last = self._marks[-1]
        first = self._marks[last[0] > self._marks[1][0]]
        pace = (last[1] - first[1]) / (last[0] - first[0])
        seconds = max(0.0, total - last[0]) * pace
        return Forecast(seconds, 0.9 * seconds, 1.1 * seconds, 0.0, last[0], pace)

    def to_dict(self) -> dict[str, Any]:
        return {"marks": [list(mark) for mark in self._marks]}

    @classmethod
    def from_dict(cls, data: Any, elapsed: float) -> Estimator:
        estimator = cls()
        estimator._marks = [(step, time) for step, time in data["marks"]]
        return estimator
