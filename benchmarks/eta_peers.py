"""Other tools' ETA formulas: each takes a pace from the rows so far, and multiplies by the steps left."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from eta_runs import Run


def _mean_since(run: Run, first_rows: np.ndarray) -> np.ndarray:
    """The mean pace from each first row up to each scored row."""
    steps, times = np.append(0, run.steps), np.append(0, run.times)
    last = run.scored_rows + 1
    first = np.clip(first_rows, 0, last - 1)
    return (times[last] - times[first]) / (steps[last] - steps[first])


def _rows_within(run: Run, steps: float) -> np.ndarray:
    return np.searchsorted(run.steps, run.steps[run.scored_rows] - steps, side="right")


def _last_epochs(run: Run) -> np.ndarray:
    return _mean_since(run, _rows_within(run, 8 * (run.steps_per_epoch or np.inf)))


def _median(run: Run) -> np.ndarray:
    paces = np.diff(run.times, prepend=0) / np.diff(run.steps, prepend=0)
    windows = zip(_rows_within(run, 1000), run.scored_rows, strict=True)
    return np.array([np.median(paces[first : last + 1]) for first, last in windows])


def _moving_average(run: Run) -> np.ndarray:
    def smooth(totals: np.ndarray) -> np.ndarray:
        return np.convolve(np.diff(totals, prepend=0), 0.7 ** np.arange(100))[run.scored_rows]

    return smooth(run.times) / smooth(run.steps)


TQDM_MEAN, TQDM_DEFAULT = "mean since the start (tqdm, smoothing=0)", "moving average (tqdm's default)"
_PACES: dict[str, Callable[[Run], np.ndarray]] = {
    TQDM_MEAN: lambda run: _mean_since(run, np.array(0)),
    "the same without the first row": lambda run: _mean_since(run, np.array(1)),
    "mean of the last 8 epochs (torchpack)": _last_epochs,
    "mean of the last 20 rows (virtex)": lambda run: _mean_since(run, run.scored_rows - 19),
    "median of the last 1,000 steps (detectron2)": _median,
    TQDM_DEFAULT: _moving_average,
}


def peer_etas(run: Run) -> dict[str, np.ndarray]:
    steps_left = run.steps[-1] - run.steps[run.scored_rows]
    return {name: pace(run) * steps_left for name, pace in _PACES.items()}
