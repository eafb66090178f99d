"""The part of a `Console` that redraws: the bar, and the rolling history."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable
from typing import TextIO

from .._errors import ignoring
from .._render.selection import Selection
from .._snapshot import Snapshot
from .._streams import can_redraw, encoding_of, is_notebook, size_of
from .footer import FOOTER

_BAR_SECONDS = 0.2
_NOTEBOOK_SECONDS = 0.5
# History changes only at a report, but the window may be resized or written over in between.
_HISTORY_SECONDS = 1.0
# Each redraw takes a snapshot, whose cost grows with the number of sections.
_SECONDS_PER_SECTION = 0.005
_NOTEBOOK_SIZE = os.terminal_size((100, 100))


class Live:
    """Draws on the terminal's footer, or in a notebook's cell."""

    def __init__(self, shown: Selection, bar: bool, history: bool) -> None:
        self._shown, self._has_bar, self._has_history = shown, bar, history
        if bar:
            from .._render import bars  # now, as the first draw may be at exit or on a signal

            self._bars = bars
        if bar or history:
            _leave_footer_at_exit()
        self.release()

    def release(self) -> None:
        self._notebook = NotebookDisplay()
        self._kept: list[str] = []
        self._section_count = 0
        self._last_epoch_end: int | None = None
        if FOOTER.owner is self:
            FOOTER.leave()

    def draws_on(self, stream: TextIO) -> bool:
        if is_notebook(stream):
            return self._has_bar
        return (self._has_bar or self._has_history) and FOOTER.owner in (None, self) and can_redraw(stream)

    def refresh_seconds(self, stream: TextIO) -> float | None:
        # A stream that was drawn on may be redirected only for a moment.
        if not self.draws_on(stream) and FOOTER.owner is not self:
            return None
        on_terminal = _BAR_SECONDS if self._has_bar else _HISTORY_SECONDS
        gap = _NOTEBOOK_SECONDS if is_notebook(stream) else on_terminal
        return max(gap, _SECONDS_PER_SECTION * self._section_count)

    def draw(
        self, snapshot: Snapshot, stream: TextIO, history: Callable[[str, os.terminal_size], list[str]]
    ) -> None:
        """Redraw. `history(encoding, size)` gives the lines of the last reports."""
        encoding, size = encoding_of(stream), _size(stream)
        self._section_count = len(snapshot.sections)
        self._kept = history(encoding, size) if self._has_history else []
        lines = list(self._kept)
        if self._has_bar:
            bar = self._run_bar(snapshot, stream)
            per_epoch = snapshot.steps_per_epoch
            if bar and per_epoch and snapshot.step > snapshot.start_step and snapshot.step % per_epoch == 0:
                self._last_epoch_end = snapshot.step
                if is_notebook(stream):
                    self._notebook.leave(bar)
                else:
                    FOOTER.print(stream, bar)
            else:
                lines += bar
            if snapshot.evaluation:
                lines.append(self._bars.evaluation_bar(*snapshot.evaluation, encoding, size.columns))
        if is_notebook(stream):
            self._notebook.show(lines)
        elif lines or FOOTER.owner is self:
            FOOTER.show(self, stream, lines)

    def finish(self, snapshot: Snapshot, stream: TextIO) -> None:
        """Leave the last state on the screen, above the totals."""
        lines = [*self._kept, *(self._run_bar(snapshot, stream) if self._has_bar else [])]
        if FOOTER.owner is self:
            FOOTER.leave(lines)
        elif self._has_bar and is_notebook(stream):
            self._notebook.leave(lines)

    def _run_bar(self, snapshot: Snapshot, stream: TextIO) -> list[str]:
        """The bar's line. It is empty between two epochs, when the finished bar has been printed above."""
        if snapshot.step == self._last_epoch_end:
            return []
        return [self._bars.run_bar(snapshot, self._shown, encoding_of(stream), _size(stream).columns)]


def _size(stream: TextIO) -> os.terminal_size:
    return _NOTEBOOK_SIZE if is_notebook(stream) else size_of(stream)


@functools.cache
def _leave_footer_at_exit() -> None:
    """Keep the shell's prompt off the footer of a `Profiler` that is never finished."""

    @atexit.register
    def leave() -> None:
        if FOOTER.owner is not None:
            with ignoring(OSError, ValueError):
                FOOTER.leave()


class NotebookDisplay:
    """An output of its own in the running cell, so prints cannot garble it.

    It is plain text: a widget would need ipywidgets, and would be gone from the saved notebook.
    """

    def __init__(self) -> None:
        self._id: str | None = None
        self._cell: int | None = None

    def show(self, lines: list[str]) -> None:
        shell = sys.modules["IPython"].get_ipython()
        update = self._id is not None and self._cell == shell.execution_count
        if not update:
            if not lines:
                return
            self._id, self._cell = os.urandom(16).hex(), shell.execution_count
        data = {"text/plain": "\n".join(lines)}
        shell.display_pub.publish(data, transient={"display_id": self._id}, update=update)

    def leave(self, lines: list[str]) -> None:
        """Show these lines, and use a new output from now on."""
        self.show(lines)
        self._id = None
