"""Stand-ins for objects, which pass on everything but the one thing that they time."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import wrapt

from .._data.keys import EVAL
from . import compilers
from .block import Block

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


class TrackedIterable(_Proxy):
    def __iter__(self) -> Iterator[Any]:
        (block,) = self._self_settings
        block.__enter__()
        try:
            iterator = iter(self.__wrapped__)
        except BaseException as error:
            block.close(error, None)
            raise
        return TrackedIterator(iterator, block, block.close(None, None), self.__wrapped__)


class TrackedIterator(_Proxy):
    def __init__(self, iterator: Any, block: Block, start_up: float = 0.0, source: Any = None) -> None:
        super().__init__(iterator, block)
        self._self_pass = _Pass(iterator, block, start_up, source)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        this = self._self_pass
        if this.start_up is not None:
            return this.first()
        block = this.block
        block.__enter__()
        try:
            item = next(this.iterator)
        except BaseException as error:
            this.stop(error)
            raise
        block.__exit__(None, None, None)
        return item


class _Pass:
    """One pass over an iterable. Its first item is noted apart, as workers start for it."""

    __slots__ = ("block", "iterator", "source", "start_up")

    def __init__(self, iterator: Iterator[Any], block: Block, start_up: float, source: Any) -> None:
        self.iterator = iterator
        self.block = block
        self.start_up: float | None = start_up
        self.source = source

    def first(self) -> Any:
        start_up, self.start_up = self.start_up or 0.0, None
        self.block.__enter__()
        recorder = self.block.port._recorder()
        node = recorder.innermost() if recorder else None
        if recorder and node and EVAL in node.path and (length := length_of(self.source)):
            recorder.evaluation = (node, node.calls(), length)
        try:
            item = next(self.iterator)
        except BaseException as error:
            self.stop(error)
            raise
        if recorder and node and node.key == self.block.key:
            node.add("passes", 1)
            node.add("first_wait", start_up + recorder.clock() - node.start)
        self.block.__exit__(None, None, None)
        return item

    def stop(self, error: BaseException) -> None:
        if isinstance(error, StopIteration):
            self.block.close(None, None)
        else:
            self.block.close(error)


def length_of(source: Any) -> int | None:
    try:
        return len(source)
    except Exception:  # a loader over a stream raises whatever its data set does
        return None


for _method in (TrackedIterable.__iter__, TrackedIterator.__next__):
    compilers.skip(_method.__code__, and_callees=True)
