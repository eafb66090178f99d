"""Where another thread is: its stack, which frames of it are the program's own, and what they are doing."""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from .._data.figures import Line

_MAX_DEPTH = 200
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# Names that say nothing of what a library was asked to do.
_PLUMBING = {
    "__call__",
    "_call_impl",
    "_wrapped_call_impl",
    "_fn",
    "_use_grad",
    "inner",
    "wrapper",
    "wrapped",
    "wrapped_fn",
}
_PLUMBING_FILES = ("/torch/utils/data/dataloader.py", "/torch/utils/data/_utils/fetch.py")


class Frame(NamedTuple):
    code: CodeType
    line: int
    module: dict[str, Any]
    offset: int

    @property
    def is_starting(self) -> bool:
        """Its function has been called, and has done nothing yet."""
        at_entry = self.offset < 0 or dis.opname[self.code.co_code[self.offset]] == "RESUME"
        return at_entry and self.line == self.code.co_firstlineno


def call(function: Callable[..., Any], *arguments: object) -> Iterator[Any]:
    """An iterator whose one item is the result of this call, made when that item is taken."""
    return itertools.starmap(function, [arguments])


# A frame's fields, in the order of `Frame`. Its line may be None.
RawFrame = tuple[CodeType, int | None, dict[str, Any], int]
_FIELDS = operator.attrgetter("f_code", "f_lineno", "f_globals", "f_lasti")


def capture(thread: int, *first: Iterator[Any]) -> list[Any]:
    """The result of each of the `first` calls, and then the thread's stack at that moment, for `read`.

    It is built as one chain of iterators, so no Python code runs from the first call to the last frame.
    The other thread therefore cannot move on in between, and no frame is kept alive.
    """
    innermost = map(operator.methodcaller("get", thread), call(vars(sys)["_current_frames"]))
    frames = itertools.accumulate(itertools.chain(innermost, itertools.repeat("f_back", _MAX_DEPTH)), getattr)
    stack = call(list, map(_FIELDS, itertools.takewhile(bool, frames)))
    # Before Python 3.11.9, a collection that began inside `_current_frames` could deadlock.
    was_enabled: list[bool] = []
    pause = itertools.chain(map(was_enabled.append, call(gc.isenabled)), call(gc.disable))
    resume = itertools.starmap(gc.enable, itertools.compress([()], was_enabled))
    try:
        return list(itertools.chain(*first, filter(None, pause), stack, filter(None, resume)))
    except BaseException:
        list(resume)
        raise


def read(stack: list[RawFrame]) -> list[Frame]:
    """A captured stack, outermost frame first."""
    return [Frame(code, line or _line_before(code, at), module, at) for code, line, module, at in stack[::-1]]


def _line_before(code: CodeType, offset: int) -> int:
    """Some instructions, such as a loop's jump back, have no line of their own."""
    lines = [line for start, _, line in code.co_lines() if line and start <= offset]
    return lines[-1] if lines else code.co_firstlineno or 1


def stack_of(thread: int) -> list[Frame]:
    return read(capture(thread)[0])


def is_own(code: CodeType) -> bool:
    """Whether the code is the program's, and not a library's. A package that is run with `-m` is."""
    return is_own_file(code.co_filename)


def is_own_file(file: str) -> bool:
    return _is_own_file(file, getattr(sys.modules.get("__main__"), "__file__", None))


@functools.lru_cache(maxsize=4096)
def _is_own_file(file: str, main_file: str | None) -> bool:
    if file.startswith("<"):
        return file.startswith(("<stdin", "<python-input", "<ipython-input")) or (
            file == "<string>" and not main_file
        )
    if file.startswith(_PACKAGE) or "torchinductor_" in file:
        return False
    if (package := _installed_package(file)) is not None:
        return package == _installed_package(main_file or "") and package not in (
            "pytest",
            "ipykernel_launcher",
        )
    return not file.startswith(_STANDARD_LIBRARY)


def _installed_package(file: str) -> str | None:
    _, found, inside = file.rpartition(f"-packages{os.sep}")
    return inside.partition(os.sep)[0].removesuffix(".py") if found else None


def innermost_own(codes: Sequence[CodeType]) -> int | None:
    """The place of the program's innermost frame in a stack."""
    return next((index for index in reversed(range(len(codes))) if is_own(codes[index])), None)


def function_name(code: CodeType) -> str:
    """Such as `Env.step`, without the functions that it is defined in."""
    return str(getattr(code, "co_qualname", code.co_name)).rpartition("<locals>.")[2]


def library_name(codes: Sequence[CodeType]) -> str:
    """The first telling function of these library frames, such as `copy.deepcopy` or `Tensor.backward`."""
    for code in codes:
        file, name = code.co_filename, function_name(code)
        is_hidden = (
            file.startswith((_PACKAGE, "<profilekit", "<string")) or code.co_name in _PLUMBING or "<" in name
        )
        if not (is_hidden or "decorat" in name or file.endswith(_PLUMBING_FILES)):
            standard = file.removeprefix(_STANDARD_LIBRARY).removeprefix("<frozen ").partition(os.sep)[0]
            package = _installed_package(file) or standard.rstrip(">").partition(".")[0]
            return name if "." in name or not package else f"{package}.{name}"
    return ""


