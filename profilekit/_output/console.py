"""Reports as text on a stream."""

from __future__ import annotations

import sys

from .._render.totals import totals_table
from .._snapshot import Snapshot
from .._streams import encoding_of, write
from .base import Output


class Console(Output):
    def __call__(self, snapshot: Snapshot) -> None:
        text = totals_table(snapshot, encoding_of(sys.stderr)) if snapshot.ending else snapshot.line()
        write(sys.stderr, text + "\n")

    def notice(self, text: str) -> None:
        write(sys.stderr, text + "\n")
