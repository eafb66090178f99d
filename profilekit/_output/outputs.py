"""What an output is, and delivering to outputs so that none harms the run or another."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .._errors import ignoring, reraise_if_from_handler
from .._notices import warn, warn_of_failure
from .._render.text import printable
from .._snapshot import Snapshot


class Output:
    """An output that is also called between reports. Any callable that takes a `Snapshot` is an output.

    Calls may come from any thread. An output that raises is reported once and dropped.
    """

    def __call__(self, snapshot: Snapshot) -> None:
        """A progress report; or totals, when `snapshot.ending` is set."""
        raise NotImplementedError

    @property
    def refresh_seconds(self) -> float | None:
        """How often to call `refresh`, if at all. Asked at the start and after each delivery."""
        return None

    def refresh(self, snapshot: Snapshot) -> None:
        """Redraw with these figures, between reports."""

    def notice(self, text: str) -> None:
        """Show one line of news, such as a stall. It is printable, and begins with `profilekit:`."""

    def release(self) -> None:
        """Give back whatever was taken for this run. The output may then be used for another."""


OutputLike = Callable[[Snapshot], object]


class Outputs:
    """A group of outputs. One that raises is reported once and dropped."""

    def __init__(self, outputs: Iterable[OutputLike]) -> None:
        self._outputs = tuple(outputs)
        self.refresh_seconds: float | None = None
        self._ask_refresh()

    def __bool__(self) -> bool:
        return bool(self._outputs)

    def deliver(self, snapshot: Snapshot) -> None:
        self._each(lambda output: output(snapshot), self._outputs)
        self._ask_refresh()

    def refresh(self, snapshot: Snapshot) -> None:
        self._each(lambda output: output.refresh(snapshot), self._built_in())
        self._ask_refresh()

    def notice(self, message: str) -> None:
        """Give news through the outputs that show text, or else on stderr. With no outputs, do nothing."""
        speaking = [output for output in self._built_in() if type(output).notice is not Output.notice]
        if self._outputs and not speaking:
            warn(message)
        self._each(lambda output: output.notice(f"profilekit: {printable(message)}"), speaking)

    def release(self) -> None:
        self._each(lambda output: output.release(), self._built_in())

    def _built_in(self) -> list[Output]:
        return [output for output in self._outputs if isinstance(output, Output)]

    def _ask_refresh(self) -> None:
        wishes: list[float | None] = []
        self._each(lambda output: wishes.append(output.refresh_seconds), self._built_in())
        self.refresh_seconds = min(filter(None, wishes), default=None)

    def _each(self, action: Callable[[Any], object], outputs: Iterable[OutputLike]) -> None:
        for output in outputs:
            try:
                action(output)
            except Exception as error:
                reraise_if_from_handler(error)
                self._drop(output, error)

    def _drop(self, failed: OutputLike, error: Exception) -> None:
        self._outputs = tuple(output for output in self._outputs if output is not failed)
        if isinstance(failed, Output):
            with ignoring(Exception):
                failed.release()
        name = getattr(failed, "__name__", type(failed).__name__)
        warn_of_failure(f"the output {name} failed and is dropped", error)