def own_line(stack: Sequence[Frame]) -> Line | None:
    """The program's innermost line in a stack."""
    # Where we are holding the thread still, our handler's frames are on top.
    codes = [frame.code for frame in stack]
    if (index := innermost_own(codes)) is None:
        return None
    inside = itertools.takewhile(lambda code: not code.co_filename.endswith("signals.py"), codes[index + 1 :])
    code = codes[index]
    return Line(code.co_filename, stack[index].line, code.co_name, library=library_name(list(inside)))


@functools.lru_cache(maxsize=256)
def loops_in(code: CodeType) -> list[tuple[int, int]]:
    """The first and last line of each loop in a function, outer loops first."""
    starts = [(start, end, line) for start, end, line in code.co_lines() if line is not None]
    ends: dict[int, int] = {}
    for first, last in _loop_offsets(code):
        if lines := [line for start, end, line in starts if first < end and start <= last]:
            ends[min(lines)] = max(ends.get(min(lines), 0), *lines)
    return sorted(ends.items())


@functools.lru_cache(maxsize=256)
def branches_in(code: CodeType) -> list[int]:
    """The lines of a function, in order, that do not always run together with the line before."""
    lines = {offset: line for start, end, line in code.co_lines() if line for offset in range(start, end, 2)}
    starts: set[int] = set()
    for each in dis.get_instructions(code):
        source, target = lines.get(each.offset), lines.get(each.argval) if _jumps(each) else None
        # From Python 3.12 a comprehension jumps within its line, which is no branch.
        if source and target and (source != target or "IF" in each.opname):
            starts.update([source, source + 1] if "IF" in each.opname else [source + 1], [target])
    return sorted(starts)


def _jumps(instruction: dis.Instruction) -> bool:
    return instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs


def is_outside_loops() -> bool:
    """Whether no loop of the program's encloses the caller. A `for` statement's iterable is outside it."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        code, offset = frame.f_code, frame.f_lasti
        if is_own(code) and any(first <= offset <= last for first, last in _loop_offsets(code)):
            return False
    return True


@functools.lru_cache(maxsize=256)
def _loop_offsets(code: CodeType) -> list[tuple[int, int]]:
    """Where each backward jump leads, and where it is."""
    spans = []
    for each in dis.get_instructions(code):
        # From Python 3.12 exception handlers are placed last, and jump back when they are done.
        if each.opname == "PUSH_EXC_INFO" and sys.version_info >= (3, 12):
            break
        if _jumps(each) and each.argval < each.offset and "NO_INTERRUPT" not in each.opname:
            spans.append((each.argval, each.offset))
    return spans


# With a GPU's tensor, each of the first waits for the device; each of the second may copy to it.
_WAITS = {"item", "cpu", "tolist", "numpy", "synchronize", "float()", "int()", "bool()", "print()"}
_COPIES = {"to", "cuda"}


@functools.lru_cache(maxsize=1024)
def device_call_on(code: CodeType, line: int) -> str:
    """`wait` or `copy`, going by the names that the line uses; or else empty."""
    names = {
        f"{each.argval}()" if each.opname in ("LOAD_NAME", "LOAD_GLOBAL") else each.argval
        for each in _instructions_on(code, line)
        if each.opcode in dis.hasname
    }
    return "wait" if names & _WAITS else "copy" if names & _COPIES else ""


def calls_jitted_function(frame: Frame) -> bool:
    """Whether the line names a global that `jax.jit` made. Such a call has no Python frame to be seen."""
    return any(
        type(frame.module.get(name)).__name__ == "PjitFunction" for name in _names_on(frame.code, frame.line)
    )


@functools.lru_cache(maxsize=1024)
def _names_on(code: CodeType, line: int) -> set[str]:
    return {
        each.argval for each in _instructions_on(code, line) if each.opname in ("LOAD_NAME", "LOAD_GLOBAL")
    }


@functools.lru_cache(maxsize=1024)
def names_touched(code: CodeType, line: int, how: str) -> set[str]:
    """The variables and attributes that a line reads, if `how` is "LOAD", or writes, if it is "STORE"."""
    named = {*dis.haslocal, *dis.hasname, *dis.hasfree}
    values = (
        each.argval for each in _instructions_on(code, line) if how in each.opname and each.opcode in named
    )
    return {name for value in values for name in (value if isinstance(value, tuple) else [value])}


def _instructions_on(code: CodeType, line: int) -> Iterator[dis.Instruction]:
    offsets = [range(start, end) for start, end, number in code.co_lines() if number == line]
    return (each for each in dis.get_instructions(code) if any(each.offset in span for span in offsets))
