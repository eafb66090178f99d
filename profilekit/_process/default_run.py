"""The life of the default run: its first use, `start`, `finish`, and becoming a child process."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import ignoring
from .._options import Settings
from .._profiler import DefaultProfiler, Profiler
from .._record import compilers
from .._record.block import Link
from .._run import Run
from .._saved.lineage import process_ancestry
from .._sensors import Sensor, is_real_clock
from .._sensors.garbage import GarbageTimer
from .._sensors.lines import LineSensor
from .._sensors.resources import ResourceSensor
from .._snapshot import Snapshot
from .._threads import native
from . import family, workers
from .hooks import Cells, Hooks, running_shell

# Seconds between looks at whether a forked child's parent has gone.
_LOOK_FOR_PARENT_EVERY = 0.5

# Each set holds alternatives. If the script gives one of them, the presets for all of them are ignored.
_ALTERNATIVES = ({"total_steps", "epochs"}, {"every_seconds", "every_steps"})


class DefaultRun:
    """Makes each run that the module-level functions record into through `link`.

    In the main process that run has hooks. A child starts as a worker, which feeds its parent, and
    gets a run of its own by calling `start()`, by finishing a step, or by outliving its parent.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = native.RLock()
        self._run: Run | None = None
        self._profiler: Profiler | None = None
        # Whether the run came from `start()`. The next `start()` finishes it; it takes over any other.
        self._started = False
        self._presets: Mapping[str, Any] = {}
        self._on_start: Callable[[Run], object] = lambda run: None
        self._hooks: Hooks | None = None
        self._child: Child | None = None
        self._garbage: GarbageTimer | None = None
        self._resources: ResourceSensor | None = None
        self._lines: LineSensor | None = None
        self._has_read_workers = False

    def run(self) -> Run:
        """The current run; the first call makes it."""
        with self._lock:
            if self._run is None:
                options = {"enabled": family.inherited("enabled", True)}
                return self._begin(
                    _child_settings(options) if family.is_child() else Settings(options, True), False
                )
            return self._run

    def profiler(self) -> Profiler:
        self.run()
        assert self._profiler is not None
        return self._profiler

    def start(self, options: Mapping[str, Any]) -> Profiler:
        """Begin a run with these options and the presets. See `profilekit.start`."""
        given = {name for name, value in options.items() if value is not None}
        given = given.union(*(names for names in _ALTERNATIVES if names & given))
        presets = {name: value for name, value in self._presets.items() if name not in given}
        settings = Settings({**options, **presets}, is_default=True)
        with self._lock:
            if self._run is not None and (self._started or not self._run.is_active):
                self._run.finish_after(None, "finished")
                self._run = None
            self._on_start(self._begin(settings, started=True))
            return self.profiler()

    def start_with_presets(self, presets: Mapping[str, Any], on_start: Callable[[Run], object]) -> Run:
        """For `profilekit run`. A `start()` in the script takes this run over, with these as its defaults.

        `on_start` is called with this run, and at each later `start()`. A run that the script has
        started already is left as it is.
        """
        self._presets, self._on_start = presets, on_start
        if self.is_started:
            on_start(self.run())
        else:
            self.start({})
            self._started = False
        return self.run()

    @property
    def is_started(self) -> bool:
        """Whether a run from `start()` is under way."""
        return self._started and self._run is not None and self._run.is_active

    def finish(self, error: BaseException | None) -> Snapshot:
        with self._lock:
            run = self._run or self._begin(Settings({"enabled": False}), started=False)
        return run.finish_after(error, "finished")

    def report_for_workers(self, since: float) -> None:
        """Give the totals at exit, for a program in which only workers have recorded anything."""
        run = self.run()
        run.backdate(since)
        run.finish_after(None, "exit")
        workers.remove_folder()

    def abandon(self) -> None:
        """Give everything back without delivering totals."""
        if self._run is not None:
            self._run.configure(Settings({"enabled": False}))
        family.hand_down(enabled=True, silent=False)

    def _begin(self, settings: Settings, started: bool) -> Run:
        """Make the run, or give the current one new settings. `started` says that `start()` asked for it."""
        # Each spawned worker runs an unguarded `start()` again as it imports the script.
        is_worker = settings.enabled and (family.is_importing_main() if started else family.is_child())
        run = self._run
        if run is None:
            run = self._run = Run(settings.for_worker() if is_worker else settings, for_worker=is_worker)
            self._profiler = DefaultProfiler(run)
            self._hooks = self._child = self._garbage = self._resources = self._lines = None
            run.connect(self._link)
        elif not is_worker:
            self._reconfigure(run, settings)
        self._started = started and not is_worker
        if is_worker:
            self._feed_parent(run, settings, started)
        else:
            self._install_hooks(run, takes_signals=True, watches_stalls=started)
        return run

    def _reconfigure(self, run: Run, settings: Settings) -> None:
        if self._child is not None:
            run.remove_sensor(self._child)
            run.registry.stacks.this_thread()  # this is the first use, if there has been none
            self._child = None
        run.configure(settings)

    def _install_hooks(self, run: Run, takes_signals: bool, watches_stalls: bool) -> None:
        family.hand_down(enabled=run.settings.enabled, silent=run.settings.outputs == [])
        if not run.is_active:
            return
        compilers.watch_imports()
        if self._hooks is None:
            self._hooks = Hooks(run, self._new_worker_reader(run))
            run.add_sensor(self._hooks)
            if shell := running_shell():
                run.add_sensor(Cells(run, shell))
        self._hooks.watch(takes_signals, watches_stalls)
        self._set_sensors(run)

    def _set_sensors(self, run: Run) -> None:
        """Add the sensors that measure real time, or remove them if the program has its own clock."""
        is_real = is_real_clock(run.settings.clock)
        if self._lines is not None and not (is_real and run.settings.lines):
            run.remove_sensor(self._lines)
            self._lines = None
        if not is_real:
            for sensor in filter(None, (self._garbage, self._resources)):
                run.remove_sensor(sensor)
            self._garbage = self._resources = None
            return
        if self._garbage is None:
            self._garbage = GarbageTimer()
            run.add_sensor(self._garbage)
            with ignoring(Exception):  # no thread can be started, or the system hides its processes
                self._resources = ResourceSensor(run.registry, run.device, run.peek, run.notice, run.save)
                run.add_sensor(self._resources)
        if run.settings.lines and self._lines is None:
            with ignoring(RuntimeError):  # no thread can be started
                self._lines = LineSensor(run.registry, self._garbage)
                run.add_sensor(self._lines)

    def _new_worker_reader(self, run: Run) -> workers.WorkerReader | None:
        if os.name != "posix":
            return None
        reader = workers.WorkerReader()
        if self._has_read_workers:  # what workers wrote between two runs belongs to neither
            reader.restore()
        elif not family.is_child():
            workers.remove_stale_folders()
            family.at_exit(workers.remove_folder, priority=-2)
        self._has_read_workers = True
        run.add_sensor(reader)
        return reader

    def _feed_parent(self, run: Run, own_settings: Settings, started: bool) -> None:
        if self._child is not None:
            run.remove_sensor(self._child)
        self._child = Child(self, run, own_settings, started)
        run.add_sensor(self._child)

    def promote(self, run: Run, settings: Settings, started: bool, is_daemon: bool) -> None:
        """Give a child a run of its own. It takes signals only if it called `start()` or is a daemon."""
        with self._lock:
            if self._hooks is None:
                run.configure(settings)
                self._started = started
            if is_daemon:
                run.forget_ancestors()
            self._install_hooks(run, takes_signals=started or is_daemon, watches_stalls=started or is_daemon)

    def become_child(self) -> None:
        """In a forked child: leave the parent's hooks, and record for the parent from now on."""
        self._lock, self._has_read_workers = native.RLock(), False
        child = self._child
        self._hooks = self._child = self._garbage = self._resources = self._lines = None
        if self._run is not None:
            self._run.release_in_child()
        if (run := self._run) is not None and run.is_active:
            # A program that forks by itself may be turning into a daemon, which carries on with its options.
            settings = run.settings.for_forked_child(run.elapsed)
            if family.is_inside_multiprocessing():
                settings = _child_settings({"clock": run.settings.clock})
            elif child is not None:
                settings = child.settings
            run.restart_as_worker(settings.for_worker())  # the same object, since the program may hold it
            self._started = False
            self._feed_parent(run, settings, started=False)


