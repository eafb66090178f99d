"""How long the run is meant to be."""

from __future__ import annotations

from typing import NamedTuple


class Plan(NamedTuple):
    total: int
    steps_per_epoch: int | None = None
    # Whether the run may well end at another step than `total`.
    is_estimate: bool = False

    def has_boundary(self, origin: float, first: float, last: float) -> bool:
        """Whether a step from `first` to `last` ends an epoch, or one of equal parts of the run."""
        if self.steps_per_epoch and -first % self.steps_per_epoch <= last - first:
            return True
        length, shortest, longest = self.total - origin, first - origin, last - origin
        parts = round(2 * length / (shortest + longest))
        # Steps that are counted several at a time blur the total too.
        return parts * shortest - (last - first) <= length <= parts * longest + (last - first)
