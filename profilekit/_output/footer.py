"""Lines that are redrawn in place at the foot of a terminal.

They are drawn *below* the cursor, which stays where the program left it, and nothing above the
cursor is ever erased. So even output that cannot be seen from here, from C code or another
process, is never lost. Output through Python's streams is seen, and the footer moves out of its way.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TextIO

from .._errors import ignoring
from .._render.text import width
from .._streams import is_terminal, size_of, write

_INDEX = "\x1bD"  # down a line, in the same column, scrolling if need be
_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_ERASE_RIGHT, _ERASE_BELOW = "\x1b[K", "\x1b[J"
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_LOCK_PATIENCE = 0.2
# A terminal that is paused (Ctrl-S) must not slow the run at every redraw.
_DRAW_PATIENCE = 0.01
_LONGEST_LINE = 2000


class Footer:
    """The footer of the screen. A process has only one, and `owner` is the display that is using it."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._owner: object = None
        self._stream: TextIO | None = None
        self._lines: list[str] = []
        self._hooks = WriteHooks(self._write_for_program)
        self._open_line = ""  # what has been written since the last newline
        self._lock = threading.RLock()
        self._busy = False

    @property
    def owner(self) -> object:
        self._notice_fork()
        return self._owner

    def show(self, owner: object, stream: TextIO, lines: list[str]) -> None:
        with self._exclusive() as may_draw:
            if may_draw:
                if stream is not self._stream:
                    self._draw([])
                self._owner, self._stream, self._lines = owner, stream, lines
                for each in (stream, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                    if each is not None and is_terminal(each):
                        self._hooks.attach(each)
                self._draw(lines)

    def leave(self, lines: list[str] | None = None) -> None:
        """Print these lines, or else the footer's own, as ordinary output, and stop drawing."""
        stream, kept = self._stream, self._lines if lines is None else lines
        self._lines = []
        try:
            self.print(stream, kept)
        finally:
            self._owner = self._stream = None
            self._open_line = ""
            self._hooks.detach_all()

    def print(self, stream: TextIO | None, lines: list[str]) -> None:
        """Write whole lines to any stream, clear of the footer and of the program's bars."""
        text = "".join(f"{line}\n" for line in lines)
        with _bars_cleared(stream):
            if self.owner is None or stream is None or not is_terminal(stream):
                write(stream, text)
                return
            with self._exclusive() as may_draw:
                self._draw([])
                if text:
                    self._hooks.flush()
                    write(stream, self._fresh_line(stream) + text)
                    self._open_line = ""
                if may_draw and self._lines:
                    self._draw(self._lines)

    def _notice_fork(self) -> None:
        """In a forked child, stop drawing. The child still erases the footer from under what it prints."""
        if self._pid != os.getpid():
            self._pid, self._owner, self._lines = os.getpid(), None, []
            self._lock, self._busy = threading.RLock(), False

    def _fresh_line(self, stream: TextIO) -> str:
        """Text that takes the cursor off the program's unfinished line, if it is on one."""
        if _ESCAPE.sub("", self._open_line).rstrip("\r").rpartition("\r")[2].strip():
            return "\n"
        # There may be unseen text: a screen's width of spaces wraps unless it starts at the margin.
        return " " * size_of(stream).columns + "\r" + _ERASE_RIGHT

    def _write_for_program(self, stream: TextIO, plain_write: Callable[[str], int], text: str) -> int:
        """Do one of the program's writes, and move the footer out of its way."""
        with self._exclusive() as may_draw:
            if not may_draw or self._stream is None or not isinstance(text, str):
                return plain_write(text)
            line = self._open_line + text
            # Whatever stays on the cursor's line does not touch the footer.
            leaves_line = "\n" in text or _may_wrap(line.rpartition("\r")[2], stream)
            if leaves_line:
                self._draw([], patience=1.0)
            written = plain_write(text)
            self._open_line = line.rpartition("\n")[2][-_LONGEST_LINE:]
            if leaves_line and self._lines:
                self._hooks.flush()
                self._draw(self._lines)
            return written

    @contextmanager
    def _exclusive(self) -> Iterator[bool]:
        """Take the lock. Yields False if another thread is stuck with it, or if this one has it already."""
        self._notice_fork()
        if not self._lock.acquire(timeout=_LOCK_PATIENCE):
            yield False
            return
        was_busy = self._busy
        try:
            self._busy = True
            yield not was_busy
        finally:
            self._busy = was_busy
            self._lock.release()

    def _draw(self, lines: list[str], patience: float = _DRAW_PATIENCE) -> None:
        """Replace all that is below the program's own line, or below its bars."""
        stream = self._stream
        if stream is None or not is_terminal(stream):
            return
        size, bars = size_of(stream), _height_of_bars()
        gap = max(1, bars)
        lines = [_cropped(line, size.columns) for line in lines[max(0, len(lines) + gap - size.lines) :]]
        depth = gap + max(0, len(lines) - 1)
        # An unseen line of output leaves the cursor on the old footer, so erase that too; but not
        # if the program has moved the cursor back over text of its own.
        at_end = not bars and not re.search("[\r\b\x1b]", self._open_line)
        codes = [_ERASE_RIGHT if at_end else "", _INDEX * depth, f"\x1b[{depth}A", _SAVE_CURSOR]
        codes += [f"\x1b[{gap}B\r", _ERASE_BELOW, "\r\n".join(lines), _RESTORE_CURSOR]
        with ignoring(OSError, ValueError, RuntimeError):  # this may be inside the program's `print`
            write(stream, "".join(codes), patience)


def _may_wrap(line: str, stream: TextIO) -> bool:
    return len(line.expandtabs()) * (1 if line.isascii() else 2) >= size_of(stream).columns


def _cropped(line: str, columns: int) -> str:
    line = line[:columns]
    while width(line) > columns:
        line = line[:-1]
    return line


class WriteHooks:
    """Sends each write to `listener(stream, plain_write, text)`.

    It replaces the stream's `write`, and not `sys.stdout` itself: log handlers and bars that were
    made earlier hold the stream itself, and would bypass a replacement.
    """

    def __init__(self, listener: Callable[[TextIO, Callable[[str], int], str], int]) -> None:
        self._listener = listener
        self._attached: dict[int, tuple[Any, object, object]] = {}

    def attach(self, stream: Any) -> None:
        if id(stream) not in self._attached and hasattr(stream, "__dict__"):
            hook = partial(self._listener, stream, stream.write)
            self._attached[id(stream)] = stream, hook, vars(stream).get("write")
            vars(stream)["write"] = hook

    def flush(self) -> None:
        for stream, _, _ in list(self._attached.values()):
            with ignoring(OSError, ValueError, RuntimeError):  # the program will meet that itself
                stream.flush()

    def detach_all(self) -> None:
        attached, self._attached = self._attached, {}
        for stream, hook, earlier in attached.values():
            if vars(stream).get("write") is not hook:  # another library has since wrapped ours
                continue
            if earlier is None:
                del vars(stream)["write"]
            else:
                vars(stream)["write"] = earlier


_BAR_LOCK_PATIENCE = 0.1


def _tqdm() -> Any:
    return getattr(sys.modules.get("tqdm.std"), "tqdm", None)


def _height_of_bars() -> int:
    """The lines that the program's own tqdm bars take, from the cursor's line down."""
    references = getattr(getattr(_tqdm(), "_instances", None), "data", ())
    # Copied in one call, as another thread may be opening a bar.
    return max((abs(getattr(bar(), "pos", 0)) + 1 for bar in list(references)), default=0)


@contextmanager
def _bars_cleared(stream: TextIO | None) -> Iterator[None]:
    """Hide the program's bars as `tqdm.write` does, with no long wait for a lock that is held."""
    with ExitStack() as stack:
        if _height_of_bars():
            tqdm = _tqdm()
            for lock in getattr(tqdm.get_lock(), "locks", [tqdm.get_lock()]):
                if not lock.acquire(timeout=_BAR_LOCK_PATIENCE):
                    break
                stack.callback(lock.release)
            else:
                stack.enter_context(tqdm.external_write_mode(file=stream, nolock=True))
        yield


FOOTER = Footer()
