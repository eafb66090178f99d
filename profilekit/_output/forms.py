"""The text of each style of report."""

from __future__ import annotations

import os
from collections import deque

from .._render.grid import PAGE_WIDTH
from .._render.line import progress_line
from .._render.report_table import report_table
from .._render.rows import Rows
from .._render.selection import Selection
from .._snapshot import Snapshot


class RowForm:
    """Also what the bar gives where it cannot draw."""

    def __init__(self, shown: Selection, kept: int) -> None:
        self._rows = Rows(shown, kept)
        self._latest: Snapshot | None = None
        self._header: str | None = None
        self._rows_under_header = 0

    def add(self, snapshot: Snapshot, encoding: str, screen: os.terminal_size | None) -> None:
        self._latest = snapshot
        self._rows.add(snapshot, encoding)

    def kept(self, encoding: str, screen: os.terminal_size | None) -> list[str]:
        """The last reports, to draw in place."""
        if self._latest is None:
            return []
        header, *rows = self._rows.lines(self._latest, encoding, screen.columns if screen else None)
        return [header, *(rows[-max(1, screen.lines - 4) :] if screen else rows)]

    def newest(self, encoding: str, screen: os.terminal_size | None) -> list[str]:
        """The last report, to print under those before it."""
        header, *_, row = self.kept(encoding, screen)
        scrolled_away = screen is not None and self._rows_under_header >= max(10, screen.lines - 2)
        if header == self._header and not scrolled_away:
            self._rows_under_header += 1
            return [row]
        self._header, self._rows_under_header = header, 1
        return [header, row]

    def interrupt(self) -> None:
        """The next report will not be printed under the last."""
        self._header = None


class BlockForm:
    """The `line` and `table` styles, in which each report stands alone."""

    def __init__(self, style: str, shown: Selection, kept: int) -> None:
        self._style, self._shown = style, shown
        self._blocks: deque[list[str]] = deque(maxlen=kept)

    def add(self, snapshot: Snapshot, encoding: str, screen: os.terminal_size | None) -> None:
        if self._style == "line":
            self._blocks.append([progress_line(snapshot, encoding, screen.columns if screen else None)])
        else:
            columns = screen.columns if screen else PAGE_WIDTH
            self._blocks.append(report_table(snapshot, self._shown, encoding, columns))

    def kept(self, encoding: str, screen: os.terminal_size | None) -> list[str]:
        return [line for block in self._blocks for line in block]

    def newest(self, encoding: str, screen: os.terminal_size | None) -> list[str]:
        return self._blocks[-1]

    def interrupt(self) -> None:
        pass
