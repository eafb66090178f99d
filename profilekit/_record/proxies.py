"""Stand-ins for objects, which pass on everything but the one thing that they time."""

from __future__ import annotations

import copy
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import wrapt

from .._data.keys import EVAL
from .._errors import ignoring
from . import compilers
from .block import Block
from .timers import Timer

# `model = track(key)(model).to(device)` must not lose the timing.
_RETURN_THE_MODULE = {"to", "cuda", "cpu", "half", "float", "bfloat16", "train", "eval", "requires_grad_"}


class _NoLength(TypeError, AttributeError):
    """What `len` and `hasattr` each expect."""


class _Proxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """wrapt's proxies refuse to be copied or pickled; these go wherever the original can."""

    def __init__(self, wrapped: Any, *settings: Any) -> None:
        super().__init__(wrapped)
        self._self_settings = settings

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.__wrapped__, *self._self_settings)

    def __copy__(self) -> Any:
        return type(self)(copy.copy(self.__wrapped__), *self._self_settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return type(self)(copy.deepcopy(self.__wrapped__, memo), *self._self_settings)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __enter__(self) -> Any:
        return self._in_place_of_original(self.__wrapped__.__enter__())

    @property
    def __len__(self) -> Any:
        """wrapt's is always there, which misleads `hasattr`."""
        try:
            return self.__wrapped__.__len__
        except AttributeError:
            raise _NoLength(f"object of type {type(self.__wrapped__).__name__!r} has no len()") from None

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name in _RETURN_THE_MODULE and callable(found):
            return lambda *args, **kwargs: self._in_place_of_original(found(*args, **kwargs))
        return found

    def _in_place_of_original(self, result: Any) -> Any:
        return self if result is self.__wrapped__ else result


class TrackedCallable(_Proxy):
    """A module, a class, a partial, a jitted function: anything callable but a plain function."""

    def __init__(self, wrapped: Any, block: Block, timed: Callable[..., Any], wait: bool) -> None:
        super().__init__(wrapped, block, timed, wait)
        self._self_call = timed(block, wrapped, wait)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_call(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        bind = getattr(type(self.__wrapped__), "__get__", None)
        bound = bind(self.__wrapped__, instance, owner) if bind else self.__wrapped__
        return self if bound is self.__wrapped__ else TrackedCallable(bound, *self._self_settings)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(subclass, self.__wrapped__)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Used as a decorator, we have taken the name under which pickle would look for the original.
        return self.__qualname__ if is_known_by_name(self) else super().__reduce_ex__(protocol)


def is_known_by_name(thing: Any) -> bool:
    found: Any = sys.modules.get(getattr(thing, "__module__", ""))
    for part in getattr(thing, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is thing


compilers.skip(TrackedCallable.__call__.__code__)


class _ClaimsNothing(type(_Proxy)):  # type: ignore[misc]
    """Hides a proxy's methods from checks such as `isinstance(x, Sized)`, which then go by the original."""

    @property
    def __mro__(cls) -> tuple[type, ...]:
        return (object,)


class TrackedIterable(_Proxy, metaclass=_ClaimsNothing):
    """What `iterate` returns for a loader: each pass over it is timed."""

    def __iter__(self) -> Iterator[Any]:
        (block,) = self._self_settings
        iterator, seconds = _timed_iter(self.__wrapped__, block)
        return TrackedIterator(iterator, block, seconds, self.__wrapped__)


class TrackedIterator(_Proxy, metaclass=_ClaimsNothing):
    """Times each item. `start_up` is what it took to get this iterator from `source`."""

    def __init__(self, iterator: Any, block: Block, start_up: float = 0.0, source: Any = None) -> None:
        super().__init__(iterator, block)
        self._self_pass = _Pass(iterator, block, start_up, source)

    def __iter__(self) -> Iterator[Any]:
        # A loader that is its own iterator starts its next epoch here, and may return another iterator.
        this, wrapped = self._self_pass, self.__wrapped__
        if type(wrapped) is types.GeneratorType:
            return self
        iterator, seconds = _timed_iter(wrapped, this.block)
        if iterator is not wrapped:
            return TrackedIterator(iterator, this.block, seconds, wrapped)
        if this.start_up is not None or this.exhausted:
            this.start_up, this.exhausted = (this.start_up or 0.0) + seconds, False
        return self

    def __next__(self) -> Any:
        this = self._self_pass
        block, start_up, is_closed = this.block, this.start_up, False
        try:
            block.__enter__()
            try:
                item = next(this.iterator) if start_up is None else this.first_item()
            except StopIteration:
                block.end_pass()
                is_closed = this.exhausted = True
                raise
            except BaseException as error:
                block.close(error)
                is_closed = True
                raise
            if start_up:  # the wait for the first item began with the pass
                block.close(None, start_up)
                return item
        except BaseException as error:
            if not is_closed:  # Ctrl-C came between the lines above
                block.close_interrupted(error)
            raise
        block.__exit__(None, None, None)
        return item


def _timed_iter(iterable: Any, block: Block) -> tuple[Iterator[Any], float]:
    """`iter(iterable)` and the seconds that it took, which add to the section's time but are no call."""
    try:
        block.__enter__()
        try:
            iterator = iter(iterable)
        except Exception as error:
            block.suspend(error)
            raise
        return iterator, block.suspend()
    except BaseException as interrupt:
        block.close_interrupted(interrupt)
        raise


class _Pass:
    """One pass over an iterable. Its first item is noted apart, as a loader's workers start for it."""

    __slots__ = ("block", "exhausted", "iterator", "source", "start_up")

    def __init__(self, iterator: Iterator[Any], block: Block, start_up: float, source: Any) -> None:
        self.iterator = iterator
        self.block = block
        self.source = source
        # None once the first item has been asked for.
        self.start_up: float | None = start_up
        self.exhausted = False

    def first_item(self) -> Any:
        """Call with the block open."""
        start_up, self.start_up = self.start_up or 0.0, None
        registry = self.block.link.registry
        timer = registry.innermost() if registry else None
        if registry is None or timer is None or timer.key != self.block.key:
            return next(self.iterator)
        registry.note_loader(self.source, for_validation=EVAL in timer.path)
        if EVAL in timer.path and hasattr(type(self.source), "__len__"):
            registry.evaluation = EvaluationPass(timer, self.source)
        item = next(self.iterator)
        timer.accumulator.add_pass(start_up + registry.clock() - timer.start)
        return item


class EvaluationPass:
    """How far a pass over a validation loader has come."""

    def __init__(self, timer: Timer, loader: Any) -> None:
        self._timer, self._calls_before = timer, timer.accumulator.calls()
        self._length = len(loader) if type(loader) in (list, tuple, range) else None
        self._loader = _reference_to(loader) if self._length is None else None

    def progress(self, may_ask_length: bool) -> tuple[int, int] | None:
        """Batches done and in all. A loader's `__len__` is the program's code, so it runs only on request."""
        if may_ask_length and self._loader is not None:
            self._length, self._loader = length_of(self._loader()), None
        done = self._timer.accumulator.calls() - self._calls_before
        return (done, self._length) if self._length and 0 <= done <= self._length else None


def _reference_to(loader: Any) -> Callable[[], Any]:
    """A weak one if possible: a loader that lived on would keep its workers alive."""
    try:
        return weakref.ref(loader)
    except TypeError:
        return lambda: loader


def length_of(source: Any) -> int | None:
    with ignoring(Exception):  # a loader over a stream raises whatever its data set does
        return len(source)
    return None


for _method in (TrackedIterable.__iter__, TrackedIterator.__iter__, TrackedIterator.__next__):
    compilers.skip(_method.__code__, and_callees=True)
