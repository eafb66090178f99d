"""The life of the default profiler: first use, `start`, `finish`, and becoming a child."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .._data.figures import Ending
from .._options import Settings
from .._profiler import Profiler
from .._record.recorder import Recorder
from .._run import Run
from .._snapshot import Snapshot
from . import children, family
from .hooks import Hooks
from .mirror import Mirror


class Session:
    """`connect` is told each recorder that becomes the default, and None when there is none."""

    def __init__(self, connect: Callable[[Recorder | None], None]) -> None:
        self._connect = connect
        self._lock = threading.RLock()
        self._profiler: Profiler | None = None
        self._started = False
        self._hooks: Hooks | None = None
        self._children: children.Children | None = None
        self._mirror: Mirror | None = None
        self._cleans_up = False
        _sessions.add(self)

    def current(self) -> Profiler:
        """The default profiler; the first call makes it."""
        with self._lock:
            return self._profiler or self._begin(
                Settings({"enabled": family.parent_is_enabled()}, for_start=True), started=False
            )

    def start(self, options: Mapping[str, Any]) -> Profiler:
        settings = Settings(options, for_start=True)
        with self._lock:
            if self._profiler is not None and (self._started or self._profiler._connected is None):
                self._profiler._finish_after(None, "finished")
                self._profiler = None
            return self._begin(settings, started=True)

    def finish(self, error: BaseException | None) -> Snapshot:
        with self._lock:
            profiler = self._profiler or self._begin(Settings({"enabled": False}), started=False)
        return profiler._finish_after(error, "finished")

    def report_for_children(self, since: float) -> None:
        profiler = self.current()
        if profiler._run is not None:
            profiler._run.recorder.progress.origin = since
            profiler._finish_after(None, "exit")
        children.remove_folder()

    def abandon(self) -> None:
        self._release()
        if self._profiler is not None:
            self._profiler._apply(Settings({"enabled": False}))
        family.tell_children(enabled=True)
        _sessions.discard(self)

    def _begin(self, settings: Settings, started: bool) -> Profiler:
        profiler = self._profiler = self._profiler or Profiler(enabled=False)
        # Each spawned worker runs an unguarded `start()` again as it imports the script.
        if settings.enabled and (family.is_importing_main() if started else family.is_child()):
            self._feed_parent(profiler, settings, started)
        else:
            self._own(profiler, settings, started)
        return profiler

    def _own(self, profiler: Profiler, settings: Settings, started: bool) -> None:
        if self._mirror is not None and profiler._connected is not None:
            profiler._connected.lanes.home()  # this is the first use, if there has been none
        self._unhook()
        profiler._apply(settings)
        family.tell_children(enabled=settings.enabled)
        self._started = started
        run = profiler._run
        self._connect(run.recorder if run else None)
        if run is None:
            self._release()
            return
        run.on_step = None
        profiler._after_finish = self._release
        if self._children is None and os.name == "posix":
            self._listen_to_children(run)
        self._hooks = Hooks(run, lambda error: profiler._finish_after(error, "exit"), self._dump, started)

    def _dump(self, signal_name: str, final: bool) -> None:
        run = self._profiler._run if self._profiler else None
        if run is not None:
            run.totals(Ending(signal_name, failed=final, final=final), wait=False)

    def _listen_to_children(self, run: Run) -> None:
        if self._cleans_up:  # what workers wrote between two runs belongs to neither
            children.Children().close()
        else:
            self._cleans_up = True
            if not family.is_child():
                children.remove_stale_folders()
                family.at_exit(children.remove_folder, priority=-2)
        self._children = children.Children()
        run.children, run.reset_children = self._children.read, self._children.reset
        run.chores.append(self._children.poll)

    def _feed_parent(self, profiler: Profiler, own_settings: Settings, started: bool) -> None:
        """Record for the parent, until a step shows that this child has a run of its own."""
        profiler._apply(own_settings.for_feeding(), afresh=True)
        run = profiler._run
        assert run is not None
        self._started, run.recorder.begins_at_first_use = False, True
        if os.name == "posix":
            self._mirror = Mirror()
            run.recorder.add_probe(self._mirror)
        run.on_step = lambda: self._first_step_in_child(profiler, own_settings, started)
        profiler._after_finish = self._release
        self._connect(run.recorder)

    def _first_step_in_child(self, profiler: Profiler, settings: Settings, started: bool) -> None:
        if not family.is_importing_main():
            with self._lock:
                self._own(profiler, settings, started)

    def _unhook(self) -> None:
        hooks, mirror, self._hooks, self._mirror = self._hooks, self._mirror, None, None
        if mirror is not None and self._profiler is not None and self._profiler._connected is not None:
            self._profiler._connected.remove_probe(mirror)
            mirror.withdraw()
        if hooks is not None:
            hooks.remove()

    def _release(self) -> None:
        self._connect(None)
        listening, self._children = self._children, None
        if listening is not None:
            listening.close()
        self._unhook()

    def _before_fork(self) -> None:
        if self._hooks is not None:
            self._hooks.before_fork()

    def _after_fork_in_parent(self) -> None:
        if self._hooks is not None:
            self._hooks.after_fork(in_child=False)

    def _after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        if self._hooks is not None:
            self._hooks.after_fork(in_child=True)
        if self._children is not None:
            self._children.forget()
        self._hooks = self._children = self._mirror = None
        self._cleans_up = False
        profiler = self._profiler
        if profiler is not None and profiler._run is not None and profiler._run.final is None:
            # The same object, since the program may hold it from `start()`.
            self._feed_parent(
                profiler, Settings({"clock": profiler._run.settings.clock}, for_start=True), started=False
            )


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _for_each_session(method: Callable[[Session], None]) -> Callable[[], None]:
    def call() -> None:
        for session in list(_sessions):
            method(session)

    return call


# These cannot be removed again, so they are registered once, and do nothing without a run.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_for_each_session(Session._before_fork),
        after_in_parent=_for_each_session(Session._after_fork_in_parent),
        after_in_child=_for_each_session(Session._after_fork_in_child),
    )
