"""The life of the default run: its first use, `start`, `finish`, and becoming a child process."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType
from typing import Any

from .._data.figures import Ending
from .._errors import ignoring
from .._notices import warn, warn_of_failure
from .._options import Settings
from .._profiler import DefaultProfiler, Profiler
from .._record import compilers
from .._record.block import Link
from .._record.failures import Unseen
from .._run import Run
from .._saved.lineage import process_ancestry
from .._sensors import Sensor, frames
from .._sensors.garbage import GarbageTimer
from .._sensors.lines import LineSensor
from .._sensors.resources import ResourceSensor
from .._snapshot import Snapshot
from .._threads import LOCK, native
from . import family, notebook, signals, workers
from .watcher import Check, Stalls, Watcher

# Seconds between looks at the workers' files, and at whether a forked child's parent has gone.
_FOLD_WORKERS_EVERY = 2.0
_LOOK_FOR_PARENT_EVERY = 0.5

# Options that say the same thing in another way: one from the script replaces all of the presets'.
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
        # Whether the run is from `start()`, so that the next `start()` ends it and does not take it over.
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
        """At exit, for a program in which only workers have recorded anything."""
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
            if shell := notebook.running_shell():
                run.add_sensor(notebook.Cells(run, shell))
        self._hooks.watch(takes_signals, watches_stalls)
        self._measure(run)

    def _measure(self, run: Run) -> None:
        """Add or remove the sensors that measure real time, which the program's own clock may not show."""
        is_real = isinstance(run.settings.clock, BuiltinFunctionType)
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
        """Give a child a run of its own. One that never asked for that takes no signals."""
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
    """For a child that has not called `start()`."""
    return Settings({**options, "outputs": [] if family.inherited("silent") else None}, is_default=True)


class Child(Sensor):
    """Feeds a child's figures to its parent, and watches for the moment when it needs a run of its own."""

    def __init__(self, default: DefaultRun, run: Run, settings: Settings, started: bool) -> None:
        """`settings` are for its own run; `started` says that they came from an unguarded `start()`."""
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


class Hooks(Sensor):
    """What a run installs in its process: an exit hook, signal handlers and the watcher thread.

    It measures nothing. It is a sensor so that the run polls it, and releases it however the run ends.
    """

    def __init__(self, run: Run, reader: workers.WorkerReader | None) -> None:
        self._run, self._reader = run, reader
        self._cancel_exit = family.at_exit(self._at_exit, priority=1000)
        self._signals: signals.Signals | None = None
        self._watcher: Watcher | None = None

    def poll(self, elapsed: float, stepped: bool) -> None:
        if self._signals is not None:
            self._signals.take_again_on_main_thread()

    def watch(self, takes_signals: bool, watches_stalls: bool) -> None:
        """Start the watcher, or start it again with the run's new settings."""
        self._stop_watching()
        settings, watcher = self._run.settings, Watcher()
        checks: list[Check] = []
        taken = None
        if takes_signals and signals.SUPPORTED and (settings.signals or settings.dump_signal):
            taken = signals.Signals(
                settings.signals, settings.dump_signal, self._on_signal, watcher.wake, self._may_hold
            )
            checks.append(taken.check)
        if watches_stalls:
            checks.append(Stalls(self._run).check)
        if not checks:
            return
        try:
            watcher.start([*checks, self._fold_workers])
        except RuntimeError as error:  # out of threads; or the main thread has ended, under Python 3.12
            if taken is not None and not family.is_shutting_down():
                warn_of_failure("there will be no totals on a signal", error)
            return
        self._watcher, self._signals = watcher, taken
        if taken is not None:
            taken.take()
            if settings.dump_signal and not taken.has(settings.dump_signal):
                warn(f"dump_signal is off: {settings.dump_signal.name} has a handler already, or is ignored")

    def release(self) -> None:
        self._cancel_exit()
        self._stop_watching()

    def release_in_child(self) -> None:
        if self._signals is not None:
            self._signals.give_back_in_child()

    def _stop_watching(self) -> None:
        taken, watcher, self._signals, self._watcher = self._signals, self._watcher, None, None
        if taken is not None:
            taken.give_back()
        if watcher is not None:
            watcher.stop()

    def _at_exit(self) -> None:
        try:
            self._run.finish_after(_uncaught_exception(), "exit")
        except Exception as error:
            warn_of_failure("the totals failed", error)

    def _on_signal(self, name: str, final: bool) -> None:
        thread = self._run.registry.stacks.foreground
        ident = thread.ident if thread and thread.is_alive else threading.main_thread().ident
        line = frames.own_line(frames.stack_of(ident or 0))
        self._run.give_totals(Ending(name, failed=final, final=final, line=line))

    def _may_hold(self) -> bool:
        return not (self._run.is_delivering or LOCK._is_owned())  # noqa: SLF001

    def _fold_workers(self) -> float:
        """A parent that only waits for thousands of short-lived workers must not fill the disk."""
        if self._reader is not None:
            self._reader.fold_ended()
        return _FOLD_WORKERS_EVERY


def _uncaught_exception() -> BaseException | None:
    """What is ending this process. Python notes it before the exit hooks run, so no excepthook is needed."""
    if error := sys.exc_info()[1]:  # a multiprocessing child runs its finalisers in a `finally`
        return error
    if family.is_child() and not hasattr(sys, "last_value"):  # or, in later Pythons, after handling it
        return Unseen()
    error, trace = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    # Prompts, notebooks and test runners note there the exceptions that they outlive.
    reached_top = trace is not None and trace.tb_frame.f_back is None
    return error if reached_top and not hasattr(sys, "ps1") else None
