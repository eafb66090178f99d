"""Telling which dumps are the ranks of one run, when several launches share a job's name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .._data.codec import FormatError
from .._data.figures import Figures

# A rank's last dump may be this much older than another's start: clocks differ, and runs can be brief.
_SLACK_SECONDS = 5.0


class Span(NamedTuple):
    """When one rank is known to have been running."""

    start: float
    end: float
    rank: int

    @classmethod
    def of(cls, figures: Figures) -> Span:
        start = figures.started_at or 0.0
        return cls(start, max(start, figures.taken_at or 0.0), figures.rank)


def latest_launch(spans: Iterable[Span]) -> list[Span]:
    """The ranks that ran together with the one that started last, lowest first."""
    ordered = sorted(spans)
    # Ranks that overlap in time are paired first, so that the slack cannot draw one from its own run.
    launches = _join(_join([[span] for span in ordered], 0.0), _SLACK_SECONDS)
    latest = next(launch for launch in launches if ordered[-1] in launch)
    by_rank = {span.rank: span for span in latest}
    for other in ordered:
        own = by_rank.get(other.rank, other)
        if len(latest) > 1 and own is not other and own.start < other.end and other.start < own.end:
            raise FormatError(
                "two runs of one job wrote here at the same time, and their ranks cannot be told apart; "
                "name one file, or give each run its own folder"
            )
    return sorted(latest, key=lambda span: span.rank)


@dataclass
class _Launch:
    spans: dict[int, Span] = field(default_factory=dict)
    end: float = 0.0

    def takes(self, group: list[Span], slack: float) -> bool:
        return group[0].start <= self.end + slack and not any(span.rank in self.spans for span in group)


def _join(groups: list[list[Span]], slack: float) -> list[list[Span]]:
    """Add each group to an earlier one that was still running and has none of its ranks."""
    launches: list[_Launch] = []
    for group in groups:
        launch = next((earlier for earlier in reversed(launches) if earlier.takes(group, slack)), None)
        if launch is None:
            launches.append(launch := _Launch())
        launch.spans.update((span.rank, span) for span in group)
        launch.end = max(launch.end, *(span.end for span in group))
    return [list(launch.spans.values()) for launch in launches]
