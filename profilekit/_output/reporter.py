"""When a report is due, and delivering it. Times are the run's elapsed seconds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from .._data.figures import Figures
from .._errors import reraise_if_from_handler
from .._notices import warn_of_failure
from .._options import Settings
from .._render import units
from .._render.totals import ending_lines, headline
from .._snapshot import Snapshot
from .console import Console
from .distributed import DistributedJob
from .outputs import Output, Outputs

_FIRST_GAP = 2.0
_BACK_OFF = 1.5
_LONGEST_GAP = 60.0
# Ten steps of 0.1 s add up to a hair under one second.
_SLACK = 1e-9


class Reporter:
    """Delivers reports, redraws, notices and the totals: to files on each rank, and to outputs on rank 0.

    `take_snapshot` is `Run.peek`.
    """

    def __init__(self, take_snapshot: Callable[..., Snapshot]) -> None:
        self.job = DistributedJob()
        # A report's interval begins here.
        self.last_reported = Figures()
        self._take_snapshot = take_snapshot
        self._outputs = self._writers = Outputs(())
        self._has_passed_plan = False

    def configure(self, settings: Settings, writers: Iterable[Output]) -> None:
        """Take new settings. Call `restart` after it."""
        self._settings = settings
        self._outputs = Outputs([Console()] if settings.outputs is None else settings.outputs)
        self._writers = Outputs(writers)
        self._percent = PercentCallback(settings.on_progress)
        self.job.configure(settings.rank, settings.is_default, bool(self._outputs or self._writers))

    def restart(
        self, elapsed: float, step: int, total_steps: int | None, steps_per_epoch: int | None
    ) -> None:
        """Start counting towards the next report from here."""
        self._schedule = Schedule(self._settings.every_seconds, self._settings.every_steps)
        self._schedule.restart(elapsed, step)
        self.replan(step, total_steps, steps_per_epoch)
        self._redrawn = self._redrawn_at_step = -math.inf
        self._last_step = step

    def replan(self, step: int, total_steps: int | None, steps_per_epoch: int | None) -> None:
        """Follow a new plan. The next report stays due when it was."""
        self._schedule.set_steps_per_epoch(steps_per_epoch, step)
        self._percent.replan(total_steps, step)
        self._passes_plan_at = total_steps + 1 if total_steps and not self._has_passed_plan else math.inf

    def skip_steps(self, steps: int) -> None:
        """Leave steps that an earlier process did out of the next report's interval."""
        self.last_reported = replace(self.last_reported, step=self.last_reported.step + steps)

    @property
    def next_time(self) -> float:
        return self._schedule.next_time

    @property
    def next_step(self) -> float:
        return min(self._schedule.next_step, self._percent.next_step, self._passes_plan_at)

    @property
    def redraw_seconds(self) -> float | None:
        """How often an output wants to redraw, if any does."""
        return self._outputs.refresh_seconds

    def report_if_due(self, elapsed: float, step: int, stepped: bool, expects_steps: bool) -> None:
        """Deliver a report or redraw, if one is due. `stepped` says that a step has just ended."""
        schedule = self._schedule
        self.job.share_if_due(self._take_snapshot)
        if stepped:
            if step <= self._last_step:  # the first `step()` call has replaced the count of sections
                schedule.recount(step - 1)
            self._last_step = step
            self._percent.reach(step)
            if step >= self._passes_plan_at:
                self._note_passed_plan()
            is_due = schedule.due_at_step(elapsed, step)
        else:
            is_due = schedule.due_between_steps(elapsed, expects_steps)
        if is_due:
            schedule.reported(elapsed, step)
            self._report()
        elif self.redraw_seconds and not self.job.identity.rank:
            self._redraw(elapsed, stepped, self.redraw_seconds)

    def deliver_totals(self, totals: Snapshot) -> None:
        if totals.ending is not None and not totals.ending.failed:
            self._percent.reach(totals.step)
        self._deliver(totals)

    def save(self) -> None:
        if self._writers:
            self._writers.deliver(self._take_snapshot())

    def notice(self, message: str) -> None:
        """Give one line of news, from any rank."""
        rank = self.job.identity.rank
        self._outputs.notice(f"rank {rank}: {message}" if rank else message)

    def release(self) -> None:
        self._writers.release()
        self._outputs.release()

    def _note_passed_plan(self) -> None:
        planned = units.count(int(self._passes_plan_at) - 1)
        self._passes_plan_at, self._has_passed_plan = math.inf, True
        if not self.job.identity.rank:
            self.notice(f"the run has passed its plan of {planned} steps, so it has no ETA")

    def _report(self) -> None:
        if self._outputs or self._writers:
            snapshot = self._take_snapshot()
            if snapshot.ending is None:  # or another thread has just ended the run
                self.last_reported = snapshot
                self._deliver(snapshot)

    def _redraw(self, elapsed: float, stepped: bool, gap: float) -> None:
        # Prefer to redraw at a step, or a bar would always be drawn just before its step ends.
        if elapsed >= (self._redrawn_at_step + gap if stepped else self._redrawn + 2 * gap):
            self._redrawn = elapsed
            if stepped:
                self._redrawn_at_step = elapsed
            self._outputs.refresh(self._take_snapshot(may_ask_length=True))

    def _deliver(self, snapshot: Snapshot) -> None:
        self._writers.deliver(snapshot)
        ending = snapshot.ending
        if not snapshot.rank:
            self._outputs.deliver(snapshot)
        elif ending is not None and (ending.failed or not ending.final):
            parts = [
                headline(snapshot, columns=1000)[0].removeprefix("profilekit: "),
                *ending_lines(snapshot),
            ]
            self.notice(", ".join(part.strip() for part in parts))