def _child_settings(options: dict[str, Any]) -> Settings:
    """The settings of a child that has not called `start()`. It is silent if its parent is."""
    return Settings({**options, "outputs": [] if family.inherited("silent") else None}, is_default=True)


class Child(Sensor):
    """Feeds a child's figures to its parent, and watches for the moment when it needs a run of its own."""

    def __init__(self, default: DefaultRun, run: Run, settings: Settings, started: bool) -> None:
        """`settings` are for the run that it may get; `started` says that `start()` gave them."""
        self._default, self._run, self.settings, self._started = default, run, settings, started
        self._next_look = 0.0
        self._file = workers.WorkerFile() if os.name == "posix" else None
        self._is_feeding = True
        if self._file is not None:
            run.registry.add_observer(self._file)

    def poll(self, elapsed: float, stepped: bool) -> None:
        is_daemon = False
        if elapsed >= self._next_look and family.is_bare_fork():
            is_daemon = family.is_daemon([pid for pid, _ in process_ancestry()])
            self._next_look = float("inf") if is_daemon else elapsed + _LOOK_FOR_PARENT_EVERY
        if is_daemon or (stepped and self._is_feeding and not family.is_importing_main()):
            self._stop_feeding()
            if is_daemon:
                family.become_head()
            self._default.promote(self._run, self.settings, self._started, is_daemon)

    def release(self) -> None:
        if self._run.is_active:  # a worker that calls `finish()` still counts for its parent
            self._stop_feeding()

    def _stop_feeding(self) -> None:
        if self._is_feeding and self._file is not None:
            self._run.registry.remove_observer(self._file)
            self._file.withdraw()
        self._is_feeding = False
