"""Counting steps, finding the pauses between them, and handing both to the estimator in batches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from .._data.arrays import as_array, np
from .._data.keys import Key, pause_keys
from .._eta import Estimator, Forecast, Pause, Plan
from .._threads import LOCK
from .timers import Timer

# The estimator has a higher cost per batch than folding has, and a lower one per item.
_STEPS_PER_BATCH = 16384

# A section that comes before this many steps in a row is part of every step.
_ORDINARY_STREAK = 4
# One that comes more often than this is too short to matter and too frequent to watch.
_MAX_PER_SECOND = 10
_MIN_SIGHTINGS = 32
# With a section for each layer, watching them all would slow the first steps.
_MAX_WATCHED = 24


class Progress:
    """A run's steps. The fast path appends to `step_times`, and calls in when there are `limit`."""

    def __init__(self, origin: float) -> None:
        # The clock's reading when elapsed time was zero.
        self.origin = origin
        self.pauses = PauseFinder()
        # Whether the program calls `step()`.
        self.by_hand = False
        # When each step that the estimator has not seen ended, and the step before the first of them.
        self.step_times: list[float] = []
        self._base = 0
        # What `step(n)` has added beyond one step each: by place in `step_times`, and in all.
        self._extra_steps: dict[int, int] = {}
        self._extra = 0
        self.limit = 0
        # The step at which work falls due.
        self.due_step: float = 0
        self._next_step_is_due = False
        self._flushed = 0
        self._last_flushed_at = -math.inf
        # The keys given to `expect`, here or before a resume; and what was said of them here.
        self.declared_pauses: tuple[Key, ...] = ()
        self._expected: dict[Key, tuple[int | None, float | None]] = {}
        self.begin(0, 0.0)

    @property
    def step(self) -> int:
        with LOCK:
            return self._base + len(self.step_times) + self._extra

    @property
    def count(self) -> int:
        """How many times this process has stepped, whatever the size of each."""
        return self._flushed + len(self.step_times)

    @property
    def last_step_at(self) -> float:
        return (self.step_times[-1:] or [self._last_flushed_at])[0]

    @property
    def needs_flush(self) -> bool:
        return bool(self.pauses.seen) or len(self.step_times) >= _STEPS_PER_BATCH

    def begin(self, step: int, elapsed: float, estimator: Estimator | None = None) -> None:
        """Count from this step, forgetting the pace so far unless an estimator is given."""
        with LOCK:
            self.step_times.clear()
            self._extra_steps, self._extra = {}, 0
            self._base, self.beginning = step, (step, elapsed)
            self._estimator: Estimator | None = estimator and self._told_of_pauses(estimator)
            self.make_next_step_due()

    @property
    def estimator(self) -> Estimator:
        """It is made at its first use, since it needs numpy."""
        with LOCK:
            self._estimator = self._estimator or self._told_of_pauses(Estimator(*self.beginning))
            return self._estimator

    def _told_of_pauses(self, estimator: Estimator) -> Estimator:
        for key, expected in self._expected.items():
            estimator.expect(key.token, *expected)
        return estimator

    def add_steps(self, steps: int, now: float) -> None:
        """Count several steps that ended together."""
        with LOCK:
            self._extra_steps[len(self.step_times)] = steps - 1
            self._extra += steps - 1
            self.limit -= steps - 1
            self.step_times += (now,)  # not a call, so Ctrl-C cannot come between these lines

    def leave_out_setup(self, elapsed: float) -> bool:
        """What came before now is no part of the first step. False if there has been one already."""
        unstarted = not self.count and not self.step
        if unstarted:
            self.begin(0, elapsed)
        return unstarted

    def shift(self, seconds: float) -> None:
        """Move to a clock that reads this much more. Flush first."""
        self.origin += seconds
        self._last_flushed_at += seconds

    def expect(self, key: Key, every_steps: int | None, seconds: float | None) -> None:
        with LOCK:
            self.declare_pauses([key])
            self._expected[key] = (every_steps, seconds)
            if self._estimator is not None:
                self._estimator.expect(key.token, every_steps, seconds)

    def declare_pauses(self, keys: Iterable[Key]) -> None:
        self.declared_pauses = tuple(dict.fromkeys([*self.declared_pauses, *keys]))
        self.pauses.known_keys = pause_keys(self.declared_pauses)

    def set_due_step(self, step: float) -> None:
        self.due_step, self._next_step_is_due = step, False
        self._set_limit()

    def make_next_step_due(self) -> None:
        self._next_step_is_due, self.limit = True, 0

    def _set_limit(self) -> None:
        room = int(min(_STEPS_PER_BATCH, self.due_step - self._base - self._extra))
        self.limit = 0 if self._next_step_is_due or self.pauses.seen else room

    def note_pause(self, timer: Timer, start: float) -> None:
        """A watched timer has closed a call that began at `start`."""
        with LOCK:
            self.pauses.note(timer, self.count, encloses_step=start < self.last_step_at)
            self.make_next_step_due()

    def flush(self, top: Timer) -> None:
        """Give the estimator the steps so far. `top` is the innermost open foreground timer."""
        with LOCK:
            times = self.step_times[:]
            if taken := len(times):
                steps = np.arange(self._base + 1.0, self._base + taken + 1.0)
                if extra := self._extra_steps:
                    steps += np.bincount(list(extra), list(extra.values()), taken).cumsum()
                self._base, self._extra_steps, self._extra = self._base + taken + self._extra, {}, 0
                del self.step_times[:taken]
                self._flushed += taken
                self._last_flushed_at = times[-1]
                # Two threads may append in another order than they read the clock.
                elapsed = np.maximum.accumulate(as_array(times)) - self.origin
                paused = self.pauses.seen and self.pauses.steps_before < self._flushed
                self.estimator.advance(
                    steps, elapsed, self.pauses.collect(top, elapsed[-1]) if paused else ()
                )
            while self.pauses.released:
                self.estimator.forget(self.pauses.released.pop())
            self._set_limit()

    def current_pauses(self, top: Timer, now: float) -> list[Pause]:
        """Bring the estimator up to the last step, and return the pauses since."""
        with LOCK:
            self.flush(top)
            return self.pauses.current(top, now, self.last_step_at)

    def forecast(self, top: Timer, now: float, plan: Plan) -> Forecast | None:
        with LOCK:
            if self._estimator is None and not self.step_times:
                return None
            return self.estimator.forecast(now - self.origin, plan, self.current_pauses(top, now))


