"""Running a script or module in this process as `python` itself would."""

from __future__ import annotations

import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

# Takes the script's code and its module's name, and returns the code to run.
Prepare = Callable[[types.CodeType, str], types.CodeType] | None

# What `python -m` calls.
_run_module_as_main = vars(runpy)["_run_module_as_main"]
# Keeps our own `__main__` alive once the script has replaced it, since its code is still running.
_former_mains: list[types.ModuleType] = []


# Our wrappers around the script's calls.
_WRAPPERS = (
    "profilekit.integrations._script.",
    "profilekit._record.decorators",
    "profilekit._record.proxies",
)


def run_module(name: str, arguments: list[str], prepare: Prepare) -> None:
    _become_main(["-m", *arguments], os.getcwd())
    _prepare_next_module(prepare, name)
    _run_module_as_main(name)


def _prepare_next_module(prepare: Prepare, name: str) -> None:
    """Pass the code of the next module that runpy runs through `prepare`."""
    run_code = vars(runpy)["_run_code"]

    def run_prepared(code: types.CodeType, *args: Any) -> Any:
        vars(runpy)["_run_code"] = run_code
        return run_code(prepare(code, name) if prepare else code, *args)

    if prepare:
        vars(runpy)["_run_code"] = run_prepared


def run_path(path: str, arguments: list[str], prepare: Prepare) -> None:
    """Run a source file, or a folder or zip file with a `__main__.py`."""
    absolute = os.path.join(os.getcwd(), path)
    if pkgutil.get_importer(absolute) is not None:
        _become_main([path, *arguments], absolute, needs_folder=True)
        _prepare_next_module(prepare, "")
        _run_module_as_main("__main__", alter_argv=False)
        return
    main = _become_main([path, *arguments], os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", absolute)
    vars(main).update(__file__=absolute, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    code = compile(loader.get_data(absolute), absolute, "exec", dont_inherit=True)
    exec(prepare(code, "") if prepare else code, vars(main))


def _become_main(argv: list[str], folder: str, needs_folder: bool = False) -> types.ModuleType:
    """Give the script a fresh `__main__`, and the `sys.argv` and `sys.path` that Python would."""
    sys.argv[:] = argv
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder
    elif needs_folder:
        sys.path.insert(0, folder)
    _former_mains.append(sys.modules["__main__"])
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    return main


def hide_our_frames() -> None:
    """Leave our launcher and wrappers out of the traceback that Python is about to print."""
    report = sys.excepthook

    def cleaned(trace: types.TracebackType | None) -> types.TracebackType | None:
        entries: list[types.TracebackType] = []
        while trace is not None:
            if trace.tb_frame.f_globals is globals():
                entries.clear()
            elif not _is_wrapper(trace.tb_frame):
                entries.append(trace)
            trace = trace.tb_next
        for entry in reversed(entries):
            trace = types.TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        return trace

    def hook(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
        sys.excepthook = report
        originals = [(one, one.__traceback__) for one in _related(error)]
        for one, original in originals:
            one.__traceback__ = cleaned(original)
        try:
            report(kind, error, error.__traceback__)
        finally:
            for one, original in originals:  # the totals find the failing section by these
                one.__traceback__ = original

    sys.excepthook = hook


def _is_wrapper(frame: types.FrameType) -> bool:
    is_compiled = frame.f_code.co_filename.startswith("<profilekit")
    return is_compiled or str(frame.f_globals.get("__name__")).startswith(_WRAPPERS)


def _related(error: BaseException) -> Iterator[BaseException]:
    """An exception, those that led to it, and the members of a group."""
    waiting: list[object] = [error]
    seen: set[int] = set()
    while waiting:
        one = waiting.pop()
        if isinstance(one, BaseException) and id(one) not in seen:
            seen.add(id(one))
            yield one
            waiting += (one.__cause__, one.__context__)
            if isinstance(one, getattr(builtins, "BaseExceptionGroup", ())):
                waiting += getattr(one, "exceptions", ())
