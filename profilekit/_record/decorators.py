"""Wrapping each kind of callable so that it stays that kind."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Generator
from typing import Any

from . import compilers
from .accelerators import wait_for
from .block import Block
from .proxies import TrackedCallable, is_known_by_name
from .wrappers import Function, call_wrapper


def decorate(block: Block, target: Any, wait: bool) -> Any:
    compilers.watch_imports()
    if isinstance(target, (classmethod, staticmethod)):
        return type(target)(decorate(block, target.__func__, wait))
    if isinstance(target, property):
        for replace, accessor in (("getter", target.fget), ("setter", target.fset), ("deleter", target.fdel)):
            if accessor is not None:
                target = getattr(target, replace)(decorate(block, accessor, wait))
        return target
    if isinstance(target, functools.cached_property):
        return type(target)(decorate(block, target.func, wait))
    if isinstance(target, types.FunctionType):
        return functools.wraps(target)(timed(block, target, wait))
    if not callable(target):
        raise TypeError(f"track can decorate only what can be called, not {type(target).__name__}")
    if inspect.isclass(target) and inspect.isfunction(target.__init__) and not is_known_by_name(target):
        # Under a decorator the name must stay the class's own, for `super` and for pickle.
        target.__init__ = decorate(block, target.__init__, wait)  # type: ignore[method-assign]
        return target

    return TrackedCallable(target, block, timed, wait)


def timed(block: Block, function: Function, wait: bool) -> Function:
    """A plain function of the same kind, which times each call."""
    is_object = not inspect.isroutine(function) and not isinstance(function, (type, functools.partial))
    code = type(function).__call__ if is_object else function
    if inspect.iscoroutinefunction(code):
        wrapper = call_wrapper(block, _waiting_coroutine(function) if wait else function, is_async=True)
    elif inspect.isgeneratorfunction(code):
        wrapper = _generator(block, function)
    elif inspect.isasyncgenfunction(code):
        wrapper = _async_generator(block, function)
    else:
        wrapper = call_wrapper(block, _waiting(function) if wait else function, is_async=False)
    compilers.skip(wrapper.__code__)
    return wrapper


def _waiting(function: Function) -> Function:
    def awaited(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        wait_for(result)
        return result

    compilers.skip(awaited.__code__)
    return awaited


def _waiting_coroutine(function: Function) -> Function:
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        result = await function(*args, **kwargs)
        wait_for(result)
        return result

    return awaited


def _generator(block: Block, function: Function) -> Function:
    """One call for each generator, made of the stretches in which it was running."""

    def tracked(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        del args, kwargs
        resume, spent = generator.send, 0.0
        # Items pass through a list so that no name here keeps a batch alive for the consumer.
        passing: list[Any] = [None]
        while True:
            block.__enter__()
            try:
                passing.append(resume(passing.pop()))
            except StopIteration as stop:
                block.close(None, spent)
                return stop.value
            except BaseException as error:
                block.close(error, spent)
                raise
            spent += block.suspend()
            try:
                passing.append((yield passing.pop()))
                resume = generator.send
            except BaseException as error:
                passing.append(error)
                resume = generator.throw

    return tracked


def _async_generator(block: Block, function: Function) -> Function:
    """`_generator` again: the two protocols share no syntax."""

    async def tracked(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        del args, kwargs
        resume, spent = _unsupervised(generator), 0.0
        passing: list[Any] = [None]
        while True:
            block.__enter__()
            try:
                passing.append(await resume(passing.pop()))
            except StopAsyncIteration:
                block.close(None, spent)
                return
            except BaseException as error:
                block.close(error, spent)
                raise
            spent += block.suspend()
            try:
                passing.append((yield passing.pop()))
                resume = generator.asend
            except BaseException as error:
                passing.append(error)
                resume = generator.athrow

    return tracked


def _unsupervised(generator: AsyncGenerator[Any, Any]) -> Function:
    """Start it unknown to the event loop, which would close it and its wrapper at the same time."""

    def start(value: None) -> Any:
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda _: None)
        try:
            return generator.asend(value)
        finally:
            sys.set_asyncgen_hooks(*hooks)

    return start
