"""Reports as text on a stream."""

from __future__ import annotations

import io
import os
import sys
from collections import deque
from typing import Literal, TextIO, get_args

from .. import _environment
from .._data.arguments import whole_number
from .._render.about import config_lines
from .._render.measures import report_table
from .._render.progress import progress_line
from .._render.rows import Rows
from .._render.selection import Selection, Show
from .._render.tables import PAGE_WIDTH
from .._render.totals import totals_table
from .._snapshot import Snapshot
from .._streams import encoding_of, is_terminal, size_of
from .footer import FOOTER
from .live import Live
from .outputs import Output
from .verdicts import Verdicts

Style = Literal["rows", "table", "line", "bar"]


class Console(Output):
    """Prints the config, each report and the totals.

    `stream` is a text file, `"stdout"` or `"stderr"` (the default); a name is looked up at each
    write. `style` is `"rows"`, `"table"`, `"line"` or `"bar"`; without it, `PROFILEKIT_STYLE` or
    else rows. `history=N` keeps the last N reports in place on a terminal. `show` is a glob or a
    list of them, and picks the sections, values and rates of reports; the totals have them all.
    """

    def __init__(
        self,
        stream: TextIO | Literal["stdout", "stderr"] | None = None,
        style: Style | None = None,
        history: int | None = None,
        show: Show = "*",
    ) -> None:
        self._target = _checked_stream("stderr" if stream is None else stream)
        if style is None:
            self._style = _environment.setting("PROFILEKIT_STYLE", _style_from_text) or "rows"
        else:
            self._style = _checked_style("style", style)
        self._history = None if history is None else whole_number("history", history, least=1)
        self._shown = Selection(show)
        self._live = Live(self._shown, bar=self._style == "bar", history=self._history is not None)
        self._begin()

    def __call__(self, snapshot: Snapshot) -> None:
        stream = self._stream
        self._print_config_once(snapshot, stream)
        if snapshot.ending is None:
            self._report(snapshot, stream)
            return
        if snapshot.final:
            self._live.finish(snapshot, stream)
        self._form.interrupt()
        FOOTER.print(stream, [totals_table(snapshot, encoding_of(stream))])

    @property
    def refresh_seconds(self) -> float | None:
        return self._live.refresh_seconds(self._stream)

    def refresh(self, snapshot: Snapshot) -> None:
        stream = self._stream
        if self._live.draws_on(stream):
            self._print_config_once(snapshot, stream)
            self._live.draw(snapshot, stream, self._form.kept)

    def notice(self, text: str) -> None:
        FOOTER.print(self._stream, [text])

    def release(self) -> None:
        self._begin()
        self._live.release()

    def __reduce__(self) -> tuple[object, ...]:
        # A trainer that holds a console may be copied, or sent to another process, in mid-run.
        return type(self), (self._target, self._style, self._history, self._shown.globs)

    @property
    def _stream(self) -> TextIO:
        stream: TextIO = getattr(sys, self._target) if isinstance(self._target, str) else self._target
        return stream

    def _begin(self) -> None:
        kept = self._history or 1
        in_rows = self._style in ("rows", "bar")
        self._form = RowForm(self._shown, kept) if in_rows else BlockForm(self._style, self._shown, kept)
        self._verdicts = Verdicts()
        self._config_given = False
        self._appended_to: TextIO | None = None

    def _print_config_once(self, snapshot: Snapshot, stream: TextIO) -> None:
        if not self._config_given and snapshot.own_config:
            self._config_given = True
            columns = size_of(stream).columns if is_terminal(stream) else PAGE_WIDTH
            FOOTER.print(stream, config_lines(snapshot.own_config, encoding_of(stream), columns))

    def _report(self, snapshot: Snapshot, stream: TextIO) -> None:
        encoding, screen = encoding_of(stream), size_of(stream) if is_terminal(stream) else None
        self._form.add(snapshot, encoding, screen)
        if self._live.draws_on(stream):
            self._live.draw(snapshot, stream, self._form.kept)
        else:
            if stream is not self._appended_to:
                self._form.interrupt()
                self._appended_to = stream
            FOOTER.print(stream, self._form.newest(encoding, screen))
        if news := self._verdicts.news(snapshot):
            self.notice(news)


def _checked_stream(stream: TextIO | str) -> TextIO | str:
    expected = "stream must be an open text file, 'stdout' or 'stderr'"
    if isinstance(stream, str):
        if stream not in ("stdout", "stderr"):
            raise ValueError(f"{expected}, not {stream!r:.80}")
    elif isinstance(stream, (io.RawIOBase, io.BufferedIOBase)):
        raise TypeError(f"{expected}, not a binary file")
    elif not all(callable(getattr(stream, method, None)) for method in ("write", "flush")):
        raise TypeError(f"{expected}, not {stream!r:.80}")
    elif isinstance(stream, io.TextIOWrapper) and (stream.closed or not stream.writable()):
        raise ValueError(f"{expected}, but this one is {'closed' if stream.closed else 'read-only'}")
    return stream


def _checked_style(name: str, style: str) -> str:
    if style not in get_args(Style):
        raise ValueError(f"{name} must be one of {', '.join(get_args(Style))}, not {style!r:.80}")
    return style


def _style_from_text(name: str, text: str) -> str:
    return _checked_style(name, text.lower())


class RowForm:
    """The `rows` style, with its header. The `bar` style falls back to it where it cannot redraw."""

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
        """Note that other text follows the last row, so the next one needs a header."""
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
