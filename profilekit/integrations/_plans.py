"""What an adapter learns of a run's course from its framework."""

from __future__ import annotations

from .._profiler import Profiler


def replan(profiler: Profiler, total_steps: int | None, steps_per_epoch: int | None) -> None:
    """A plan in the user's own options stands."""
    run = profiler._run
    if run is not None:
        plan = (run.settings.total_steps or total_steps, run.settings.steps_per_epoch or steps_per_epoch)
        if plan != (run.total_steps, run.steps_per_epoch):
            run.plan(*plan)


def note_set_up_done(profiler: Profiler) -> None:
    """Imports and loading are no part of the first step, nor a reason for the first report."""
    run = profiler._run
    if run is not None and run.recorder.progress.leave_out_set_up(run.elapsed):
        run.reschedule()
