"""Wrapping each kind of callable so that it stays that kind, and takes the same arguments.

A wrapper is compiled from source, with the parameters of the function that it wraps. One that took
`*args, **kwargs` would spend as long packing them as the timing takes. It would also hide them from
tools, and let a generator accept wrong arguments until its first item.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from .. import _environment
from .._imports import import_late
from . import compilers
from .block import Block
from .devices import wait_for

Function = Callable[..., Any]

# The odd names cannot clash with a parameter's. Two calls cost less than a `with` statement. The
# `try`s around them are for Ctrl-C, which can also be raised between a call and its caller.
_CALL = """
def make(_block_, _function_, _BaseException_, _Finished_, _start_):
    _enter_, _leave_ = _block_.__enter__, _block_.__exit__
    {async_}def tracked({parameters}):
        try:
            _enter_()
        except _BaseException_ as _error_:
            _block_.close_interrupted(_error_)
            raise
        try:
            _result_ = {await_}_function_({arguments})
        except _BaseException_ as _error_:
            _leave_(_error_.__class__, _error_, None)
            raise
        _leave_(None, None, None)
        return _result_
    return tracked
"""
# A generator is one call, made of the spans in which it was running. Items pass through a list so
# that no name here keeps a batch alive for the consumer.
_GENERATOR = """
def make(_block_, _function_, _BaseException_, _Finished_, _start_):
    {async_}def tracked({parameters}):
        _generator_ = _function_({arguments})
        del ({names})
        _resume_, _spent_, _passing_ = {start}, 0.0, [None]
        while True:
            try:
                _block_.__enter__()
                try:
                    _passing_.append({await_}_resume_(_passing_.pop()))
                except _Finished_ as _stop_:
                    _block_.close(None, _spent_)
                    return {result}
                except _BaseException_ as _error_:
                    _block_.close(_error_, _spent_)
                    _generator_ = None
                    raise
                _spent_ += _block_.suspend()
            except _BaseException_ as _error_:
                if _generator_ is not None:
                    _block_.close_interrupted(_error_, _spent_)
                raise
            try:
                _passing_.append((yield _passing_.pop()))
                _resume_ = _generator_.{a}send
            except _BaseException_ as _error_:
                _passing_.append(_error_)
                _resume_ = _generator_.{a}throw
    return tracked
