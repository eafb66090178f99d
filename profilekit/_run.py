"""One run: a recorder, and the reports that fall due as it goes."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from ._analysis.intervals import between
from ._data.figures import Ending, Figures
from ._data.maps import FrozenMap
from ._job.member import Member
from ._options import Settings
from ._output.console import Console
from ._output.outputs import Outputs
from ._output.schedule import Percent, Schedule
from ._reading import read
from ._record.hardware import Hardware, peak_memory
from ._record.history import History
from ._record.recorder import Recorder
from ._render.totals import headline
from ._saved.writers import savers
from ._snapshot import Snapshot

# The run looks up from the loop at a beat, which slows as it ages. Between kernels, with cold caches,
# that costs some 100 microseconds.
_FASTEST_BEAT, _SLOWEST_BEAT = 0.1, 1.0
_CHORE_SECONDS = 0.5
# How long the totals wait for a report that another thread is delivering.
_PATIENCE = 1.0


class Run:
    def __init__(self, settings: Settings) -> None:
        self.recorder = Recorder(settings.clock, self._attend)
        self.final: Snapshot | None = None
        self.history = History()
        self.start_step = 0
        self.total_steps: int | None = None
        self.steps_per_epoch: int | None = None
        self._hardware = Hardware(self.recorder)
        self._member = Member()
        self.outputs = self._savers = Outputs(())
        self._started_at = time.time()
        # What child processes have recorded, and a call for the first step: both set from above.
        self.children: Callable[[], Iterable[Figures]] = tuple
        self.reset_children: Callable[[], object] = tuple
        self.chores: list[Callable[[], object]] = [self._keep_in_touch]
        self.on_step: Callable[[], object] | None = None
        self._pid = os.getpid()
        self._delivery = threading.RLock()
        self._delivering = False
        self._reported = Figures()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Take new settings, keeping what has been recorded."""
        recorder, progress = self.recorder, self.recorder.progress
        self.release()
        self.settings = settings
        self.total_steps = settings.total_steps or self.total_steps
        self.steps_per_epoch = settings.steps_per_epoch or self.steps_per_epoch
        self.outputs = Outputs([Console()] if settings.outputs is None else settings.outputs)
        recorder.set_clock(settings.clock)
        self._savers = Outputs(savers(settings, recorder))
        self._hardware.configure(settings.device, settings.sync)
        self._member.configure(settings.rank, settings.for_start, shows=bool(self.outputs or self._savers))
        if not progress.by_hand and settings.step_key != recorder.step_key:
            recorder.set_step_key(settings.step_key)
            recorder.watch_pauses()
        allowed = settings.seconds_allowed
        self._limit = None if allowed is None else recorder.clock() + allowed
        if settings.start_step and not self.start_step and not progress.beginning[0]:
            self.start_step = settings.start_step
            progress.begin(progress.step + self.start_step, self.elapsed)
            self._reported = replace(self._reported, step=self._reported.step + self.start_step)
            self.history = History()
        else:
            progress.leave_out_set_up(self.elapsed)
        self._percent = Percent(settings.on_progress)
        self.reschedule()

    def release(self) -> None:
        self._savers.release()
        self.outputs.release()

    def plan(self, total_steps: int | None, steps_per_epoch: int | None) -> None:
        """For adapters, which may learn the length of a run only after it has begun."""
        self.total_steps, self.steps_per_epoch = total_steps, steps_per_epoch
        self.reschedule()

    def reschedule(self, reported: Figures | None = None) -> None:
        """Start counting towards the next report from here."""
        settings, step = self.settings, self.recorder.progress.step
        self._reported = reported or self._reported
        self._schedule = Schedule(settings.every_seconds, settings.every_steps, self.steps_per_epoch)
        self._schedule.restart(self.elapsed, step)
        self._percent.replan(self.total_steps, step)
        self._next_beat = self._next_chores = 0.0
        self._refreshed = self._refreshed_at_step = -math.inf
        self._last_step = step
        self._rearm()
        self.recorder.close_shortcuts()

    @property
    def elapsed(self) -> float:
        return self.recorder.clock() - self.recorder.progress.origin

    def snapshot(self, ending: Ending | None = None, wait: bool = True) -> Snapshot:
        """With `wait`, numbers that are still on a device are waited for."""
        if self.final is not None:
            return self.final
        self._member.look_around()
        self._hardware.read(wait=wait and ending is not None)
        fields = read(self.recorder, self.total_steps, self._limit, self.children(), wait)
        if ending is not None and ending.place is None:
            ending = replace(ending, place=fields["place"])
        snapshot = Snapshot(
            **fields,
            start_step=self.start_step,
            total_steps=self.total_steps,
            steps_per_epoch=self.steps_per_epoch,
            history=self.history.points,
            config=FrozenMap(self.settings.config),
            ending=ending,
            peak_memory=peak_memory(),
            peak_device_memory=self._hardware.peak_device_memory,
            rank=self._member.identity.rank,
            world_size=self._member.identity.world_size,
            job=self._member.job,
            started_at=self._started_at,
        )
        return replace(snapshot, interval=between(self._reported, snapshot))

    def totals(self, ending: Ending, wait: bool = True) -> Snapshot:
        """Deliver the totals. A final ending is delivered once, whoever else asks."""
        locked = self._delivery.acquire(timeout=_PATIENCE)
        try:
            if self.final is not None:
                return self.final
            snapshot = self.snapshot(ending, wait)
            if os.getpid() == self._pid:
                snapshot = self._member.conclude(snapshot)
            if self.final is not None:  # a signal handler on this thread came first
                return self.final
            if ending.final:
                self.final = snapshot
            if os.getpid() == self._pid:
                if not ending.failed:
                    self._percent.reach(snapshot.step)
                self._deliver(snapshot)
                if ending.final:
                    self.release()
            return snapshot
        finally:
            if locked:
                self._delivery.release()

    def notice(self, message: str) -> None:
        rank = self._member.identity.rank
        self.outputs.notice(f"rank {rank}: {message}" if rank else message)

    def _attend(self, now: float, stepped: bool) -> None:
        progress = self.recorder.progress
        if stepped and (on_step := self.on_step):
            self.on_step = None
            on_step()
        if self.final is not None or os.getpid() != self._pid:  # a forked copy must keep quiet
            self.recorder.wake_at(math.inf)
            progress.attend_at(math.inf)
        # Only a step that is due waits for another thread's report. None starts from inside an output.
        elif self._delivery.acquire(
            timeout=_PATIENCE if stepped and progress.step >= progress.due_step else 0
        ):
            try:
                if not self._delivering and self.final is None:
                    self._delivering = True
                    try:
                        self._do_what_is_due(now - progress.origin, stepped)
                    finally:
                        self._delivering = False
            finally:
                self._delivery.release()

    def _do_what_is_due(self, elapsed: float, stepped: bool) -> None:
        recorder, schedule = self.recorder, self._schedule
        step = recorder.progress.step
        if elapsed >= self._next_beat:
            slowest = self.outputs.refresh_seconds or _SLOWEST_BEAT
            self._next_beat = elapsed + min(slowest, max(_FASTEST_BEAT, elapsed / 100))
        self._hardware.look_for_cuda()
        if elapsed >= self._next_chores or (stepped and self.history.wants_every_step):
            self._next_chores = elapsed + _CHORE_SECONDS
            for chore in self.chores:
                chore()
        if stepped:
            if step <= self._last_step:  # the first `step()` has replaced the count
                schedule.recount(step - 1)
            self._last_step = step
            self.history.note(recorder, elapsed, step)
            self._percent.reach(step)
            due = schedule.due_at_step(elapsed, step)
        else:
            due = schedule.due_between_steps(elapsed, bool(self.total_steps) or recorder.has_steps)
        if due:
            schedule.reported(elapsed, step)
            self._report()
        elif self.outputs.refresh_seconds and not self._member.identity.rank:
            self._refresh(elapsed, stepped, self.outputs.refresh_seconds)
        self._rearm()
        if not stepped:
            recorder.progress.attend_next()

    def _refresh(self, elapsed: float, stepped: bool, gap: float) -> None:
        """Steps have the first claim, or a bar would always be drawn just before its step ends."""
        if elapsed >= (self._refreshed_at_step + gap if stepped else self._refreshed + 2 * gap):
            self._refreshed = elapsed
            if stepped:
                self._refreshed_at_step = elapsed
            self.outputs.refresh(self.snapshot(wait=False))

    def _report(self) -> None:
        if (self.outputs or self._savers) and self.final is None:
            self._reported = snapshot = self.snapshot()
            self._deliver(snapshot)

    def _deliver(self, snapshot: Snapshot) -> None:
        self._savers.deliver(snapshot)
        ending = snapshot.ending
        if not snapshot.rank:
            self.outputs.deliver(snapshot)
        elif ending is not None and (ending.failed or not ending.final):
            self.notice(headline(snapshot, columns=1000)[0].removeprefix("profilekit: "))

    def _keep_in_touch(self) -> None:
        self._member.keep_in_touch(lambda: self.snapshot(wait=False))

    def _rearm(self) -> None:
        progress = self.recorder.progress
        self.recorder.wake_at(progress.origin + min(self._next_beat, self._schedule.next_time))
        progress.attend_at(min(self._schedule.next_step, self._percent.next_step))
        if self.history.wants_every_step or self.on_step:
            progress.attend_next()
