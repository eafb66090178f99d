"""Lines that are redrawn in place in a notebook."""

from __future__ import annotations

import sys
import uuid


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
            self._id, self._cell = uuid.uuid4().hex, shell.execution_count
        data = {"text/plain": "\n".join(lines)}
        shell.display_pub.publish(data, transient={"display_id": self._id}, update=update)

    def leave(self, lines: list[str]) -> None:
        """Show these lines for good."""
        self.show(lines)
        self._id = None
