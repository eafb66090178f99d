"""Noticing that the loop has stopped advancing, and saying where it is."""

from __future__ import annotations

import os
import sys
import traceback
from types import FrameType

from .._data.figures import Place
from .._record.folding import fold
from .._record.nodes import Lane
from .._render import units
from .._render.totals import place_text
from .._run import Run

# By default a stall is this long, and this many times any earlier wait.
_SHORTEST = 120.0
_TIMES_LONGEST_WAIT = 5
# A section that has never closed has no usual length, and may be a first validation or save.
_SHORTEST_IN_NEW_SECTION = 600.0
_TIMES_USUAL_LENGTH = 2

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, "<frozen", _PACKAGE)


class Stalls:
    """Call `check` from another thread, every `interval` seconds."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._fixed = run.settings.stall_seconds
        self.interval = min(1.0, self._fixed / 4) if self._fixed else 1.0
        self._quiet_since = self._awake_since = float("-inf")
        self._wait = self._longest_wait = 0.0
        self._stalled = False

    def check(self) -> None:
        recorder = self._run.recorder
        lane, progress = recorder.foreground, recorder.progress
        now, latest = recorder.clock(), max(lane.last, progress.last_step_at)
        if latest != self._quiet_since:
            if self._stalled:
                self._say(f"resumed after {units.duration(latest - self._quiet_since)}")
            self._quiet_since, self._stalled = latest, False
            self._longest_wait, self._wait = max(self._longest_wait, self._wait), 0.0
        if self._stalled or self._run.final is not None:
            return
        if not self._should_advance(lane):
            self._awake_since = now
            return
        wait = now - max(latest, self._awake_since)
        if wait > self._threshold(lane):
            self._stalled = True
            top = lane.top
            where = place_text(Place(top.path, now - top.start)) if top.path else "outside any section"
            self._say(f"stalled for {units.duration(wait)}", f", {where}{_location(_frame(lane))}")
        else:
            self._wait = wait

    def _should_advance(self, lane: Lane) -> bool:
        run, progress = self._run, self._run.recorder.progress
        if run.total_steps and progress.step >= run.total_steps:
            return False
        if run.total_steps or run.recorder.has_steps:
            begun = progress.count > 0  # the first step may compile for as long as it likes
        else:
            begun = bool(lane.top.path) and lane.top.calls() > 0
        return begun and not _is_idle(_frame(lane))

    def _threshold(self, lane: Lane) -> float:
        top = lane.top
        # A section that encloses steps says nothing of how long one may take.
        between_steps = bool(top.path) and top.start >= self._run.recorder.progress.last_step_at
        section = fold(top) if between_steps else None
        usual = (section and section.percentile(50)) or 0.0
        if self._fixed:
            return max(self._fixed, _TIMES_USUAL_LENGTH * usual)
        shortest = _SHORTEST_IN_NEW_SECTION if between_steps and section is None else _SHORTEST
        return max(shortest, _TIMES_LONGEST_WAIT * max(usual, self._longest_wait))

    def _say(self, what: str, detail: str = "") -> None:
        run = self._run
        run.notice(f"{what} at step {units.steps(run.recorder.progress.step, run.total_steps)}{detail}")


def _frame(lane: Lane) -> FrameType | None:
    return sys._current_frames().get(lane.thread.ident or 0) if lane.thread.is_alive() else None


def _is_idle(frame: FrameType | None) -> bool:
    """The loop's thread has ended, or waits at a prompt or for the next cell."""
    if frame is None:
        return True
    names = {
        (entry.f_globals.get("__name__"), entry.f_code.co_name) for entry, _ in traceback.walk_stack(frame)
    }
    modules = {str(module).partition(".")[0] for module, _ in names}
    running = {
        ("IPython.core.interactiveshell", "run_code"),
        ("code", "runcode"),
        ("_pyrepl.console", "runcode"),
    }
    return bool(modules & {"pdb", "bdb"}) or (
        bool(modules & {"ipykernel", "IPython", "_pyrepl", "code"}) and not names & running
    )


def _location(frame: FrameType | None) -> str:
    """The current line; and, if that is in a library, the program's own line that called it."""
    stack = [(entry.f_code.co_filename, line) for entry, line in traceback.walk_stack(frame)] if frame else []
    own = [place for place in stack if not place[0].startswith(_LIBRARIES) and "-packages" not in place[0]]
    places = [f"{file}:{line}" for file, line in dict.fromkeys(stack[:1] + own[:1])]
    return ", at " + ", called from ".join(places) if places else ""
