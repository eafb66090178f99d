"""What `track(key)` returns, with the fast path: a section that nests plainly on a known path.

The fast path is written out in `__enter__` and `__exit__`, and rests on three caches:

1. Shortcuts. Once the registry has opened a path for a block and found nothing unusual, the parent
   timer maps that block to the timer, and the block remembers the last timer that it used. Opening
   is then one comparison. `Stack.drop_shortcuts` undoes both.
2. `Block.stack`. While only one stack has opened a block, closing needs no thread-local look-up.
3. `Timer.unchecked_until`. In a tight loop nothing can fall due for some milliseconds, so closing
   skips the checks until then.

Whenever a cache misses, the call goes to the registry, which handles every case.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from types import TracebackType

from .._data.keys import Key
from .._threads import LOCK
from .compilers import never_compiled, when_compiled
from .context import CONTEXT
from .interrupts import try_covers_entry
from .timers import BATCH, NO_TIMER, NOT_STARTED, OFF, SLOW_PATH, SWITCHED_OFF, Stack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from .registry import Registry

    F = TypeVar("F")


@never_compiled
class Link:
    """Leads a profiler's blocks to its registry of the moment, so that decorators outlive runs."""

    __slots__ = ("decorate", "find_block", "local", "loose_tics", "on_first_use", "registry")

    def __init__(
        self,
        find_block: Callable[[Key], Block],
        decorate: Callable[[Block, Any, bool], Any],
        on_first_use: Callable[[], object],
    ) -> None:
        self.find_block, self.decorate, self.on_first_use = find_block, decorate, on_first_use
        self.reset()

    def reset(self) -> None:
        """Go back to the state before the first use."""
        self.registry: Registry | None = None
        # Its `stack` is the calling thread's stack for the fast path.
        self.local: Any = NOT_STARTED
        # The starts of `tic`s that no registry holds, by token, so that `toc` still gives seconds.
        self.loose_tics: dict[str, list[float]] = {}

    def find_registry(self) -> Registry | None:
        """None if the run is disabled or finished."""
        if self.local is NOT_STARTED:
            self.on_first_use()
        return self.registry

    def switch(self, registry: Registry | None) -> None:
        """Record into another registry, or into none."""
        if self.registry is not None and self.registry is not registry:
            self.loose_tics = self.registry.open_starts(time.perf_counter())
        self.registry = registry
        self.local = registry.stacks.local if registry else SWITCHED_OFF


class Block:
    """A context manager and a decorator. It holds no state of a call, so anything may share it."""

    __slots__ = ("is_kept", "key", "link", "registry", "stack", "timer", "token")

    def __init__(self, link: Link, key: Key, is_kept: bool = False) -> None:
        self.link = link
        self.key = key
        # A block that is made for a single use gets no shortcut, which would keep it alive.
        self.is_kept = is_kept
        self.token = sys.intern(key.token) if is_kept else key.token
        self.timer: Any = NO_TIMER
        # The only stack of `registry` that has opened this block; SLOW_PATH if there are more.
        self.stack = SLOW_PATH
        self.registry: Registry | None = None

    @when_compiled()
    def __enter__(self) -> None:
        try:
            stack = self.link.local.stack
        except AttributeError:
            stack = SLOW_PATH
        timer = self.timer
        if timer.shortcut_parent is not stack.top:
            if stack is OFF:
                return
            timer = stack.top.shortcuts.get(self)
            if timer is None:
                return self._open()
            self.timer = timer
        if CONTEXT.must_check and not CONTEXT.is_caller(stack.task()):
            return self._open()
        clock = stack.clock  # calling it as a method is slower
        timer.start = clock()
        stack.top = timer

    def _open(self) -> None:
        registry = self.link.registry or self.link.find_registry()
        if registry is not None:
            stack = registry.claim_stack()
            if self.registry is not registry or (self.stack is not stack and self.stack is not SLOW_PATH):
                with LOCK:
                    is_first = self.registry is not registry
                    self.stack = stack if is_first and stack and stack is stack.thread.stack else SLOW_PATH
                    self.registry = registry
            registry.open(stack, self.key, self if self.is_kept else None)

    @when_compiled()
    @try_covers_entry
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            stack = self.stack
            timer = stack.top
            if timer.exit_token is not self.token or kind is not None:
                try:
                    stack = self.link.local.stack
                except AttributeError:
                    stack = SLOW_PATH
                if stack is OFF:
                    return
                timer = stack.top
                if timer.exit_token != self.token or kind is not None:
                    self.close(error)
                    return
            clock = stack.clock
            stack.last_closed = end = clock()
        except BaseException as interrupt:
            self.close_interrupted(interrupt)
            raise
        stack.top = timer.parent
        timer.samples.append(end - timer.start)
        if timer.step_times is not None:
            timer.step_times.append(end)
        if end >= timer.unchecked_until:
            registry = stack.registry
            if (
                end >= registry.check_at
                or timer.watched
                or len(timer.samples) >= BATCH
                or (timer.step_times is not None and len(timer.step_times) >= registry.progress.limit)
            ):
                registry.after_fast_close(stack, timer, end)

    def fast_stack(self) -> Stack:
        """The stack in which the caller has it open, as far as the fast path can tell."""
        return getattr(self.link.local, "stack", SLOW_PATH) if self.stack is SLOW_PATH else self.stack

    @when_compiled(lambda *args, **kwargs: 0.0)
    def close(self, error: BaseException | None = None, earlier: float = 0.0) -> float:
        """`Registry.close`. It returns 0 if there is nothing to close."""
        registry = self.link.registry
        if isinstance(error, GeneratorExit):  # the consumer stopped early, which is no failure
            error = None
        return (registry.close(self.key, error, earlier) or 0.0) if registry else 0.0

    @when_compiled(lambda *args, **kwargs: 0.0)
    def suspend(self, error: BaseException | None = None) -> float:
        """`Registry.suspend`, with a fast path for each item of a generator."""
        stack = self.fast_stack()
        timer, registry = stack.top, stack.registry
        if timer.exit_token != self.token or error is not None or timer.watched or registry.observers:
            registry = self.link.registry
            return (registry.suspend(self.key, error) or 0.0) if registry else 0.0
        stack.last_closed = end = stack.clock()
        stack.top = timer.parent
        seconds: float = end - timer.start
        timer.accumulator.add("total", seconds)
        if end >= registry.due_at:
            registry.run_due_work(end, False)
        return seconds

    @when_compiled()
    def end_pass(self) -> None:
        """Suspend a fetch that has found its loader exhausted."""
        timer = self.link.registry.innermost() if self.link.registry else NO_TIMER
        seconds = self.suspend()
        if timer.key == self.key:
            timer.accumulator.add("last_wait", seconds)

    @when_compiled()
    def close_interrupted(self, error: BaseException, earlier: float = 0.0) -> None:
        """`Registry.close_interrupted`."""
        if registry := self.link.registry:
            registry.close_interrupted(self.key, error, earlier)

    def __call__(self, function: F) -> F:
        decorated: F = self.link.decorate(self, function, False)
        return decorated

    def __reduce__(self) -> tuple[Callable[..., Block], tuple[Any, ...]]:
        return self.link.find_block, (self.key,)


class WaitingDecorator:
    """What `track(key, wait=True)` returns."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def __call__(self, function: F) -> F:
        decorated: F = self._block.link.decorate(self._block, function, True)
        return decorated

    def __enter__(self) -> None:
        raise TypeError("wait=True waits for a function's result; for `with` blocks use the option sync=True")

    def __exit__(self, *exception: object) -> None:
        """Never reached; `with` looks for it before it calls `__enter__`."""
