"""The public record of a run: its figures, and the ways to show them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ._analysis.findings import Finding
from ._data import codec
from ._data.figures import Figures
from ._render.html import notebook_html
from ._render.progress import progress_line
from ._render.scalars import scalars
from ._render.totals import totals_table
from ._render.verdict import worded_findings


@dataclass(frozen=True)
class Snapshot(Figures):
    """The figures of a run at one moment: frozen and picklable.

    Index it by path, as in `snapshot[Stat.EVAL, Stat.DATA_LOAD]`. Times are seconds, and what is
    unknown is `None`.
    """

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The verdict as data, most useful first. Empty if the run is too short to tell."""
        return worded_findings(self)

    def table(self) -> str:
        """The section table under a headline, as it prints at the end of a run."""
        return totals_table(self)

    def line(self) -> str:
        """The step, the time per step and the ETA, on one line."""
        return progress_line(self)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON data, in the format of a dump."""
        return codec.encode(self)

    def scalars(self) -> dict[str, float]:
        """Flat names and finite numbers, for W&B, MLflow or TensorBoard. Unknowns are left out.

        `step`, `progress`, `elapsed` and `eta`; then `step_time` and the means `time/SECTION`,
        `value/KEY` and `rate/UNIT`: since the last report, or of the whole run on the totals.
        """
        return scalars(self)

    def _repr_html_(self) -> str:
        return notebook_html(self)