"""
_OUR_NAMES = set(re.findall(r"\b_[A-Za-z]+_\b", _CALL + _GENERATOR))
_SYNC = {"async_": "", "await_": "", "a": "", "start": "_generator_.send", "result": "_stop_.value"}
_ASYNC = {"async_": "async ", "await_": "await ", "a": "a", "start": "_start_(_generator_)", "result": ""}

_IS_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_IS_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def decorate(block: Block, target: Any, wait: bool) -> Any:
    """What `track` returns for a function, descriptor, class or callable object."""
    compilers.notice_imports()
    if not _environment.disabled():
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
    import_late(f"{__package__}.proxies")  # wrapt is slow to import
    from .proxies import TrackedCallable, is_known_by_name

    if inspect.isclass(target) and inspect.isfunction(target.__init__) and not is_known_by_name(target):
        # Under a decorator the name must stay the class's own, for `super` and for pickle.
        target.__init__ = decorate(block, target.__init__, wait)  # type: ignore[method-assign]
        return target
    return TrackedCallable(target, block, timed, wait)


def timed(block: Block, function: Function, wait: bool) -> Function:
    """A plain function that times each call of this callable."""
    kind = _kind_of(function)
    is_plain = type(function) is types.FunctionType
    if kind and not (is_plain and function.__code__.co_flags & kind):
        return _timed_result(block, function, kind, wait)
    has_own_parameters = is_plain and not _OUR_NAMES & set(function.__code__.co_varnames)
    called = _waiting(function, kind) if wait and not kind & _IS_GENERATOR else function
    wrapper = _wrapper(block, called, kind, function if has_own_parameters else _takes_anything)
    awaitable = is_plain and function.__code__.co_flags & inspect.CO_ITERABLE_COROUTINE
    return types.coroutine(wrapper) if awaitable else wrapper


def _kind_of(function: Function) -> int:
    """The code flag for a generator, coroutine or async generator function; 0 for any other."""
    is_object = not inspect.isroutine(function) and not isinstance(function, (type, functools.partial))
    code = type(function).__call__ if is_object else function
    for flag, has_kind in (
        (inspect.CO_COROUTINE, inspect.iscoroutinefunction),
        (inspect.CO_GENERATOR, inspect.isgeneratorfunction),
        (inspect.CO_ASYNC_GENERATOR, inspect.isasyncgenfunction),
    ):
        if has_kind(code):
            return flag
    return 0


def _timed_result(block: Block, function: Function, kind: int, wait: bool) -> Function:
    """For a callable whose parameters we cannot see: call it at once, and time what it returns."""
    take = _waiting(_Unstarted.take, kind) if wait and kind == inspect.CO_COROUTINE else _Unstarted.take
    relay = _wrapper(block, take, kind, _Unstarted.take)

    def call(*args: Any, **kwargs: Any) -> Any:
        return relay(_Unstarted(function(*args, **kwargs)))

    compilers.skip(call.__code__)
    return call


class _Unstarted:
    """Holds a generator or coroutine until its wrapper starts."""

    def __init__(self, held: Any) -> None:
        self._held = held

    def take(self) -> Any:
        held, self._held = self._held, None
        return held

    def __del__(self) -> None:
        # A wrapper that is cancelled before it starts must not leave a coroutine "never awaited".
        if type(self._held) is types.CoroutineType:
            self._held.close()


def _waiting(function: Function, kind: int) -> Function:
    """The function, made to wait for the device to compute its result."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        wait_for(result)
        return result

    async def await_call(*args: Any, **kwargs: Any) -> Any:
        result = await function(*args, **kwargs)
        wait_for(result)
        return result

    compilers.skip(call.__code__)
    return await_call if kind else call


def _takes_anything(*args: Any, **kwargs: Any) -> None:
    pass


def _wrapper(block: Block, called: Function, kind: int, model: Any) -> Function:
    """A wrapper of this kind, with the parameters and defaults of `model`."""
    finished = StopAsyncIteration if kind & _IS_ASYNC else StopIteration
    make = _compiled(kind, *_parameters(model.__code__))
    made = make(block, called, BaseException, finished, _start_unseen)
    # TorchScript compiles the original's source, and looks its names up in the wrapper's globals.
    wrapper = types.FunctionType(made.__code__, model.__globals__, closure=made.__closure__)
    wrapper.__defaults__, wrapper.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
    compilers.skip(wrapper.__code__)
    return wrapper


def _parameters(code: types.CodeType) -> tuple[str, str, str]:
    """As they are declared, as they are passed on, and their names alone."""
    names, star, double_star = inspect.getargs(code)
    positional, keyword_only = names[: code.co_argcount], names[code.co_argcount :]
    rest, options = [f"*{star}"] if star else [], [f"**{double_star}"] if double_star else []
    declared = [*positional, *(rest or ["*"] * bool(keyword_only)), *keyword_only, *options]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    passed = [*positional, *rest, *(f"{name}={name}" for name in keyword_only), *options]
    return ", ".join(declared), ", ".join(passed), ", ".join(filter(None, [*names, star, double_star]))


@functools.cache
def _compiled(kind: int, parameters: str, arguments: str, names: str) -> Function:
    words = _ASYNC if kind & _IS_ASYNC else _SYNC
    template = _GENERATOR if kind & _IS_GENERATOR else _CALL
    source = template.format(parameters=parameters, arguments=arguments, names=names, **words)
    file = f"<profilekit wrapper {_compiled.cache_info().misses}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)  # for tracebacks
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    make: Function = scope["make"]
    return make


def _start_unseen(generator: Any) -> Function:
    """An async generator's first `asend`, hidden from the event loop.

    The loop closes each generator that it knows of, and would close this one and its wrapper at once.
    """

    def start(value: None) -> Any:
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda _: None)
        try:
            return generator.asend(value)
        finally:
            sys.set_asyncgen_hooks(*hooks)

    return start
