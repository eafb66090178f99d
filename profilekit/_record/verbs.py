"""The recording calls, shared by `Profiler` and the module-level functions."""

from __future__ import annotations

import contextlib
import enum
import sys
import time
from collections.abc import Callable, Iterable, Iterator

from .._data.arguments import to_seconds, whole_number
from .._data.keys import MAX_NAMES, KeyLike, Stat, to_key
from .._imports import import_late
from .block import Block, Link, WaitingDecorator
from .compilers import when_compiled
from .context import CONTEXT
from .devices import take_scalar
from .timers import BATCH, MAX_REENTRIES, OFF, SLOW_PATH, SWITCHED_OFF

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, SupportsFloat, TypeVar, overload

    F = TypeVar("F", bound="Callable[..., Any] | classmethod[Any, Any, Any] | property")
    I = TypeVar("I", bound=Iterable[Any])  # noqa: E741


# `True` and `1.0` equal it too, and must be checked like any other number.
_ONE = 1


def _untracked(self: object, key: object, wait: bool = False) -> object:
    # Dynamo keeps its graph across this one context manager only.
    return key if callable(key) else contextlib.nullcontext()


class Verbs:
    """Checks each call's arguments, and takes it to the registry that its link leads to."""

    def __init__(self) -> None:
        self._link = Link(self._block, self._decorate, self._on_first_use)
        # By type, then by text or name: members hash slowly, and those of two IntEnums compare equal.
        self._by_text: dict[Any, Block] = {}
        self._blocks: dict[type, dict[Any, Block]] = {str: self._by_text}
        # The same blocks by the `id` of the key that each was made for, which `_keys` keeps alive.
        self._by_id: dict[int, Block] = {}
        self._keys: list[object] = []
        self._room_for_blocks = 4 * MAX_NAMES

    def _block(self, key: Any) -> Block:
        """The block for a key. Stored pickles call this by name."""
        kind = type(key)
        try:
            return self._blocks[kind][key if kind is str else key._name_]
        except (KeyError, AttributeError):
            plain = to_key(key)
        name = key._name_ if isinstance(key, enum.Enum) else key
        if name is None or self._room_for_blocks <= 0:
            return Block(self._link, plain)
        blocks = self._blocks.setdefault(kind, {})
        if name not in blocks:
            self._room_for_blocks -= 1
            self._keys.append(key)
            self._by_id[id(key)] = blocks.setdefault(name, Block(self._link, plain, is_kept=True))
        return blocks[name]

    def _on_first_use(self) -> None:
        """Connect the link to a run, if that is not done when the object is made."""

    def _decorate(self, block: Block, function: Any, wait: bool) -> Any:
        if sys.is_finalizing():  # nothing can be imported or reported any more
            return function
        from .decorators import decorate

        return decorate(block, function, wait)

    if TYPE_CHECKING:

        @overload
        def track(self, key: KeyLike, *, wait: bool = False) -> Block: ...
        @overload
        def track(self, key: F, *, wait: bool = False) -> F: ...

    @when_compiled(_untracked)
    def track(self, key: Any, wait: bool = False) -> Any:
        """Time a `with` block, or each call of what it decorates. Bare `@track` uses the name.

        Sections nest by path. A generator is charged for its own work, not its consumer's.
        With `wait=True` a decorated function also waits for the device to compute its result.
        """
        if not wait:  # `_block`'s look-up, without the call
            try:
                return self._by_text[key] if type(key) is str else self._blocks[type(key)][key._name_]
            except (KeyError, AttributeError):
                pass
        if not isinstance(key, KeyLike) and (name := _name_of(key)):
            return self._decorate(self._block(name), key, wait)
        return WaitingDecorator(self._block(key)) if wait else self._block(key)

    @when_compiled(lambda self, iterable, key=None: iterable)
    def iterate(self, iterable: I, key: KeyLike = Stat.DATA_LOAD) -> I:
        """Time the wait for each item. Starting and exhausting a pass add time but no call.

        The result can be looped over as often as the original, and has its `len()` and attributes.
        """
        if sys.is_finalizing():
            return iterable
        import_late(f"{__package__}.proxies")
        from .proxies import TrackedIterable, TrackedIterator

        block = self._block(key)
        if not isinstance(iterable, Iterable) and not hasattr(iterable, "__getitem__"):
            raise TypeError(f"iterate needs an iterable, not {type(iterable).__name__}")
        proxy = TrackedIterator if isinstance(iterable, Iterator) else TrackedIterable
        return proxy(iterable, block)  # type: ignore[return-value]

    @when_compiled()
    def tic(self, key: KeyLike) -> None:
        """Open a section that `toc` will close, for hooks whose start and end are apart."""
        block = self._by_id.get(id(key)) or self._block(key)
        block.__enter__()
        if block.link.local is SWITCHED_OFF and len(self._link.loose_tics) < MAX_NAMES:
            starts = self._link.loose_tics.setdefault(block.token, [])
            starts.append(time.perf_counter())
            del starts[:-MAX_REENTRIES]

    @when_compiled(lambda self, key: 0.0)
    def toc(self, key: KeyLike) -> float:
        """Close the section that `tic` opened, and return its seconds."""
        block = self._by_id.get(id(key)) or self._block(key)
        stack = block.stack
        if stack.top.exit_token is block.token or (stack := block.fast_stack()).top.exit_token == block.token:
            start = stack.top.start
            block.__exit__(None, None, None)
            return stack.last_closed - start
        registry = self._link.find_registry()
        if registry and (seconds := registry.close(block.key)) is not None:
            return seconds
        if starts := self._link.loose_tics.get(block.token):
            return time.perf_counter() - starts.pop()
        if registry:
            raise ValueError(f"toc({key!r}) has no matching tic")
        return 0.0

    @when_compiled()
    def add_time(self, key: KeyLike, seconds: SupportsFloat) -> None:
        """Add a duration that was measured elsewhere. It is background, and never a step."""
        block = self._block(key)
        if type(seconds) is not float or not 0 <= seconds < 1e300:
            seconds = to_seconds("seconds", seconds)
        if (registry := self._link.find_registry()) and not CONTEXT.tracing():
            registry.add_time(block.key, seconds)

    @when_compiled()
    def record(self, key: KeyLike, value: SupportsFloat) -> None:
        """Note a value such as the loss: a number, or a one-element numpy, torch or JAX array.

        A tensor's autograd graph is let go, and a number on a device is read later, in a batch.
        """
        block = self._by_id.get(id(key)) or self._block(key)
        registry = self._link.registry or self._link.find_registry()
        if registry is None or (CONTEXT.must_check and CONTEXT.tracing()):
            return
        number = value if type(value) is float else take_scalar(block.key.label, value)
        unfolded = registry.values.shortcuts.get(block.token)
        if unfolded is not None and type(number) is float and len(unfolded) < BATCH:
            unfolded.append(number)
        elif number is not None:
            registry.record(block.key, number)
        now = registry.clock()
        if now >= registry.due_at:
            registry.run_due_work(now, False)

    @when_compiled()
    def count(self, /, **units: SupportsFloat) -> None:
        """Add work done, such as `samples=64, tokens=8192`. Reports show it as rates."""
        try:
            stack = self._link.local.stack
        except AttributeError:
            stack = SLOW_PATH
        if stack is OFF or (registry := stack.registry or self._link.find_registry()) is None:
            return
        in_own_stack = stack is not SLOW_PATH and not (
            CONTEXT.must_check and not CONTEXT.is_caller(stack.task())
        )
        counted: Any = stack.top.accumulator.units if in_own_stack and not registry.observers else ()
        for name in units:
            amount = units[name]
            if name in counted and type(amount) is int and amount >= 0:
                counted[name] += amount
            else:
                registry.count(name, amount)
        now = registry.clock()
        if now >= registry.due_at:
            registry.run_due_work(now, False)

    @when_compiled()
    def step(self, n: int = 1) -> None:
        """Advance by `n` steps, samples or tokens. From the first call on, only these calls count."""
        try:
            stack = self._link.local.stack
        except AttributeError:
            stack = SLOW_PATH
        registry = stack.stepping
        if n is not _ONE or registry is None or (CONTEXT.must_check and CONTEXT.tracing()):
            n = n if type(n) is int and n >= 0 else whole_number("the n of step(n)", n)
            if registry is None or CONTEXT.tracing():
                registry = None if stack is OFF else self._link.find_registry()
                if registry is None or not registry.prepare_step_by_hand():
                    return
            if not n:
                return
        progress, clock = registry.progress, registry.clock
        times, now = progress.step_times, clock()
        if n == 1:
            times.append(now)
        else:
            progress.add_steps(n, now)
        if now >= registry.due_at or len(times) >= progress.limit:
            registry.run_due_work(now, True)


def _name_of(target: Any) -> str | None:
    """The name of something that bare `@track` can decorate."""
    for wrapped in ("fget", "__func__", "func"):
        target = getattr(target, wrapped, target)
    if not callable(target) or isinstance(target, enum.EnumMeta):
        return None
    return str(getattr(target, "__name__", type(target).__name__))
