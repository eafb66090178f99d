"""Telling the user when the run has stopped advancing, and where it is stuck."""

from __future__ import annotations

import threading

from .._data.figures import Place
from .._data.keys import DATA_LOAD
from .._record.stacks import ThreadState
from .._record.timers import Timer
from .._render import units
from .._render.totals import place_text
from .._run import Run
from .._sensors import frames
from .._threads import HiddenThread

# By default, a wait is a stall if it lasts this many seconds and this many times any earlier wait.
_SHORTEST = 120.0
_TIMES_LONGEST_WAIT = 5
# A section that has never closed has no usual length, and may be a first validation or save.
_SHORTEST_IN_NEW_SECTION = 600.0
# Even with `stall_seconds`, a section may take this many times its median.
_TIMES_USUAL_LENGTH = 2


class Stalls:
    """Gives one notice when the foreground stops closing sections and steps, and one when it resumes."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._fixed = run.settings.stall_seconds
        self._last_advance, self._expected_since = float("-inf"), run.registry.clock()
        self._wait = self._longest_wait = 0.0
        self._stalled = self._has_told_of_start = False
        self._began = run.registry.clock()

    def check(self) -> float:
        """Look once, on the watcher thread. Returns the seconds until the next look."""
        if (thread := self._run.registry.stacks.foreground) is not None and self._run.is_active:
            self._check(thread)
        if self._run.is_active and not (self._run.steps_taken or self._has_told_of_start or self._stalled):
            self._check_start(thread)
        return min(1.0, self._fixed / 4) if self._fixed else 1.0

    def _check_start(self, thread: ThreadState | None) -> None:
        """Say where a slow first step is. It may be compiling, so it is not called a stall."""
        run, registry = self._run, self._run.registry
        now, top = registry.clock(), registry.foreground_top
        # A first fetch that hangs is a stall.
        is_first_fetch = DATA_LOAD in top.path and not top.accumulator.calls()
        expects_steps = bool(run.total_steps) or registry.step_key in top.path
        if expects_steps and not is_first_fetch and now - self._began > (self._fixed or _SHORTEST):
            stack = _stack(thread) if thread else frames.stack_of(vars(threading)["_main_thread"].ident)
            self._has_told_of_start = not _is_idle(stack)
            if self._has_told_of_start:
                self._say(f"no new step after {units.duration(now - self._began)},", _where(top, now, stack))
            self._began = now

    def _check(self, thread: ThreadState) -> None:
        registry = self._run.registry
        now, latest = registry.clock(), max(thread.stack.last_closed, registry.progress.last_step_at)
        if latest != self._last_advance:
            if self._stalled:
                stalled_for = latest - max(self._last_advance, self._expected_since)
                self._say(f"resumed after {units.duration(stalled_for)}")
            self._last_advance, self._stalled = latest, False
            self._longest_wait, self._wait = max(self._longest_wait, self._wait), 0.0
        if self._stalled:
            return
        if not self._should_advance(thread):
            self._expected_since = now
            return
        wait = now - max(latest, self._expected_since)
        if wait > self._threshold(thread):
            self._stalled = True
            self._say(f"stalled for {units.duration(wait)}", _where(thread.stack.top, now, _stack(thread)))
        else:
            self._wait = wait

    def _should_advance(self, thread: ThreadState) -> bool:
        """Whether sections should be closing now: the loop has begun, has not ended, and is not idle."""
        run, top = self._run, thread.stack.top
        if run.total_steps and run.step >= run.total_steps:
            return False
        if run.total_steps or run.registry.has_steps:
            begun = run.registry.progress.count > 0  # the first step may compile for as long as it likes
        else:
            begun = bool(top.path) and top.accumulator.calls() > 0
        begun |= DATA_LOAD in top.path
        return begun and not _is_idle(_stack(thread))

    def _threshold(self, thread: ThreadState) -> float:
        """The seconds after which the current wait is a stall."""
        top = thread.stack.top
        # A section that encloses steps says nothing of how long one may take.
        between_steps = bool(top.path) and top.start >= self._run.registry.progress.last_step_at
        section = top.accumulator.fold() if between_steps else None
        usual = (section and section.percentile(50)) or 0.0
        if self._fixed:
            return max(self._fixed, _TIMES_USUAL_LENGTH * usual)
        is_new = between_steps and section is None and DATA_LOAD not in top.path
        shortest = _SHORTEST_IN_NEW_SECTION if is_new else _SHORTEST
        return max(shortest, _TIMES_LONGEST_WAIT * max(usual, self._longest_wait))

    def _say(self, what: str, detail: str = "") -> None:
        message = f"{what} at step {units.steps(self._run.step, self._run.total_steps)}{detail}"
        # An output may block, and the watcher must stay free for signals.
        HiddenThread(lambda: self._run.notice(message)).join(1.0)


def _stack(thread: ThreadState) -> list[frames.Frame]:
    return frames.stack_of(thread.ident) if thread.is_alive else []


def _is_idle(stack: list[frames.Frame]) -> bool:
    """Whether the loop's thread has ended, or waits at a prompt, in a debugger or for the next cell."""
    names = {(frame.module.get("__name__"), frame.code.co_name) for frame in stack}
    modules = {str(module).partition(".")[0] for module, _ in names}
    running = {
        ("IPython.core.interactiveshell", "run_code"),
        ("code", "runcode"),
        ("_pyrepl.console", "runcode"),
    }
    at_prompt = bool(modules & {"ipykernel", "IPython", "_pyrepl", "code"}) and not names & running
    return not stack or at_prompt or bool(modules & {"pdb", "bdb"})


def _where(top: Timer, now: float, stack: list[frames.Frame]) -> str:
    place = place_text(Place(top.path, now - top.start)) if top.path else "outside any section"
    return f", {place}{_location(stack)}"


def _location(stack: list[frames.Frame]) -> str:
    """The current line; and, if that is in a library, the program's own line that called it."""
    own = [frame for frame in stack if frames.is_own(frame.code)]
    places = dict.fromkeys(f"{frame.code.co_filename}:{frame.line}" for frame in stack[-1:] + own[-1:])
    return ", at " + ", called from ".join(places) if places else ""