@dataclass(slots=True)
class _Watch:
    # The section's time that the estimator has been told of.
    reported: float
    last_seen_after: int = -2
    streak: int = 0
    sightings: int = 0


class PauseFinder:
    """Finds the sections that come between some steps only.

    Each foreground timer is watched at first, so that closing it calls `note`. Once it proves to be
    an ordinary part of a step it is released, and costs nothing more.
    """

    def __init__(self) -> None:
        # These are pauses from the first time that they are seen.
        self.known_keys = pause_keys(())
        # The timers that have closed since the last step, and the count of steps that came before.
        self.seen: dict[Timer, None] = {}
        self.steps_before = 0
        # Names that the estimator must now take as part of the pace.
        self.released: list[str] = []
        self._watches: dict[Timer, _Watch] = {}

    def watch(self, timer: Timer) -> None:
        if len(self._watches) >= _MAX_WATCHED:
            others = (each for each in self._watches if each.key not in self.known_keys)
            called = [each for each in others if each.accumulator.calls()]
            if shortest := min(called, key=lambda each: each.accumulator.seconds(), default=None):
                self._release(shortest)
        self._watches[timer] = _Watch(timer.accumulator.seconds())
        timer.set_watched(True)

    def clear(self) -> None:
        for timer in self._watches:
            timer.set_watched(False)
        self._watches, self.seen = {}, {}

    def note(self, timer: Timer, steps_before: int, encloses_step: bool) -> None:
        """Later calls before the same step need not be noted, since `collect` finds their time."""
        timer.set_watched(False)
        if timer not in self._watches:
            return
        if encloses_step:
            self._release(timer)
        else:
            self.seen[timer], self.steps_before = None, steps_before

    def collect(self, top: Timer, elapsed: float) -> list[Pause]:
        """The pauses before the step that has just ended. `top` is what is open around it."""
        for timer in top.ancestry():
            if timer in self._watches:
                self._release(timer)
        pauses = self._outermost(dict.fromkeys(self.seen, 0.0))
        seen, self.seen = self.seen, {}
        for timer in seen:
            watch = self._watches[timer]
            watch.streak = watch.streak + 1 if watch.last_seen_after == self.steps_before - 1 else 1
            watch.last_seen_after = self.steps_before
            watch.sightings += 1
            ordinary = watch.streak >= _ORDINARY_STREAK and timer.key not in self.known_keys
            if ordinary or watch.sightings > max(_MIN_SIGHTINGS, _MAX_PER_SECOND * elapsed):
                self._release(timer)
            else:
                watch.reported = timer.accumulator.seconds()
                timer.set_watched(True)
        return pauses

    def current(self, top: Timer, now: float, last_step_at: float) -> list[Pause]:
        """The pauses since the last step, open ones included."""
        running = {
            timer: now - timer.start
            for timer in top.ancestry()
            if timer in self._watches and timer.start >= last_step_at
        }
        return self._outermost({**dict.fromkeys(self.seen, 0.0), **running}, frozenset(running))

    def _name(self, timer: Timer) -> str:
        """One name for a key that is known to be a pause, wherever it is; else one for each path."""
        known = timer.key in self.known_keys
        return timer.key.token if known else "/".join(key.token for key in timer.path)

    def _outermost(
        self, open_seconds: dict[Timer, float], running: frozenset[Timer] = frozenset()
    ) -> list[Pause]:
        pauses: dict[str, Pause] = {}
        for timer, seconds in open_seconds.items():
            if not any(around in open_seconds for around in timer.parent.ancestry()):
                name = self._name(timer)
                seconds += max(0.0, timer.accumulator.seconds() - self._watches[timer].reported)
                same = pauses.get(name) or Pause(name, 0.0, timer.key in self.known_keys)
                pauses[name] = same._replace(
                    seconds=same.seconds + seconds, open=same.open or timer in running
                )
        return list(pauses.values())

    def _release(self, timer: Timer) -> None:
        timer.set_watched(False)
        self.seen.pop(timer, None)
        if self._watches.pop(timer).sightings:
            self.released.append(self._name(timer))
