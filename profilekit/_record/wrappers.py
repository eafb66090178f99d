"""The wrapper of a plain function or coroutine function, compiled for that function's parameters.

A wrapper that takes `*args, **kwargs` spends as long packing them as the timing takes. One with the
function's own parameters does not, and shows them to tools that do not follow `__wrapped__`.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import re
import types
from collections.abc import Callable
from typing import Any

from .block import Block

Function = Callable[..., Any]

# The odd names cannot clash with a parameter's. Two calls cost less than a `with` statement.
_SOURCE = """
def make(_enter_, _leave_, _mend_, _function_, _BaseException_, _type_):
    {async_}def tracked({parameters}):
        _enter_()
        try:
            _result_ = {await_}_function_({arguments})
        except _BaseException_ as _error_:
            _leave_(_type_(_error_), _error_, None)
            raise
        try:
            _leave_(None, None, None)
        except _BaseException_:
            _mend_()
            raise
        return _result_
    return tracked
"""
_SOURCE_NAMES = set(re.findall(r"\b_\w+_\b", _SOURCE))
_ANYTHING = ("*args, **kwargs",) * 2


def call_wrapper(block: Block, function: Function, is_async: bool) -> Function:
    exact = type(function) is types.FunctionType and _has_plain_names(function.__code__)
    make = _maker(*(_parameters(function.__code__) if exact else _ANYTHING), is_async)
    wrapper: Function = make(block.__enter__, block.__exit__, block.mend, function, BaseException, type)
    if exact:
        wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return wrapper


def _has_plain_names(code: types.CodeType) -> bool:
    return all(name.isidentifier() and name not in _SOURCE_NAMES for name in code.co_varnames)


def _parameters(code: types.CodeType) -> tuple[str, str]:
    """As they are declared, and as they are passed on."""
    names, star, double_star = inspect.getargs(code)
    positional, keyword_only = names[: code.co_argcount], names[code.co_argcount :]
    rest, options = [f"*{star}"] if star else [], [f"**{double_star}"] if double_star else []
    declared = [*positional, *(rest or ["*"] * bool(keyword_only)), *keyword_only, *options]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    passed = [*positional, *rest, *(f"{name}={name}" for name in keyword_only), *options]
    return ", ".join(declared), ", ".join(passed)


@functools.cache
def _maker(parameters: str, arguments: str, is_async: bool) -> Function:
    async_, await_ = ("async ", "await ") if is_async else ("", "")
    source = _SOURCE.format(async_=async_, await_=await_, parameters=parameters, arguments=arguments)
    file = f"<profilekit wrapper {_maker.cache_info().misses}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)  # for tracebacks
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    make: Function = scope["make"]
    return make
