"""One run: a registry, the sensors beside it, and a reporter."""

from __future__ import annotations

import math
import os
import time
from dataclasses import replace
from typing import Any

from ._analysis.intervals import between
from ._data import arrays
from ._data.figures import Ending, Place, Resources, ResumePoint
from ._data.keys import EVAL, Key
from ._data.maps import FrozenMap, KeyMap
from ._data.tallies import add_into, arrange
from ._options import Settings
from ._output.reporter import Reporter
from ._plan import RunPlan
from ._record import compilers
from ._record.block import Link
from ._record.history import History
from ._record.registry import Registry
from ._record.timers import BATCH
from ._saved import files
from ._saved.lineage import own_lineage
from ._saved.state import State
from ._saved.writers import file_writers
from ._sensors import Sensor, Sensors
from ._sensors.about import AboutSensor
from ._sensors.device import DeviceSensor
from ._sensors.operators import OperatorSensor, RangeSensor
from ._snapshot import Snapshot
from ._threads import LOCK, native

# Seconds between polls of the sensors and the reporter. The gap grows with the run, because in a real
# loop the CPU's caches are cold, and a poll costs some 100 microseconds.
_SHORTEST_POLL_GAP, _LONGEST_POLL_GAP = 0.1, 1.0
# How long the totals wait for a report that another thread is delivering.
_PATIENCE = 1.0


