"""Which stack each thread and task uses, which thread is the foreground, and their figures together."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .._data.keys import Key, Path
from .._data.maps import PathMap
from .._data.tallies import Section, add_into, arrange
from .._threads import LOCK, native
from .accumulator import Accumulator
from .failures import Failure
from .timers import NO_TIMER, OFF, SLOW_PATH, Stack, Timer, no_task

_MAX_SPARE_STACKS = 1024
# What a finished thread or task left open is kept, up to this many, as a `toc` may come from elsewhere.
_MAX_ABANDONED = 256
_FIRST_SWEEP = 32


class _Lifetime:
    """Lives in thread-local storage, so that it is freed when its thread or greenlet ends.

    `threading.current_thread()` would not do: it makes a lasting entry for a thread that it did not start.
    """


class ThreadState:
    """One thread's stacks and figures.

    Its asyncio tasks use `stack` in turn. A task that finds it taken borrows another stack. Those are
    always background, and share one set of accumulators, so lending one costs next to nothing.
    """

    def __init__(self, registry: Any, lifetime: _Lifetime) -> None:
        self.ident: int = native.get_ident()
        self._lifetime = weakref.ref(lifetime)
        self._registry = registry
        self.is_foreground = False
        self.accumulators: dict[Path, Accumulator] = {}
        self.task_accumulators: dict[Path, Accumulator] = {}
        self.stack = self._new_stack(self.accumulators)
        # The borrowed stacks, by a weak reference to the task; and those that were given back.
        self.task_stacks: dict[object, Stack] = {}
        self._spare_stacks: list[Stack] = []
        self._sweep_at = _MAX_ABANDONED
        # The figures in `accumulators` lie between this reading of the clock and `stack.last_closed`.
        self.since: float = registry.clock()
        # The section that the latest exception came from.
        self.failure: Failure | None = None

    @property
    def is_alive(self) -> bool:
        return self._lifetime() is not None

    def stacks(self) -> list[Stack]:
        return [self.stack, *self.task_stacks.copy().values(), *self._spare_stacks]

    def accumulator(self, stack: Stack, path: Path) -> Accumulator:
        return _find(self.accumulators if stack is self.stack else self.task_accumulators, path)

    def lend_stack(self, task: Callable[[], object]) -> Stack:
        if len(self.task_stacks) >= self._sweep_at:
            for abandoned in [ref for ref in self.task_stacks if callable(ref) and not ref()][
                :-_MAX_ABANDONED
            ]:
                del self.task_stacks[abandoned]
            self._sweep_at = _MAX_ABANDONED + 2 * len(self.task_stacks)
        stack = self._spare_stacks.pop() if self._spare_stacks else self._new_stack(self.task_accumulators)
        self.task_stacks[task] = stack
        return stack

    def take_back_stack(self, stack: Stack) -> None:
        if self.task_stacks.pop(stack.task, None) and len(self._spare_stacks) < _MAX_SPARE_STACKS:
            self._spare_stacks.append(stack)

    def dismantle(self) -> None:
        """Break the cycles in an ended thread's state, so that it is freed with the collector off too."""
        for stack in self.stacks():
            stack.drop_shortcuts()
            for timer in (stack.root, *stack.timers):
                timer.children, timer.parent = {}, NO_TIMER
            stack.top = stack.root
        self.stack, self.task_stacks, self._spare_stacks = OFF, {}, []

    def _new_stack(self, accumulators: dict[Path, Accumulator]) -> Stack:
        return Stack(Timer(Key(""), None, _find(accumulators, ())), self, self._registry)


def _find(accumulators: dict[Path, Accumulator], path: Path) -> Accumulator:
    return accumulators.get(path) or accumulators.setdefault(path, Accumulator())


