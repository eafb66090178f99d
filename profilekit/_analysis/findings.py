"""What stands out in a run's wall clock. The background is no part of it."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import NamedTuple

from .._data.figures import Figures
from .._data.keys import CHECKPOINT, DATA_LOAD, EVAL, Key, Stat, in_pause, is_pause, to_key
from .._data.tallies import Section
from .trend import Slowdown, longest_call_excess, ordered_points, slowdown, warm_up

_LEAST_STEPS = 10
_LEAST_SECONDS = 1.0
_LEAST_SHARE = 0.15
_LEAST_UNTRACKED_SHARE = 0.25
_TRAINING = {to_key(stat) for stat in (Stat.TRAIN_STEP, Stat.BACKWARD, Stat.OPTIMIZER)}


class Cause(enum.Enum):
    DATA = enum.auto()
    EPOCH_START = enum.auto()
    CHECKPOINT = enum.auto()
    VALIDATION = enum.auto()
    VALIDATION_DATA = enum.auto()
    DECLARED_PAUSE = enum.auto()
    WARM_UP = enum.auto()
    SLOWDOWN = enum.auto()
    UNTRACKED = enum.auto()


class Finding(NamedTuple):
    cause: Cause
    share: float
    """Of the whole wall clock: the most that removing the cause could save."""
    slowdown: Slowdown | None = None
    label: str = ""


def findings(figures: Figures) -> list[Finding]:
    """Largest first. None while the run is too short to tell."""
    fetches = _gathered(figures, DATA_LOAD, outside=figures.pause_keys)
    steps = figures.step - figures.start_step
    if (steps or fetches.count) < _LEAST_STEPS or figures.elapsed < _LEAST_SECONDS:
        return []

    points = ordered_points(figures)
    start = warm_up(points)
    seconds = {
        Cause.CHECKPOINT: _gathered(figures, CHECKPOINT).total,
        Cause.UNTRACKED: figures.untracked - max(0.0, start.seconds - _longest_calls_excess(figures)),
        **_validation(figures, steps),
        **_waiting(figures, fetches, start.seconds),
    }
    trend = slowdown([point for point in points if point.step >= figures.start_step + start.steps])
    # Waits at the start of epochs fall unevenly into the slices, and could pass for a trend.
    if trend and trend.seconds > seconds.get(Cause.EPOCH_START, 0.0):
        seconds[Cause.SLOWDOWN] = trend.seconds

    found = [
        Finding(cause, min(1.0, lost / figures.elapsed), trend if cause is Cause.SLOWDOWN else None)
        for cause, lost in seconds.items()
        if lost >= figures.elapsed * (_LEAST_UNTRACKED_SHARE if cause is Cause.UNTRACKED else _LEAST_SHARE)
    ]
    for key in figures.pause_keys - {EVAL, CHECKPOINT}:
        calls = (
            s
            for path, s in figures.foreground.items()
            if path[-1] == key and is_pause(path, figures.pause_keys)
        )
        share = sum(section.total for section in calls) / figures.elapsed
        if share >= _LEAST_SHARE:
            found.append(Finding(Cause.DECLARED_PAUSE, min(1.0, share), label=key.label))
    return sorted(found, key=lambda finding: -finding.share)


def _gathered(figures: Figures, key: Key, outside: Collection[Key] = ()) -> Section:
    """Every foreground section with this key, wherever it is nested."""
    wanted = (
        section
        for path, section in figures.foreground.items()
        if path[-1] == key and not any(other in path for other in outside)
    )
    return sum(wanted, Section())


def _inside_eval(figures: Figures, key: Key) -> float:
    return _gathered(figures, key).total - _gathered(figures, key, outside=(EVAL,)).total


def _longest_calls_excess(figures: Figures) -> float:
    """How much of a warm-up the sections can account for. The rest of it was untracked."""
    return sum(
        longest_call_excess(section)
        for path, section in figures.foreground.items()
        if len(path) == 1 and not in_pause(path, figures.pause_keys)
    )


def _validation(figures: Figures, steps: int) -> dict[Cause, float]:
    section = _gathered(figures, EVAL, outside=(CHECKPOINT,))
    trains = any(path[-1] in _TRAINING and EVAL not in path for path in figures.foreground)
    holds_the_steps = section.count >= steps or any(path[-1] in _TRAINING for path in figures.foreground)
    if holds_the_steps and not trains:  # evaluating is what this job is for
        return {}
    seconds = section.total - _inside_eval(figures, CHECKPOINT)
    starved = _inside_eval(figures, DATA_LOAD) > seconds / 2
    return {Cause.VALIDATION_DATA if starved else Cause.VALIDATION: seconds}


def _waiting(figures: Figures, fetches: Section, warm_up_seconds: float) -> dict[Cause, float]:
    """Shares the wait for training data among steady waiting, the epochs' starts and the warm-up."""
    passes, at_starts = _waits_at_starts(figures, fetches)
    if passes < 2:
        at_starts = min(at_starts, warm_up_seconds)
    later_warm_up = warm_up_seconds - at_starts / passes
    if at_starts <= fetches.total / 2:
        return {Cause.DATA: fetches.total, Cause.WARM_UP: later_warm_up}
    steady = {Cause.DATA: fetches.total - at_starts}
    if passes < 2:
        return {**steady, Cause.WARM_UP: warm_up_seconds}
    return {**steady, Cause.EPOCH_START: at_starts, Cause.WARM_UP: later_warm_up}


def _waits_at_starts(figures: Figures, fetches: Section) -> tuple[int, float]:
    """The number of passes over the data, and what their first batches took beyond the usual."""
    passes, first_wait = fetches.passes, fetches.first_wait
    if not passes and figures.steps_per_epoch:
        # Timed without `iterate`: one long wait for each epoch is taken to be at its start.
        passes = -(-(figures.step - figures.start_step) // figures.steps_per_epoch)
        if 0 < passes < fetches.count:
            first_wait = passes * (fetches.percentile(100 * (1 - (passes - 1) / fetches.count)) or 0.0)
    if not passes or passes >= fetches.count:
        return 1, longest_call_excess(fetches)
    usual = max(0.0, fetches.total - first_wait) / (fetches.count - passes)
    at_starts = max(0.0, first_wait - passes * usual)
    once = longest_call_excess(fetches)
    # Persistent workers start only once, however many passes follow.
    if at_starts - once < 0.1 * once:
        return 1, max(once, at_starts)
    return passes, at_starts
