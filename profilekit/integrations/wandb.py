"""An output that logs each report's figures to a Weights & Biases run."""

from __future__ import annotations

import os
import pickle
import signal
import threading
from typing import Any

from .._data.figures import Ending
from .._errors import ignoring, reraise_if_from_handler
from .._imports import require
from .._process.family import is_shutting_down
from .._render.scalars import CURVES, TOTALS, tracker_scalars
from .._snapshot import Snapshot

__all__ = ["WandB"]

# A submodule first: where the package is missing, W&B's own folder `./wandb` is imported in its place.
_UsageError = require("wandb", "wandb.errors").UsageError
_wandb = require("wandb", "wandb")

_STEP = f"{CURVES}/step"
_SECONDS_ON_SIGNAL = 2.0

# W&B refuses to unpickle a run in the process that began it, so copies made there look it up.
_pickled_runs: dict[str, Any] = {}


class WandB:
    """Logs `Snapshot.scalars()` under `profilekit/`, and the totals to the summary as `profilekit_totals/`.

    It uses the given run, or else `wandb.run` as it is at each report. With neither, it logs nothing.
    A report joins the row that the program logs next, so W&B's own step does not move.
    """

    def __init__(self, run: Any = None) -> None:
        if run is not None and not hasattr(run, "define_metric"):
            raise TypeError(f"WandB takes the run that wandb.init() returns, not {run!r:.80}")
        self._run = run
        self._defined_in: tuple[str, int] | None = None
        self._defined: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._run is None:
            return WandB, ()
        _pickled_runs[self._run.id] = self._run
        return _unpickle, (self._run.id, pickle.dumps(self._run))

    def __call__(self, snapshot: Snapshot) -> None:
        run = _wandb.run if self._run is None else self._run
        # A copy of a disabled run has no state at all.
        if run is None or not vars(run):
            return
        try:
            # Asking for the id also connects a run that was unpickled, which has no summary until then.
            if (identity := (run.id, id(run))) != self._defined_in:
                self._defined_in, self._defined = identity, set()
            if snapshot.ending is None:
                self._log(run, {**tracker_scalars(snapshot), _STEP: snapshot.step})
            # At each report too, because a run that has finished takes nothing more.
            run.summary.update({**tracker_scalars(snapshot, totals=True), f"{TOTALS}/step": snapshot.step})
        except Exception as error:
            reraise_if_from_handler(error)
            if not _means_finished(error):
                raise
        else:
            if number := _fatal_signal(snapshot.ending):
                _save_before_death(run, number)

    def _log(self, run: Any, row: dict[str, float]) -> None:
        if not self._defined:
            run.define_metric(_STEP, hidden=True, summary="none")
            self._defined.add(_STEP)
        # One by one: a pattern would compete with the "*" that Lightning and transformers define.
        for name in row.keys() - self._defined:
            run.define_metric(name, step_metric=_STEP, summary="none")
            self._defined.add(name)
        # A commit would advance W&B's step, and it discards the program's rows for any lower one.
        run.log(row, commit=False)


def _unpickle(run_id: str, run: bytes) -> WandB:
    return WandB(_pickled_runs[run_id] if run_id in _pickled_runs else pickle.loads(run))


def _means_finished(error: Exception) -> bool:
    """Whether the error only says that W&B has ended: by `finish()`, `teardown()`, or its exit hook."""
    return (
        isinstance(error, _UsageError) or type(error).__name__ == "AlreadyJoinedError" or is_shutting_down()
    )


def _fatal_signal(ending: Ending | None) -> int | None:
    """The signal that is about to kill the process. One that a trainer handles comes on the main thread."""
    if ending is None or not ending.final or threading.get_ident() == threading.main_thread().ident:
        return None
    number = signal.Signals.__members__.get(ending.reason)
    return number if number and signal.getsignal(number) == signal.SIG_DFL else None


def _save_before_death(run: Any, number: int) -> None:
    """Tell W&B of the exit, or it drops all that it has buffered.

    `run.finish()` would wait without limit, print, and make the program's next `log` raise.
    """
    with ignoring(Exception):
        if run._init_pid == os.getpid():  # noqa: SLF001  (a child must not end its parent's run)
            run._interface.deliver_exit(128 + number).wait_or(timeout=_SECONDS_ON_SIGNAL)  # noqa: SLF001