class Run:
    """Wires the parts of a run together, takes its snapshots, and ends it once."""

    def __init__(self, settings: Settings, for_worker: bool = False) -> None:
        self._links: list[Link] = []
        self._begin(settings, for_worker)

    def restart_as_worker(self, settings: Settings) -> None:
        """In a forked child: start from nothing, and leave the parent's outputs and sensors untouched."""
        self.registry.stop_due_work()
        self._begin(settings, for_worker=True)

    def _begin(self, settings: Settings, for_worker: bool) -> None:
        self.registry = Registry(settings.clock, self._on_due, starts_at_first_use=for_worker)
        self.final: Snapshot | None = None
        self._plan = RunPlan()
        self._hyperparameters: dict[str, Any] = {}
        # Whether a trainer's callback is giving the sections, steps and plan.
        self.has_trainer = False
        # Whether `profilekit run` has launched the script.
        self.is_launched = False
        self._reporter = Reporter(self.peek)
        self.device = DeviceSensor(self.registry)
        self._ranges = RangeSensor(self.registry)
        self._operators: OperatorSensor | None = None
        self._sensors = Sensors(self.device, self._ranges, AboutSensor())
        self._history = History(self.registry)
        self._start_step = 0
        self._resumed_from: ResumePoint | None = None
        # While disabled, a loaded state passes through to the next save.
        self._held_state = State(Snapshot())
        self._started_at = time.time()
        self._pid = os.getpid()
        self._next_poll = 0.0
        # Held while a report or the totals are being delivered.
        self._delivery = native.RLock()
        self.configure(settings)

    # Settings

    def configure(self, settings: Settings) -> None:
        """Take new settings, keeping what has been recorded. A disabled run stays disabled."""
        registry, progress = self.registry, self.registry.progress
        # A state that was loaded before the length of an epoch was known must be loaded again.
        has_new_epochs = settings.steps_per_epoch not in (None, self._plan.steps_per_epoch)
        must_reload = has_new_epochs and self._resumed_from and self.is_active and not self.steps_taken
        loaded = self.state_dict() if must_reload else None
        self.settings = settings
        if not settings.enabled:
            self._release()
            return
        self._reporter.release()
        self._plan.total_steps = settings.total_steps or self._plan.total_steps
        self._plan.steps_per_epoch = settings.steps_per_epoch or self._plan.steps_per_epoch
        self._lineage = own_lineage(settings.is_guest) if settings.dir else None
        registry.set_clock(settings.clock)
        self._reporter.configure(settings, file_writers(settings, registry))
        self.device.configure(settings.device, settings.sync)
        self._ranges.poll(0.0, False)
        if settings.operators and self._operators is None:
            self._operators = OperatorSensor(
                registry,
                lambda: self._plan.total_steps,
                self._operators_path,
                lambda step: self._history.mark_profiled(step),
            )
            self.add_sensor(self._operators)
        if not progress.by_hand and settings.step_key != registry.step_key:
            registry.set_step_key(settings.step_key)
            registry.watch_for_pauses()
        allowed = settings.seconds_allowed
        self._plan.time_limit = None if allowed is None else registry.clock() + allowed
        self.start_at(settings.start_step)
        if loaded:
            self.load_state_dict(loaded)
        for link in self._links:
            link.switch(registry)

    def _operators_path(self) -> str | None:
        prefix = files.name_prefix(self._started_at, "torch")
        name = f"{prefix}{self._reporter.job.identity.rank}{files.OPERATORS}"
        return self.settings.dir and os.path.join(self.settings.dir, name)

    def start_at(self, step: int) -> None:
        """Count on from a step that an earlier process reached, unless the run has such a start already."""
        progress = self.registry.progress
        if step and not self._start_step and not progress.beginning[0]:
            self._start_step = step
            progress.begin(progress.step + step, self.elapsed)
            self._reporter.skip_steps(step)
            self._history = History(self.registry)
        else:
            progress.leave_out_setup(self.elapsed)
        self._reschedule()

    def connect(self, link: Link) -> None:
        """Have this link's calls record here until the run ends."""
        link.switch(self.registry if self.is_active else None)
        if self.is_active:
            self._links.append(link)

    def add_sensor(self, sensor: Sensor) -> None:
        self._sensors.add(sensor)

    def remove_sensor(self, sensor: Sensor) -> None:
        self._sensors.remove(sensor)

    def release_in_child(self) -> None:
        """In a forked child: give back what it has inherited of the sensors."""
        self._sensors.release_in_child()

    @property
    def is_active(self) -> bool:
        return self.settings.enabled and self.final is None

    @property
    def is_delivering(self) -> bool:
        """Whether the calling thread is in the middle of a report or the totals."""
        return bool(self._delivery._is_owned())  # noqa: SLF001

    @property
    def elapsed(self) -> float:
        return self.registry.clock() - self.registry.progress.origin

    @property
    def step(self) -> int:
        return self.registry.progress.step

    @property
    def total_steps(self) -> int | None:
        return self._plan.total_steps

    @property
    def steps_taken(self) -> int:
        """The steps taken in this process, since the run began or was resumed."""
        return self.step - self.registry.progress.beginning[0]

    def expect(self, key: Key, every_steps: int | None, seconds: float | None) -> None:
        self.registry.progress.expect(key, every_steps, seconds)

    def plan(
        self,
        total_steps: int | None,
        steps_per_epoch: int | None,
        holds_until: float = math.inf,
        is_estimate: bool = False,
    ) -> None:
        """Take the length that an adapter has learned. A plan in the user's own options stands.

        It is dropped after the step `holds_until`. If it `is_estimate`, the ETA's range is wide.
        """
        plan = (self.settings.total_steps or total_steps, self.settings.steps_per_epoch or steps_per_epoch)
        self._plan.holds_until = math.inf if self.settings.total_steps else holds_until
        self._plan.is_estimate = is_estimate and not self.settings.total_steps
        if self.is_active and plan != (self._plan.total_steps, self._plan.steps_per_epoch):
            self._plan.total_steps, self._plan.steps_per_epoch = plan
            self._reporter.replan(self.step, *plan)
            self._set_next_due()
            self.registry.drop_shortcuts()

    def stop_within(self, seconds: float) -> None:
        """Note that the trainer will end the run in this many seconds, whatever step it has reached."""
        self._plan.stops_at = self.registry.clock() + seconds

    def keep_hyperparameters(self, hyperparameters: dict[str, Any]) -> None:
        """Add a trainer's settings, as plain data, to the config. They are saved but not printed."""
        self._hyperparameters = hyperparameters

    def mark_training(self, step: int, is_new: bool = True) -> None:
        """Say that another model began to train after this step, or take that back."""
        (self._history.mark_training if is_new else self._history.unmark_training)(step)

    def end_setup(self) -> None:
        """Count the time until now as set-up, and start the wait for the first report again."""
        if self.is_active and self.registry.progress.leave_out_setup(self.elapsed):
            self._reschedule()

    def leave_out_if_idle(self, since: float) -> None:
        """Take the time since this reading of the clock out of the run, unless a section or step used it."""
        registry, progress = self.registry, self.registry.progress
        with LOCK:
            top = registry.foreground_top
            if top.path or max(registry.untracked_since(), progress.last_step_at) > since:
                return
            progress.flush(top)
            elapsed, idle = since - progress.origin, registry.clock() - since
            progress.shift(idle)
            registry.stacks.skip(idle)
        self._sensors.leave_out(elapsed)
        self._set_next_due()

    def forget_ancestors(self) -> None:
        """Keep a daemon's dumps from being taken for those of its former parent's helper."""
        self._lineage = self._lineage and replace(self._lineage, ancestors=())

    def backdate(self, origin: float) -> None:
        """Count elapsed time from this earlier reading of the clock."""
        self.registry.progress.origin = origin

    # Snapshots

    def snapshot(self) -> Snapshot:
        """The figures now, as the program itself asks for them."""
        return self._snapshot(may_wait=True, may_ask_length=True)

    def peek(self, may_ask_length: bool = False) -> Snapshot:
        """The figures now, without waiting for a device."""
        return self._snapshot(may_wait=False, may_ask_length=may_ask_length)

    def save(self) -> None:
        """Bring the run's files up to date."""
        self._reporter.save()

    def _snapshot(
        self, may_wait: bool, may_ask_length: bool = False, ending: Ending | None = None
    ) -> Snapshot:
        """`may_wait` allows waiting for a device; `may_ask_length`, calling a validation loader's `len`."""
        if not self.is_active:
            return self.final or self._held_state.figures
        registry, progress, job = self.registry, self.registry.progress, self._reporter.job
        job.update_identity()
        reading = self._sensors.read(ending, may_wait)
        values = dict(registry.values.read(may_wait).items())
        registry.units.read_from_device(may_wait)
        with LOCK:
            top = registry.foreground_top
            now, foreground, background = registry.stacks.read(registry.clock)
            units, step = registry.units.in_order(registry.stacks.units()), progress.step
            total, forecast = self._plan.forecast(registry, step, now)
        for other in reading.others:
            add_into(background, other.sections.items())
            add_into(values, other.values.items())
            add_into(units, other.units.items())
        place = Place(top.path, max(0.0, now - top.start)) if top.path else None
        if EVAL not in top.path:
            registry.evaluation = None
        snapshot = Snapshot(
            step=step,
            start_step=self._start_step,
            total_steps=total,
            steps_per_epoch=self._plan.steps_per_epoch if step <= self._plan.holds_until else None,
            elapsed=max(0.0, now - progress.origin),
            taken_at=time.time(),
            started_at=self._started_at,
            eta=forecast.seconds if forecast else None,
            eta_range=(forecast.low, forecast.high) if forecast else None,
            deadline=self._plan.deadline(now, forecast),
            foreground=foreground,
            background=arrange(background),
            values=KeyMap(values),
            units=FrozenMap(registry.units.or_inferred(units)),
            units_are_inferred=not units and bool(registry.units.inferred),
            history=self._history.points,
            place=place,
            evaluation=(evaluation := registry.evaluation) and evaluation.progress(may_ask_length),
            ending=ending and replace(ending, place=ending.place or place),
            config=FrozenMap({**self._hyperparameters, **self.settings.config}),
            config_from_trainer=tuple(
                name for name in self._hyperparameters if name not in self.settings.config
            ),
            rank=job.identity.rank,
            world_size=job.identity.world_size,
            job=job.name,
            declared_pauses=progress.declared_pauses,
            resumed_from=self._resumed_from,
            lineage=self._lineage,
            loop_marks=self._history.marks(),
            loader=registry.loader,
            is_launched=self.is_launched,
            eval_is_inferred=registry.eval_is_inferred,
            resources=Resources(**reading.resources),
            **reading.fields,
        )
        snapshot = self._sensors.complete(snapshot)
        return replace(snapshot, interval=between(self._reporter.last_reported, snapshot))

    # Saving and resuming

    def state_dict(self) -> dict[str, Any]:
        if not self.settings.enabled:
            return self._held_state.to_dict()
        figures, progress = self._snapshot(may_wait=True), self.registry.progress
        with LOCK:
            pauses = progress.current_pauses(self.registry.foreground_top, self.registry.clock())
            # Another thread may have stepped since the snapshot.
            figures = replace(figures, step=int(progress.estimator.step))
            return State(figures, progress.estimator, progress.by_hand, pauses).to_dict()

    def load_state_dict(self, data: object) -> None:
        """Replace what has been recorded. The clock goes on from the moment of the save."""
        state = State.from_dict(data).for_plan(self.settings.total_steps, self.settings.steps_per_epoch)
        registry, progress, saved = self.registry, self.registry.progress, state.figures
        if not self.is_active:
            self._held_state = state._replace(figures=replace(saved, eta=None, eta_range=None))
            return
        totals = state.totals()
        foreground, background = dict(totals.foreground.items()), dict(totals.background.items())
        with LOCK:
            now = registry.clock()
            registry.stacks.restore(now, foreground, background, registry.units.restore(saved))
            registry.values.restore(saved.values)
            registry.watch_for_pauses()
            if state.by_hand:
                registry.count_steps_by_hand()
            progress.origin = now - saved.elapsed
            progress.declare_pauses(saved.declared_pauses)
            progress.begin(saved.step, saved.elapsed, state.estimator)
        self._sensors.restore(saved)
        self._start_step = saved.start_step
        self._history.resume(saved)
        self._resumed_from = ResumePoint(saved.step, saved.elapsed, totals.foreground, saved.units)
        if self.settings.total_steps is None:
            self._plan.total_steps = saved.total_steps
            self._plan.steps_per_epoch = self.settings.steps_per_epoch or saved.steps_per_epoch
        self._reporter.last_reported = totals
        self._reschedule()

    # Ending

    def finish_after(self, error: BaseException | None, otherwise: str) -> Snapshot:
        """End because of this exception; or, with none, for the reason `otherwise`."""
        return self.give_totals(self.registry.ending_for(error, otherwise))

    def give_totals(self, ending: Ending) -> Snapshot:
        """Deliver the totals and return them. A final ending is delivered once, whoever else asks."""
        locked = self._delivery.acquire(timeout=_PATIENCE)
        try:
            # A device that has failed or hung must not hold up the news of it.
            totals = self._snapshot(may_wait=ending.final and not ending.failed, ending=ending)
            is_own_process = os.getpid() == self._pid
            if self.is_active and is_own_process:
                totals = self._reporter.job.with_other_ranks(totals)
            with LOCK:
                if not self.is_active:  # another thread or a signal handler came first
                    return self.final or totals
                self.final = totals if ending.final else None
            try:
                if is_own_process:
                    self._reporter.deliver_totals(totals)
            finally:
                if ending.final:
                    self._release()
            return totals
        finally:
            if locked:
                self._delivery.release()

    def notice(self, message: str) -> None:
        """Give one line of news through the outputs."""
        self._reporter.notice(message)

    def _release(self) -> None:
        """Stop recording, and give back what the outputs and sensors took."""
        self.registry.stop_due_work()
        while self._links:
            self._links.pop().switch(None)
        if os.getpid() == self._pid:
            self._reporter.release()
            self._sensors.release()

    # Work that falls due

    def _on_due(self, now: float, stepped: bool) -> None:
        """Called by the registry, inside the program's own call, when a poll or a report is due."""
        progress = self.registry.progress
        if os.getpid() != self._pid:  # a forked copy must keep quiet
            self.registry.stop_due_work()
            return
        if self.is_delivering:  # an output is using the profiler itself
            return
        # Only a step that is due waits for another thread's report.
        must_report = stepped and progress.step >= progress.due_step
        try:
            if self._delivery.acquire(timeout=_PATIENCE if must_report else 0) and self.is_active:
                self._do_due_work(now - progress.origin, stepped)
        finally:
            if self._delivery._is_owned():  # noqa: SLF001  (Ctrl-C can come right after `acquire`)
                self._delivery.release()

    def _do_due_work(self, elapsed: float, stepped: bool) -> None:
        registry = self.registry
        compilers.notice_imports()
        if not arrays.is_loaded():
            self._load_numpy_if_needed(stepped)
        self._sensors.poll(elapsed, stepped)
        if self.step > self._plan.holds_until:
            self.plan(None, None)
        if elapsed >= self._next_poll:
            longest = self._reporter.redraw_seconds or _LONGEST_POLL_GAP
            self._next_poll = elapsed + min(longest, max(_SHORTEST_POLL_GAP, elapsed / 100))
        step = self.step
        if stepped:
            self._history.note(registry.progress.origin + elapsed, step, self._sensors.running_totals())
        expects_steps = bool(self._plan.total_steps) or registry.has_steps
        self._reporter.report_if_due(elapsed, step, stepped, expects_steps)
        self._set_next_due()
        if not stepped:
            registry.progress.make_next_step_due()

    def _load_numpy_if_needed(self, stepped: bool) -> None:
        """Import numpy once the run needs it, and leave that time out of the run."""
        registry, progress = self.registry, self.registry.progress
        calls = sum(timer.accumulator.calls() for stack in registry.stacks.all() for timer in stack.timers)
        estimates = progress.count > (0 if self._plan.total_steps else 1) or (
            stepped and progress.needs_flush
        )
        if estimates or calls >= BATCH:
            began = registry.clock()
            arrays.load()
            self.leave_out_if_idle(began)

    def _reschedule(self) -> None:
        """Start counting towards the next poll and report from now."""
        self._reporter.restart(self.elapsed, self.step, self._plan.total_steps, self._plan.steps_per_epoch)
        self._next_poll = 0.0
        self._set_next_due()
        self.registry.drop_shortcuts()

    def _set_next_due(self) -> None:
        """Tell the registry at which time and step to call `_on_due` next."""
        progress = self.registry.progress
        next_time = min(self._next_poll, self._reporter.next_time) if self.is_active else math.inf
        self.registry.set_due_time(progress.origin + next_time)
        progress.set_due_step(min(self._reporter.next_step, self._sensors.due_step))
        if self._history.wants_every_step:
            progress.make_next_step_due()