class Schedule:
    """The time and the step of the next report. With no gap given, the gaps grow from 2 s to a minute."""

    def __init__(self, every_seconds: float | None, every_steps: int | None) -> None:
        self._backs_off = every_seconds is None and every_steps is None
        self._gap = _FIRST_GAP if self._backs_off else every_seconds or math.inf
        self._every_steps = every_steps
        self._steps_per_epoch: int | None = None
        self.next_time = self._next_counted = self._epoch_ends = math.inf
        self._epoch_began = 0.0
        self._waiting_for_step = False

    @property
    def next_step(self) -> float:
        return min(self._next_counted, self._epoch_ends)

    def restart(self, elapsed: float, step: int) -> None:
        self.next_time, self._waiting_for_step = elapsed + self._gap - _SLACK, False
        self.recount(step)

    def set_steps_per_epoch(self, steps_per_epoch: int | None, step: int) -> None:
        self._steps_per_epoch = steps_per_epoch
        self.recount(step)

    def recount(self, step: int) -> None:
        """Work out the next steps at which to report, counting from this one."""
        self._next_counted, self._epoch_ends = (
            (step // steps + 1) * steps if steps else math.inf
            for steps in (self._every_steps, self._steps_per_epoch)
        )

    def reported(self, elapsed: float, step: int) -> None:
        if self._backs_off and (self._waiting_for_step or elapsed >= self.next_time):
            self._gap = min(self._gap * _BACK_OFF, _LONGEST_GAP)
        self.restart(elapsed, step)

    def due_at_step(self, elapsed: float, step: int) -> bool:
        """Whether to report at this step. An epoch's end counts if the epoch was as long as the gap."""
        is_due = self._waiting_for_step or elapsed >= self.next_time or step >= self._next_counted
        if step >= self._epoch_ends:
            seconds, self._epoch_began = elapsed - self._epoch_began, elapsed
            has_enough_steps = (self._steps_per_epoch or 0) >= (self._every_steps or math.inf)
            is_due |= seconds + _SLACK >= self._gap or has_enough_steps
            self.recount(step)
        return is_due

    def due_between_steps(self, elapsed: float, expects_steps: bool) -> bool:
        """Whether to report in mid-step. Whole steps read better, so first wait one more gap for one."""
        if elapsed < self.next_time:
            return False
        if expects_steps and not self._waiting_for_step:
            self.next_time, self._waiting_for_step = elapsed + self._gap, True
            return False
        return True


class PercentCallback:
    """Calls `on_progress` each time the run gains a whole percent."""

    def __init__(self, callback: Callable[[int], object] | None) -> None:
        self._callback = callback
        self._total = 0
        self._told = 0

    def replan(self, total: int | None, step: int) -> None:
        """Take a new total. The percentages that this step has already passed are not announced."""
        self._total = total or 0
        self._told = max(self._told, min(99, 100 * step // total if total else 0))

    @property
    def next_step(self) -> float:
        if self._callback is None or not self._total or self._told == 100:
            return math.inf
        return -(-(self._told + 1) * self._total // 100)

    def reach(self, step: int) -> None:
        if self._callback is not None and step >= self.next_step:
            self._told = min(100, 100 * step // self._total)
            try:
                self._callback(self._told)
            except Exception as error:
                reraise_if_from_handler(error)
                self._callback = None
                warn_of_failure("on_progress failed and is dropped", error)
