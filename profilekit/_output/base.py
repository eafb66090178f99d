"""What a built-in output can do beyond taking snapshots."""

from __future__ import annotations

from .._snapshot import Snapshot


class Output:
    """Any callable that takes a `Snapshot` is an output; these also hear between reports.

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
        """The figures between reports, for a display that redraws."""

    def notice(self, text: str) -> None:
        """One line of news, such as a stall. It is printable, and begins with `profilekit:`."""

    def release(self) -> None:
        """The run has done with this output: give back whatever it took. It may be used again."""