class Stacks:
    """All of a registry's threads.

    `local.stack` is the stack that the fast path uses in the calling thread.
    """

    def __init__(self, registry: Any) -> None:
        self._registry = registry
        self.local = threading.local()
        self._threads: dict[ThreadState, None] = {}
        self._sweep_at = _FIRST_SWEEP
        self.foreground: ThreadState | None = None
        # When the last section of an earlier foreground thread closed.
        self._accounted_until = -math.inf
        # Figures that belong to no thread any longer.
        self._settled_foreground: dict[Path, Section] = {}
        self._settled_background: dict[Path, Section] = {}
        self._settled_units: dict[str, float] = {}
        # Holds what `add_time` is given, from any thread. Nothing is ever open in it.
        self._lifetime = _Lifetime()
        self.added = self._add_thread(self._lifetime)

    def threads(self) -> list[ThreadState]:
        return list(self._threads.copy())

    def all(self) -> Iterator[Stack]:
        for thread in self.threads():
            yield from thread.stacks()

    def this_thread(self) -> ThreadState:
        """The calling thread. The first to ask is the foreground until another one steps."""
        local = self.local
        try:
            thread: ThreadState = local.thread
        except AttributeError:
            local.lifetime = _Lifetime()
            thread = local.thread = self._add_thread(local.lifetime)
            with LOCK:
                if self.foreground is None:
                    self.foreground, thread.is_foreground = thread, True
                    self._registry.note_first_use(thread.since)
        # While tasks overlap, only the registry can tell whose section is closing.
        local.stack = SLOW_PATH if thread.task_stacks else thread.stack
        return thread

    def find(self, task: object) -> Stack | None:
        """The stack that holds this task's sections; None if it would have to borrow one."""
        thread = self.this_thread()
        if thread.task_stacks and (borrowed := thread.task_stacks.get(_reference(task))):
            return borrowed
        own = thread.stack
        return own if task is None or own.top is own.root or own.task() is task else None

    def claim(self, task: object) -> Stack:
        """The stack in which this task's next section opens."""
        stack = self.find(task)
        if stack is None:
            stack = self.local.thread.lend_stack(_reference(task))
            self.local.stack = SLOW_PATH
        if stack.top is stack.root:
            stack.task = _reference(task)
        return stack

    def make_foreground(self, thread: ThreadState, first_step: bool, now: float) -> bool:
        """Make a thread that is stepping the foreground, unless a second would then count twice."""
        with LOCK:
            former = self.foreground
            assert former is not None
            began = min((timer.start for timer in thread.stack.top.ancestry()), default=now)
            accounted = max(self._accounted_until, former.stack.last_closed)
            if first_step and thread.since < accounted:
                former.is_foreground = False  # it was first only by chance, as a prefetching thread may be
            elif first_step or (former.stack.is_empty and accounted <= began):
                self._settle(former)
                former.is_foreground, former.since = False, now
                self._accounted_until = accounted
                if thread.since < accounted:
                    self._settle(thread)
            else:
                return False
            self.foreground, thread.is_foreground = thread, True
            former.stack.drop_shortcuts()
            return True

    def add_background(self, path: Path, seconds: float) -> None:
        with LOCK:
            add_into(self._settled_background, [(path, Section(total=seconds))])

    def read(self, clock: Callable[[], float]) -> tuple[float, PathMap[Section], dict[Path, Section]]:
        """The time, and the foreground and background figures up to it."""
        with LOCK:
            self._sweep()
            foreground, background = dict(self._settled_foreground), dict(self._settled_background)
            groups = []
            for thread in self.threads():
                own = foreground if thread.is_foreground else background
                groups.append((own, _folded(thread.accumulators), [thread.stack]))
                groups.append((background, _folded(thread.task_accumulators), thread.stacks()[1:]))
            # Closed calls are read first, so one that another thread ends meanwhile is not counted twice.
            starts = [[entry for stack in stacks for entry in _open_calls(stack)] for _, _, stacks in groups]
            now = clock()
            for (figures, closed, _), open_calls in zip(groups, starts, strict=True):
                for path, start in open_calls:
                    seconds = max(0.0, now - start)
                    call = Section(total=seconds, open_calls=1, open_time=seconds)
                    closed[path] = section + call if (section := closed.get(path)) else call
                add_into(figures, ((path, section) for path, section in closed.items() if path and section))
            return now, arrange(foreground), background

    def units(self) -> dict[str, float]:
        """The totals of `count`, in and outside sections."""
        with LOCK:
            totals = dict(self._settled_units)
            for thread in self.threads():
                for accumulators in (thread.accumulators, thread.task_accumulators):
                    for accumulator in accumulators.copy().values():
                        add_into(totals, accumulator.counted().items())
            return totals

    def foreground_totals(self, now: float) -> dict[Path, float]:
        """Each foreground path's time up to now. It is much cheaper than `read`, since nothing is folded."""
        with LOCK:
            totals = {path: section.total for path, section in self._settled_foreground.items()}
            if (thread := self.foreground) is not None:
                closed = thread.accumulators.copy().items()
                add_into(totals, ((path, accumulator.seconds()) for path, accumulator in closed if path))
                add_into(totals, ((path, max(0.0, now - start)) for path, start in _open_calls(thread.stack)))
            return totals

    def restore(
        self,
        now: float,
        foreground: dict[Path, Section],
        background: dict[Path, Section],
        units: dict[str, float],
    ) -> None:
        """Put these in place of every figure. Open sections start again from now."""
        with LOCK:
            for thread in self.threads():
                self._settle(thread)
            for stack in self.all():
                for timer in stack.top.ancestry():
                    timer.start, timer.need_details().overlap = now, 0.0
            self._settled_foreground, self._settled_background = dict(foreground), dict(background)
            self._settled_units = dict(units)

    def change_clock(self, clock: Callable[[], float], shift: float) -> None:
        """Move to a clock that reads `shift` more."""
        for thread in self.threads():
            thread.since, thread.stack.last_closed = thread.since + shift, thread.stack.last_closed + shift
        for stack in self.all():
            stack.clock = clock
            for timer in stack.timers:
                timer.made_at += shift
            for timer in stack.top.ancestry():
                timer.start += shift

    def skip(self, seconds: float) -> None:
        """The foreground, with nothing open, has been idle for this long: move its past up to now."""
        if thread := self.foreground:
            thread.since, thread.stack.last_closed = (
                thread.since + seconds,
                thread.stack.last_closed + seconds,
            )
            for timer in thread.stack.timers:
                timer.made_at += seconds

    def _add_thread(self, lifetime: _Lifetime) -> ThreadState:
        thread = ThreadState(self._registry, lifetime)
        with LOCK:
            if len(self._threads) >= self._sweep_at:
                self._sweep()
            self._threads[thread] = None
        return thread

    def _settle(self, thread: ThreadState) -> None:
        """Move a thread's closed calls out of its accumulators."""
        own = self._settled_foreground if thread.is_foreground else self._settled_background
        for figures, accumulators in (
            (own, thread.accumulators),
            (self._settled_background, thread.task_accumulators),
        ):
            for path, accumulator in accumulators.copy().items():
                if section := accumulator.take():
                    add_into(self._settled_units, section.units.items())
                    if path:
                        add_into(figures, [(path, section)])

    def _sweep(self) -> None:
        """Forget the threads that have ended, and keep their figures."""
        ended = [thread for thread in self._threads if not thread.is_alive and thread is not self.foreground]
        abandoned = [thread for thread in ended if not all(stack.is_empty for stack in thread.stacks())]
        kept = set(abandoned[-_MAX_ABANDONED:])
        for thread in ended:
            if thread not in kept:
                self._settle(thread)
                self._threads.pop(thread, None)
                thread.dismantle()
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._threads))


def _folded(accumulators: dict[Path, Accumulator]) -> dict[Path, Section | None]:
    return {path: accumulator.fold() for path, accumulator in accumulators.copy().items()}


def _open_calls(stack: Stack) -> Iterator[tuple[Path, float]]:
    for timer in stack.top.ancestry():
        details = timer.details
        yield timer.path, timer.start + (details.overlap if details else 0.0)


def _reference(task: object) -> Callable[[], object]:
    return no_task if task is None else weakref.ref(task)
