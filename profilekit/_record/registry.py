"""One run's raw figures, and every operation that records into them.

`block.py` has a fast path for the commonest way to open and close a section. All else comes here.
"""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from .._data.figures import Ending, Loader, Place
from .._data.keys import BUILT_IN, POOLED, Key, Path
from .._errors import reraise_if_from_handler
from .._notices import warn_of_failure
from .._threads import LOCK
from . import compilers
from .context import CONTEXT, TRACING
from .devices import jax_arrays_to_come, take_scalar
from .failures import Failure, ending_for
from .observers import Observer, Span
from .progress import Progress
from .stacks import Stacks, ThreadState
from .timers import BATCH, NO_TIMER, Reentry, Stack, Timer
from .values import NameLimit, Units, Values

# After a fold, a timer goes unchecked for about as long as a tight loop takes to fill a batch.
_UNCHECKED_SECONDS = 0.0035
# No step is this fast, so it bounds how many can pass in that time.
_FASTEST_STEP = 1e-7


@compilers.never_compiled
class Registry:
    """Holds the stacks, steps and values of one run.

    There is no timer thread. Instead, recording calls `on_due(now, stepped)` once the clock has passed
    the time given to `set_due_time`, or the steps have reached that given to `progress.set_due_step`.
    """

    def __init__(
        self,
        clock: Callable[[], float],
        on_due: Callable[[float, bool], None],
        starts_at_first_use: bool = False,
    ) -> None:
        """Elapsed time counts from now; or from the first use, for a child that may wait long for work."""
        self._starts_at_first_use = starts_at_first_use
        CONTEXT.notice_asyncio()
        compilers.notice_imports()
        self.clock = clock
        self.progress = Progress(clock())
        self.stacks = Stacks(self)
        self.values = Values()
        self.units = Units()
        self.step_key: Key | None = None
        self.observers: tuple[Observer, ...] = ()
        # The fast path calls in from `check_at` on: that is `due_at`, or always if there are observers.
        self.due_at = self.check_at = math.inf
        # The `EvaluationPass` that `iterate` is making inside Eval.
        self.evaluation: Any = None
        # What is known of the loader that feeds the loop.
        self.loader: Loader | None = None
        # Elapsed times that an adapter has moved into Eval, each with the path around it, for the sampler.
        self.found_to_be_validation: deque[tuple[float, float, Path]] = deque(maxlen=BATCH)
        self.eval_is_inferred = False
        # Elapsed times between two edges, for the sampler: the start, until when the GPU was still busy
        # with earlier work, and the end.
        self.device_spans: deque[tuple[float, float, float]] = deque(maxlen=BATCH)
        # A count of steps, and the ids of the arrays that JAX was computing when other work began after it.
        self.jax_backlog: tuple[int, set[int]] | None = None
        self.on_began_earlier: Callable[[Path], None] = lambda path: None
        self._on_due = on_due
        self._observed_at_edges = False
        self._paths = NameLimit("sections")
        self._has_step_section = self._has_inferred_steps = self._has_warned = False

    def note_first_use(self, now: float) -> None:
        if self._starts_at_first_use:
            self.progress.origin = now

    # What is open

    @property
    def foreground_top(self) -> Timer:
        """The foreground's innermost open timer, or else a root."""
        return self.stacks.foreground.stack.top if self.stacks.foreground else NO_TIMER

    def innermost(self) -> Timer:
        """The caller's innermost open timer, or else a root."""
        task = CONTEXT.caller()
        stack = None if task is TRACING else self.stacks.find(task)
        return stack.top if stack else self.stacks.this_thread().stack.root

    @property
    def has_steps(self) -> bool:
        """Whether a step has ended, or one has begun."""
        return bool(self.progress.count) or self.step_key in self.foreground_top.path

    def open_starts(self, reading: float) -> dict[str, list[float]]:
        """When each open section began, by token, on another clock that now shows `reading`."""
        shift = reading - self.clock()
        starts: dict[str, list[float]] = {}
        for stack in self.stacks.all():
            opened = [(timer.opened_as or "", timer.start) for timer in stack.top.ancestry()]
            for token, start in opened + [(entry.token, entry.start) for entry in stack.reentries.copy()]:
                starts.setdefault(token, []).append(start + shift)
        return starts

    def ending_for(self, error: BaseException | None, otherwise: str) -> Ending:
        """How the run ends if this exception ends it; with none, the reason is `otherwise`."""
        failures = [thread.failure for thread in self.stacks.threads() if thread.failure]
        return ending_for(failures, self.progress.step, error, otherwise)

    # Opening

    def claim_stack(self) -> Stack | None:
        """The stack for the caller's next section; None if JAX is only tracing the caller."""
        task = CONTEXT.caller()
        return None if task is TRACING else self.stacks.claim(task)

    def open(self, stack: Stack | None, key: Key, block: object = None) -> None:
        """Open a section in the stack from `claim_stack`. If it is ordinary, `block` gets a shortcut."""
        if stack is None:
            stack = self.stacks.this_thread().stack
            if stack.top.path:
                stack.top.need_details()
            stack.reentries.append(Reentry(key.token, None, 0.0))
            return
        parent = stack.top
        timer = parent.children.get(key) or self._timer_for(stack, key)
        if timer.parent is not parent:
            timer.need_details()
            stack.reentries.append(Reentry(key.token, timer, self.clock()))
            return
        if key in self.progress.pauses.known_keys and "jax" in sys.modules and stack.is_foreground:
            self.note_jax_backlog()
            block = None
        # A step in a background thread may have to make that thread the foreground.
        background_step = timer.step_times is not None and not stack.thread.is_foreground
        if self._observed_at_edges or background_step or timer.key != key:
            details = timer.need_details()
            details.token = key.token
            details.notes = self._notify(lambda observer: observer.opening(stack, timer))
        elif block is not None:
            parent.shortcuts[block], timer.shortcut_parent = timer, parent
        timer.start = stack.clock()
        stack.top = timer

    def _timer_for(self, stack: Stack, key: Key) -> Timer:
        """The open timer that has this key, or else a child of the innermost one."""
        if timer := stack.find_open(key):
            return timer
        key = self._admit(stack.top, key)
        return stack.find_open(key) or self.child(stack, stack.top, key)

    def _admit(self, parent: Timer, key: Key) -> Key:
        fits = key in BUILT_IN or key == self.step_key or self._paths.admits((*parent.path, key))
        return key if fits else POOLED

    def child(self, stack: Stack, parent: Timer, key: Key) -> Timer:
        """The timer for this key inside `parent`, which is made if it is new."""
        with LOCK:
            if key not in parent.children:
                timer = Timer(key, parent, stack.thread.accumulator(stack, (*parent.path, key)), self.clock())
                if key == self.step_key:
                    self.forget_inferred_steps()
                    timer.step_times, self._has_step_section = self.progress.step_times, True
                elif stack.is_foreground:
                    self.progress.pauses.watch(timer)
                stack.timers.append(timer)
                parent.children[key] = timer
            return parent.children[key]

    # Closing. Each of these returns the seconds since the section opened, or None if it is not open.

    def close(self, key: Key, error: BaseException | None = None, earlier: float = 0.0) -> float | None:
        """Finish a call. `earlier` is the time that it took before it was last suspended."""
        return self._close(key.token, error, earlier)

    def suspend(self, key: Key, error: BaseException | None = None) -> float | None:
        """Close a section and keep its time, without counting a call."""
        return self._close(key.token, error, None)

    def close_interrupted(self, key: Key, error: BaseException, earlier: float = 0.0) -> float | None:
        """Finish a call whose opening or closing was cut short by Ctrl-C, if it is still open."""
        task = CONTEXT.caller()
        stack = self.stacks.find(None if task is TRACING else task)
        if stack is None:
            return None
        reentered = stack.reentries and stack.reentries[-1].token == key.token
        is_open = reentered or stack.top.opened_as == key.token
        return self._close_in(stack, key.token, error, earlier) if is_open else None

    def _close(self, token: str, error: BaseException | None, earlier: float | None) -> float | None:
        """`earlier` is None if no call is finished."""
        task = CONTEXT.caller()
        own = self.stacks.find(None if task is TRACING else task)
        if own and (seconds := self._close_in(own, token, error, earlier)) is not None:
            return seconds
        # A generator may be closed by another task or thread, and `toc` may come from another cell.
        for stack in (*self.stacks.this_thread().stacks(), *self.stacks.all()):
            if (seconds := self._close_in(stack, token, error, earlier)) is not None:
                return seconds
        return None

    def _close_in(
        self, stack: Stack, token: str, error: BaseException | None, earlier: float | None
    ) -> float | None:
        if stack.reentries:
            for index in range(len(stack.reentries) - 1, -1, -1):
                if (reentry := stack.reentries[index]).token == token:
                    del stack.reentries[index]
                    return self._close_reentry(stack, reentry, error, earlier)
        timer = stack.top
        while timer.path:
            if (timer.exit_token or timer.opened_as) == token:
                return self._close_timer(stack, timer, error, earlier)
            timer = timer.parent
        return None

    def _close_reentry(
        self, stack: Stack, reentry: Reentry, error: BaseException | None, earlier: float | None
    ) -> float:
        timer = reentry.timer
        if timer is None:
            return 0.0
        end = self.clock()
        seconds = end - reentry.start
        call = None if earlier is None else earlier + seconds
        self._store(stack, timer, reentry.start, end, 0.0, call, error, {})
        # Of nested steps the innermost counts. So one that was never closed holds up no later ones.
        stepped = False
        if timer.step_times is not None and error is None and call is not None and not reentry.encloses_step:
            timer.step_times.append(end)
            stepped = True
            if timer.details:
                timer.details.encloses_step = True
        if stepped or reentry.encloses_step:
            around = next((entry for entry in reversed(stack.reentries) if entry.timer is timer), None)
            if around is not None:
                around.encloses_step = True
        self._after_closing(stack, end, stepped)
        return seconds

    def _close_timer(
        self, stack: Stack, timer: Timer, error: BaseException | None, earlier: float | None
    ) -> float:
        if self._observed_at_edges:
            self._notify(lambda observer: observer.closing(stack, timer))
        end, start, details, thread = stack.clock(), timer.start, timer.details, stack.thread
        seconds = end - start
        is_step = error is None and earlier is not None and not (details and details.encloses_step)
        step_times = timer.step_times if is_step else None
        if step_times is not None and not thread.is_foreground:
            self._make_foreground(thread, end)
        stack.top = timer.parent if stack.top is timer else self._move_up(stack, timer, end)
        if details:
            timer.set_details(None)
        call = None if earlier is None else earlier + seconds
        self._store(stack, timer, start, end, seconds, call, error, details.notes if details else {})
        if details and details.overlap:
            timer.accumulator.add("total", -details.overlap)
            self.stacks.add_background(timer.path, details.overlap)
        if error is not None and not (thread.failure and thread.failure.explains(error)):
            thread.failure = Failure.of(error, Place(timer.path, seconds), self.progress.step)
        if step_times is not None:
            step_times.append(end)
        if timer.watched:
            self.progress.note_pause(timer, start)
        self._after_closing(stack, end, stepped=step_times is not None)
        return seconds

    def _move_up(self, stack: Stack, closing: Timer, now: float) -> Timer:
        """Move the sections that are open inside a closing one up a level, and return the new top."""
        inside = [timer for timer in stack.top.ancestry() if len(timer.path) > len(closing.path)]
        top = closing.parent
        for old in reversed(inside):
            new, details = self.child(stack, top, old.key), old.need_details()
            if top is closing.parent:
                details.overlap = now - old.start
            new.start = old.start
            new.set_details(details)
            old.set_details(None)
            top = new
        return top

    def _store(
        self,
        stack: Stack,
        timer: Timer,
        start: float,
        end: float,
        seconds: float,
        call: float | None,
        error: BaseException | None,
        notes: dict[Any, object],
    ) -> None:
        """Put a `Span` in the timer's accumulator, and tell the observers."""
        accumulator = timer.accumulator
        if call == seconds:
            timer.samples.append(seconds)
            if len(timer.samples) >= BATCH:
                accumulator.fold()
        else:
            accumulator.add("total", seconds)
            if call is not None:
                accumulator.add_call(call)
        if error is not None:
            accumulator.add("errors", 1)
        if self.observers:
            span = Span(start, end, seconds, call, error is not None)
            self._notify(lambda observer: observer.closed(stack, timer, span, notes.get(observer)))

    def after_fast_close(self, stack: Stack, timer: Timer, now: float) -> None:
        """The fast path has closed a call, and found that there is more to do."""
        for observer in self.observers:
            try:
                observer.called(stack, timer, now - timer.start, now)
            except Exception as error:
                self.drop_observer(observer, error)
        if timer.watched:
            self.progress.note_pause(timer, timer.start)
        if timer.step_times is not None or now >= self.due_at or stack is not stack.thread.stack:
            self._after_closing(stack, now, stepped=timer.step_times is not None)
        if len(timer.samples) >= BATCH:
            timer.accumulator.fold()
            if not timer.watched and isinstance(
                self.clock, BuiltinFunctionType
            ):  # a fake one may stand still
                unchecked = _UNCHECKED_SECONDS
                if timer.step_times is not None:
                    unchecked = min(unchecked, (self.progress.due_step - self.progress.step) * _FASTEST_STEP)
                timer.unchecked_until = min(self.check_at, now + unchecked)

    def _after_closing(self, stack: Stack, now: float, stepped: bool) -> None:
        thread = stack.thread
        thread.stack.last_closed = now
        if stack is not thread.stack and stack.is_empty:
            thread.take_back_stack(stack)
        if now >= self.due_at or (stepped and len(self.progress.step_times) >= self.progress.limit):
            self.run_due_work(now, stepped)

    # For adapters, which may learn what a section was only after it began

    def cancel(self, key: Key) -> bool:
        """Take back the foreground's innermost section as if it had not begun, if it has this key."""
        thread, timer = self.stacks.foreground, self.foreground_top
        if thread is None or timer.opened_as != key.token or timer is not self.innermost():
            return False
        # What closed inside it stays under its path, so those seconds are free for another section.
        thread.stack.top, thread.stack.last_closed = timer.parent, min(thread.stack.last_closed, timer.start)
        notes = timer.details.notes if timer.details else {}
        timer.set_details(None)
        self._notify(lambda observer: observer.cancelled(notes.get(observer)))
        return True

    def open_earlier(self, key: Key, since: float) -> None:
        """Open a section as of a past reading of the clock, or as near to it as counts no second twice."""
        around, since = self.foreground_top, max(since, self.untracked_since())
        self.open(self.claim_stack(), key)
        if (timer := self.foreground_top) is not around:
            timer.start, timer.made_at = min(timer.start, since), min(timer.made_at, since)
            self.on_began_earlier(timer.path)

    def note_jax_backlog(self) -> None:
        """What JAX is given from now until the next step is not the model's work."""
        if self.jax_backlog is None or self.jax_backlog[0] != self.progress.count:
            self.jax_backlog = (self.progress.count, set(map(id, jax_arrays_to_come())))

    def note_loader(self, loader: object, for_validation: bool = False) -> None:
        """Keep a torch DataLoader's settings, for the advice. A training loader's come first."""
        is_torch = any(kind.__name__ == "DataLoader" for kind in type(loader).__mro__)
        settings = vars(loader) if is_torch and not (for_validation and self.loader) else {}
        if type(settings.get("num_workers")) is int:
            self.loader = Loader(settings["num_workers"], bool(settings.get("persistent_workers")))

    def untracked_since(self) -> float:
        """When the foreground last opened or closed a section."""
        thread, top = self.stacks.foreground, self.foreground_top
        opened = top.start if top.path else self.progress.origin
        return max(opened, thread.stack.last_closed) if thread else opened

    # Steps, values and added time

    def add_time(self, key: Key, seconds: float) -> None:
        stack, now = self.stacks.added.stack, self.clock()
        timer = stack.root.children.get(key) or self.child(stack, stack.root, self._admit(stack.root, key))
        self._store(stack, timer, now - seconds, now, seconds, seconds, None, {})
        if now >= self.due_at:
            self.run_due_work(now, stepped=False)

    def prepare_step_by_hand(self) -> bool:
        """Make the caller the foreground, and `step()` the count. False if JAX is only tracing."""
        if CONTEXT.tracing():
            return False
        if not (thread := self.stacks.this_thread()).is_foreground:
            self._make_foreground(thread, self.clock())
        with LOCK:
            if not self.progress.by_hand:
                self.count_steps_by_hand()
                self.progress.begin(*self.progress.beginning)
            thread.stack.stepping = self if thread.is_foreground else None
        return True

    def count_steps_by_hand(self) -> None:
        self.set_step_key(None)
        self.progress.by_hand = True

    @property
    def has_own_steps(self) -> bool:
        """Whether steps are counted by `step()` or by a section."""
        return self.progress.by_hand or self._has_step_section

    def infer_step(self, steps: int = 1) -> None:
        """Count a step that an adapter saw, unless the program counts its own."""
        if self.has_own_steps:
            return
        thread, now = self.stacks.this_thread(), self.clock()
        if not thread.is_foreground:
            self._make_foreground(thread, now)
        self._has_inferred_steps = True
        if steps == 1:
            self.progress.step_times.append(now)
        else:
            self.progress.add_steps(steps, now)
        self._after_closing(thread.stack, now, stepped=True)

    def forget_inferred_steps(self) -> None:
        """They have proved not to be the loop's, so all until now is set-up."""
        if self._has_inferred_steps and not self.progress.by_hand:
            self._has_inferred_steps, self.units.inferred = False, {}
            self.progress.begin(self.progress.beginning[0], self.clock() - self.progress.origin)

    def _make_foreground(self, thread: ThreadState, now: float) -> None:
        if self.stacks.make_foreground(thread, self.progress.count == 0, now):
            self.watch_for_pauses()

    def record(self, key: Key, number: Any) -> None:
        """`number` is from `take_scalar`."""
        self.stacks.this_thread()
        key = self.values.add(key, number, allow_shortcut=not self.observers)
        if self.observers and type(number) is float:
            self._notify(lambda observer: observer.recorded(key, number))

    def count(self, name: str, amount: Any) -> None:
        number = None if CONTEXT.tracing() else take_scalar(name, amount)
        if type(number) is float and number < 0:
            raise ValueError(f"{name} must not be negative, not {amount!r}")
        if number is not None:
            timer = self.innermost()
            name = self.units.add(timer.accumulator, name, number)
            if self.observers and type(number) is float and math.isfinite(number):
                self._notify(lambda observer: observer.counted(timer.path, name, number))

    # Settings

    def set_clock(self, clock: Callable[[], float]) -> None:
        """Elapsed time and open sections carry over to the new clock."""
        if clock is not self.clock:
            with LOCK:
                self.progress.flush(self.foreground_top)
                self.drop_shortcuts()
                shift, self.clock = clock() - self.clock(), clock
                self.progress.shift(shift)
                self.stacks.change_clock(clock, shift)

    def set_step_key(self, key: Key | None) -> None:
        with LOCK:
            self.step_key = key
            self.drop_shortcuts()
            timers = [timer for stack in self.stacks.all() for timer in stack.timers]
            for timer in timers:
                timer.step_times = self.progress.step_times if timer.key == key else None
            self._has_step_section = any(timer.key == key for timer in timers)

    def watch_for_pauses(self) -> None:
        """Start looking for pauses afresh, among the foreground's timers."""
        with LOCK:
            self.progress.pauses.clear()
            for timer in self.stacks.foreground.stack.timers if self.stacks.foreground else ():
                if timer.key != self.step_key:
                    self.progress.pauses.watch(timer)

    def drop_shortcuts(self) -> None:
        """Call after any change that the fast path would not notice."""
        with LOCK:
            self.values.shortcuts.clear()
            for stack in self.stacks.all():
                stack.drop_shortcuts()

    # Observers

    def add_observer(self, observer: Observer) -> None:
        self._set_observers((*self.observers, observer))

    def remove_observer(self, observer: Observer) -> None:
        self._set_observers(tuple(other for other in self.observers if other is not observer))

    def drop_observer(self, observer: Observer, error: Exception) -> None:
        """Remove one that has failed, and say so."""
        reraise_if_from_handler(error)
        self.remove_observer(observer)
        warn_of_failure(f"{observer} failed and is now off", error)

    def _set_observers(self, observers: tuple[Observer, ...]) -> None:
        self.observers, self._observed_at_edges = observers, any(each.at_edges for each in observers)
        self.set_due_time(self.due_at)
        self.drop_shortcuts()

    def _notify(self, call: Callable[[Observer], object]) -> dict[object, object]:
        """Call each observer, and return what each one answered."""
        answers: dict[object, object] = {}
        for observer in self.observers:
            try:
                answers[observer] = call(observer)
            except Exception as error:
                self.drop_observer(observer, error)
        return answers

    # Work that falls due

    def set_due_time(self, reading: float) -> None:
        self.due_at, self.check_at = reading, -math.inf if self.observers else reading

    def run_due_work(self, now: float, stepped: bool) -> None:
        """Call `on_due`. A failure there is reported once, and never reaches the program."""
        try:
            try:
                self._on_due(now, stepped)
            finally:
                if stepped and self.progress.needs_flush:
                    self.progress.flush(self.foreground_top)
        except Exception as error:
            reraise_if_from_handler(error)
            if not self._has_warned:
                self._has_warned = True
                warn_of_failure("a report failed", error)

    def stop_due_work(self) -> None:
        """For a registry whose run is over, though sections that are open may still close in it."""
        self._on_due = lambda now, stepped: None
        self.set_due_time(math.inf)
        self.progress.set_due_step(math.inf)
