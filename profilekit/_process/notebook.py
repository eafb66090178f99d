"""Following the cells of a notebook or an IPython prompt, whose process does not end with the loop."""

from __future__ import annotations

import sys
from typing import Any

from .._errors import ignoring
from .._run import Run
from .._sensors import Sensor


def running_shell() -> Any:
    """IPython's shell, or None."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None


class Cells(Sensor):
    """Stops the clock between the cells that record, and ends the run with the cell that completes it."""

    def __init__(self, run: Run, shell: Any) -> None:
        self._run, self._events = run, shell.events
        self._callbacks = {"pre_run_cell": self._before_cell, "post_run_cell": self._after_cell}
        # When the latest cell began or ended; None in the cell that began the run.
        self._since: float | None = None
        for event, callback in self._callbacks.items():
            self._events.register(event, callback)

    def _before_cell(self, info: object = None) -> None:
        with ignoring(Exception):
            self._leave_out_if_idle()

    def _after_cell(self, result: Any = None) -> None:
        run = self._run
        with ignoring(Exception):
            if run.total_steps and run.steps_taken and run.step >= run.total_steps:
                run.finish_after(getattr(result, "error_in_exec", None), "finished")
            else:
                # Until the first step, a cell that records nothing is set-up.
                self._since = self._since if run.steps_taken else None
                self._leave_out_if_idle()

    def _leave_out_if_idle(self) -> None:
        if self._since is not None:
            self._run.leave_out_if_idle(self._since)
        self._since = self._run.registry.clock()

    def release(self) -> None:
        for event, callback in self._callbacks.items():
            with ignoring(ValueError):  # the program has removed it
                self._events.unregister(event, callback)
