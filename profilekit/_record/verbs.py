"""The recording calls, shared by `Profiler` and the module-level functions."""

from __future__ import annotations

import contextlib
import enum
import time
from collections.abc import Callable, Iterable, Iterator

from .._data.arguments import whole_number
from .._data.keys import MAX_NAMES, KeyLike, Stat, to_key
from . import context, numbers
from .block import Block, Port, WaitingDecorator
from .compilers import when_compiled
from .nodes import BATCH, DETOUR, MAX_REENTRIES, NOT_STARTED, OFF, SWITCHED_OFF

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, SupportsFloat, TypeVar, overload

    from .recorder import Recorder

    F = TypeVar("F", bound="Callable[..., Any] | classmethod[Any, Any, Any] | property")
    I = TypeVar("I", bound=Iterable[Any])  # noqa: E741


def _untracked(self: object, key: object, wait: bool = False) -> object:
    # Dynamo keeps its graph across this one context manager only.
    return key if callable(key) else contextlib.nullcontext()


class Verbs(Port):
    def __init__(self) -> None:
        self._local = NOT_STARTED
        self._connected: Recorder | None = None
        # By type, then by text or name: members hash slowly, and those of two IntEnums compare equal.
        self._by_text: dict[Any, Block] = {}
        self._blocks: dict[type, dict[Any, Block]] = {str: self._by_text}
        self._room_for_blocks = 4 * MAX_NAMES
        # Starts of `tic`s that no recorder holds, so that `toc` still gives seconds.
        self._loose_tics: dict[str, list[float]] = {}

    def _block(self, key: Any) -> Block:
        kind = type(key)
        try:
            return self._blocks[kind][key if kind is str else key._name_]
        except (KeyError, AttributeError):
            plain = to_key(key)
        name = key._name_ if isinstance(key, enum.Enum) else key
        if name is None or self._room_for_blocks <= 0:
            return Block(self, plain)
        blocks = self._blocks.setdefault(kind, {})
        self._room_for_blocks -= name not in blocks
        return blocks.setdefault(name, Block(self, plain, cached=True))

    def _switch(self, recorder: Recorder | None) -> None:
        """Record into another run, or into none. What is open in this one can still be `toc`ed."""
        former = self._connected
        if former is not None and former is not recorder:
            self._loose_tics = former.open_since(time.perf_counter())
        self._connected = recorder
        self._local = recorder.lanes.local if recorder else SWITCHED_OFF

    def _recorder(self) -> Recorder | None:
        return self._connected

    def _decorate(self, block: Block, function: Any, wait: bool = False) -> Any:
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
        from .proxies import TrackedIterable, TrackedIterator

        block = self._block(key)
        if not isinstance(iterable, Iterable) and not hasattr(iterable, "__getitem__"):
            raise TypeError(f"iterate needs an iterable, not {type(iterable).__name__}")
        proxy = TrackedIterator if isinstance(iterable, Iterator) else TrackedIterable
        return proxy(iterable, block)  # type: ignore[return-value]

    @when_compiled()
    def tic(self, key: KeyLike) -> None:
        """Open a section that `toc` will close, for hooks whose start and end are apart."""
        block = self._block(key)
        block.__enter__()
        if self._local is SWITCHED_OFF and len(self._loose_tics) < MAX_NAMES:
            starts = self._loose_tics.setdefault(block.token, [])
            starts.append(time.perf_counter())
            del starts[:-MAX_REENTRIES]

    @when_compiled(lambda self, key: 0.0)
    def toc(self, key: KeyLike) -> float:
        """Close the section that `tic` opened, and return its seconds."""
        block = self._block(key)
        lane = block.own_lane()
        if lane.top.exit_token == block.token:
            start = lane.top.start
            block.__exit__(None, None, None)
            return lane.last - start
        recorder = self._recorder()
        if recorder and (seconds := recorder.close(block.key)) is not None:
            return seconds
        if starts := self._loose_tics.get(block.token):
            return time.perf_counter() - starts.pop()
        if recorder:
            raise ValueError(f"toc({key!r}) has no matching tic")
        return 0.0

    @when_compiled()
    def add_time(self, key: KeyLike, seconds: SupportsFloat) -> None:
        """Add a duration that was measured elsewhere. It is background, and never a step."""
        block = self._block(key)
        if type(seconds) is not float or not 0 <= seconds < 1e300:
            from .._data.arguments import to_seconds

            seconds = to_seconds("seconds", seconds)
        if (recorder := self._recorder()) and not context.tracing():
            recorder.add_time(block.key, seconds)

    @when_compiled()
    def record(self, key: KeyLike, value: SupportsFloat) -> None:
        """Note a value such as the loss: a number, or a one-element numpy, torch or JAX array.

        A tensor's autograd graph is let go, and a number on a device is read later, in a batch.
        """
        block = self._block(key)
        recorder = self._connected or self._recorder()
        if recorder is None or (context.unusual and context.tracing()):
            return
        number = value if type(value) is float else numbers.take(block.key.label, value)
        fresh = recorder.values.shortcuts.get(block.token)
        if fresh is not None and type(number) is float and len(fresh) < BATCH:
            fresh.append(number)
        elif number is not None:
            recorder.record(block.key, number)
        now = recorder.clock()
        if now >= recorder.due:
            recorder.attend(now, False)

    @when_compiled()
    def count(self, /, **units: SupportsFloat) -> None:
        """Add work done, such as `samples=64, tokens=8192`. Reports show it as rates."""
        try:
            lane = self._local.lane
        except AttributeError:
            lane = DETOUR
        if lane is OFF or (recorder := self._recorder() if lane is DETOUR else lane.recorder) is None:
            return
        here = lane.top.units
        plain = not (recorder.probes or (context.unusual and not context.is_owner(lane.task())))
        for name in units:
            amount = units[name]
            if plain and type(amount) is int and amount >= 0 and name in here:
                here[name] += amount
                recorder.units.totals[name] += amount
            else:
                recorder.count(name, amount)
        now = recorder.clock()
        if now >= recorder.due:
            recorder.attend(now, False)

    @when_compiled()
    def step(self, n: int = 1) -> None:
        """Advance by `n` steps, samples or tokens. From the first call on, only these calls count."""
        if type(n) is not int or n < 0:
            n = whole_number("the n of step(n)", n)
        try:
            lane = self._local.lane
        except AttributeError:
            lane = DETOUR
        if lane.foreground and lane.recorder.progress.by_hand and not (context.unusual and context.tracing()):
            recorder = lane.recorder
        elif lane is OFF or (recorder := self._recorder()) is None or not recorder.prepare_step():
            return
        if n:
            progress = recorder.progress
            now = recorder.clock()
            progress.base = reached = progress.base + n
            progress.positions += (reached,)  # not a call, so no other thread can come between
            marks = progress.marks
            marks.append(now)
            if reached >= progress.due_step or now >= recorder.due or len(marks) >= progress.limit:
                recorder.attend(now, True)


def _name_of(target: Any) -> str | None:
    """The name of something that bare `@track` can decorate."""
    for wrapped in ("fget", "__func__", "func"):
        target = getattr(target, wrapped, target)
    if not callable(target) or isinstance(target, enum.EnumMeta):
        return None
    return str(getattr(target, "__name__", type(target).__name__))
