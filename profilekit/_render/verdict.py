"""The verdict in plain words."""

from __future__ import annotations

from .._analysis.findings import Cause, Finding, findings
from .._data.figures import Figures
from . import units

# What it is, the run without it, and what to try.
_WORDS = {
    Cause.DATA: (
        "Data load is {share} of the run",
        "with no waiting it would be",
        "Try more loader workers, cheaper preprocessing or faster storage.",
    ),
    Cause.EPOCH_START: (
        "Waiting at epoch starts is {share} of the run",
        "with none it would be",
        "Try persistent_workers=True, or less work in starting the loader.",
    ),
    Cause.CHECKPOINT: (
        "Checkpoints are {share} of the run",
        "without them it would be",
        "Try saving less often, in the background, or to a faster disk.",
    ),
    Cause.VALIDATION: (
        "Validation is {share} of the run",
        "without it the run would be",
        "Try validating less often, or on fewer batches.",
    ),
    Cause.VALIDATION_DATA: (
        "Validation is {share} of the run",
        "without it the run would be",
        "Most of that is waiting for its data: try more workers for its loader.",
    ),
    Cause.DECLARED_PAUSE: (
        "{label} is {share} of the run",
        "without it the run would be",
        "Try doing it less often, or in the background.",
    ),
    Cause.WARM_UP: (
        "Warm-up is {share} of the run",
        "without it the run would be",
        "It is paid once: try caching set-up and compilation, or time a longer run.",
    ),
    Cause.SLOWDOWN: (
        "Steps slowed from {early} to {late}",
        "at the early pace it would be",
        "Look for something that grows each step, a memory leak, or throttling.",
    ),
    Cause.UNTRACKED: (
        "{share} of the run is untracked",
        "without it the run would be",
        "Put more of the loop in track() to see what it is, such as logging or .item().",
    ),
}
# Past this, the factor says more about rounding than about the run.
_NEARLY_ALL = 0.99


def verdict_lines(figures: Figures) -> list[str]:
    """The largest cause, what to try for it, and the next largest. Empty if nothing stands out."""
    found = findings(figures)
    if not found:
        return []
    return [_statement(found[0]), _WORDS[found[0].cause][2], *map(_statement, found[1:2])]


def _statement(finding: Finding) -> str:
    what, without, _ = _WORDS[finding.cause]
    early, late, _ = finding.slowdown or (None, None, None)
    what = what.format(
        label=finding.label,
        share=f"{finding.share:.0%}",
        early=units.duration(early),
        late=units.duration(late),
    )
    if finding.share >= _NEARLY_ALL:
        return f"{what}."
    factor = 1 / (1 - finding.share)
    return f"{what}; {without} {factor:.{1 if factor < 9.95 else 0}f}x faster."
