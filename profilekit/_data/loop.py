"""The loop: a run without what it pays once.

Set-up, warm-up, a resume's replay and whatever follows the last step are paid once. They lie at the
two ends of each process's part of the run. There, a path's time beyond its usual time per step is
paid once, unless spikes of that size also come in between, as validations and loader starts do.
A pause warms up too: the first validation may compile, wherever in the run it comes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from .arrays import Floats, np
from .keys import Path, in_pause
from .tallies import Section, ratio

if TYPE_CHECKING:
    from .figures import Figures, Point

UNTRACKED: Path = ()

# Compiling may come with any of the first steps.
_FIRST_STEPS = 3
# Later steps are warm-up while they are this much slower, if that ends within this part of the steps.
_SLOW = 1.5
_WARM_UP_REACH = 0.35
# An excess at either end is one of the loop's own spikes if it is at most this many times the largest.
_LIKE_A_SPIKE = 1.5
# A pause's first call holds warm-up if it is this many times as long as any later one.
_LONG_FIRST_PAUSE = 3
# The history lists every path up to this number, and then only those that hold this share of the time.
ALWAYS_LISTED, LEAST_LISTED_SHARE = 24, 0.01
# The history's times are rounded, so fewer seconds than these are none.
_ROUNDING = 1e-5


class Segments(NamedTuple):
    """One entry for each two neighbouring points of the history that lie in the loop."""

    steps: Floats
    seconds: Floats
    """A row like `Loop.own`, on the host's clock."""
    last_steps: Floats
    trainings: Floats
    """Which training it lies in, counted from 0; -1 if it has a part in two."""


@dataclass(frozen=True)
class Loop:
    """Times are seconds. A path's own time leaves out the sections inside it; `UNTRACKED` is a path too."""

    steps: int
    own: dict[Path, float]
    """Each path's own time in the loop."""
    before: dict[Path, float]
    """And in set-up and warm-up."""
    after: dict[Path, float]
    """And after the last step."""
    setup: dict[Path, float]
    """The part of `before` that is set-up."""
    units: dict[str, float]
    span: tuple[float, float]
    """Elapsed times between which the latest process was surely in the loop."""
    segments: Segments | None = None
    gc_share: float = 0.0
    on_host: dict[Path, float] | None = None
    """If `own` is on a device's clock: the same on the host's."""

    @property
    def seconds(self) -> float:
        return sum(self.own.values())

    @property
    def warm_up(self) -> float:
        return max(0.0, sum(self.before.values()) - sum(self.setup.values()))

    def total(self, path: Path) -> float:
        """A section's time in the loop, with the sections inside it."""
        return sum(seconds for other, seconds in self.own.items() if other[: len(path)] == path)


def own_times(figures: Figures) -> dict[Path, float]:
    return {UNTRACKED: figures.untracked} | {
        path: each.self_time for path, each in figures.foreground.items()
    }


def own_device_times(figures: Figures) -> dict[Path, float]:
    """As `own_times`, on the device's clock. A section that has no device time keeps the host's."""
    own = {UNTRACKED: figures.elapsed}
    for path, each in figures.foreground.items():
        own[path] = each.counted_total
        own[path[:-1]] -= own[path]
    return {path: max(0.0, seconds) for path, seconds in own.items()}


def on_device(loop: Loop, figures: Figures) -> Loop:
    """What is paid once leaves the device idle, and so takes as long on either clock."""
    own = {
        path: max(0.0, seconds - loop.before.get(path, 0.0) - loop.after.get(path, 0.0))
        for path, seconds in own_device_times(figures).items()
    }
    return replace(loop, own=own, on_host=loop.own)


def weighted_median(values: Floats, weights: Floats) -> Floats:
    """Of each column."""
    order = values.argsort(axis=0)
    reached = weights[order].cumsum(axis=0) >= weights.sum() / 2
    middle = np.take_along_axis(order, reached.argmax(axis=0)[None], axis=0)
    median: Floats = np.take_along_axis(values, middle, axis=0)[0]
    return median


def find_loop(figures: Figures) -> Loop:
    own, steps = own_times(figures), figures.step - figures.start_step
    start = figures.loop_marks.start
    steps_seen = steps_in_order(figures, start.elapsed if start else 0.0)
    if steps <= 0 or not steps_seen or (steps == 1 and not figures.loop_marks.resumes):
        return _loop_without_history(figures, own, max(0, steps))
    paths, marks = list(own), figures.loop_marks
    origin = replace(steps_seen[0], elapsed=0.0, sections=())
    starts = [replace(start or origin, step=figures.start_step), *marks.resumes]
    points = sorted([*starts, *steps_seen], key=lambda point: (point.elapsed, point.step))
    cumulative = np.vstack([_own_at(figures, paths, points), list(own.values())])
    seconds = np.diff(cumulative, axis=0)
    widths = np.diff([*(point.step for point in points), figures.step]).clip(0).astype(float)
    working = np.array([not in_pause(path, figures.pause_keys) for path in paths])

    reached = np.array([*(point.step for point in points), figures.step])
    trainings = np.searchsorted(sorted(marks.trainings), reached - 0.5)
    trainings = np.where(trainings[:-1] == trainings[1:], trainings[1:], -1)

    # Segment i lies between points i and i + 1. Each process has a head, a body, and one as its tail.
    firsts = [index for index, point in enumerate(points) if any(point is start for start in starts)]
    heads, tails, body = [], [], []
    for first, end in pairwise([*firsts, len(points)]):
        if end - first > 1:
            alike = int((trainings[first : end - 1] == trainings[first]).sum())
            same = slice(first, first + alike)
            size = _warm_up_segments(seconds[same] @ working, widths[same])
            profiled = int((reached[first : end - 1] < marks.profiled_until).sum())
            size = max(size, profiled) if first + profiled + _FIRST_STEPS < end else size  # some must be left
            heads.append(slice(first, first + size))
            body += [index for index in range(first + size, end - 1) if widths[index]]
        tails.append(end - 1)
    setup = cumulative[firsts[0]].clip(0)
    before, after = setup.copy(), np.zeros(len(paths))
    for column in np.flatnonzero(~working):
        before[column] += _take_first_excess(seconds[:, column], body)
    if seconds[body].sum() > 0:
        usual = weighted_median(seconds[body] / widths[body, None], widths[body])
        spikes = seconds[body] - usual * widths[body, None]
        for head in heads:
            before += _paid_once(seconds[head].sum(axis=0) - usual * widths[head].sum(), spikes)
        for tail in tails:
            # An iteration may go on after its step has been counted, so one more is allowed for.
            after += _paid_once(seconds[tail] - usual * (widths[tail] + widths[body].min()), spikes)
        # Untracked work that comes before each step's first section was taken for set-up in the first.
        ends = [*range(heads[0].start, heads[0].stop), tails[-1]]
        lacking = usual[0] * widths[ends].sum() - (seconds[ends, 0].sum() - after[0] - before[0] + setup[0])
        returned = max(0.0, min(setup[0], lacking, usual[0]))
        setup[0], before[0] = setup[0] - returned, before[0] - returned
    in_loop = _without_debt(figures, paths, cumulative[-1] - before - after)
    latest = [index for index in body if index >= firsts[-1]]
    span = (points[latest[0]], points[latest[-1] + 1]) if latest else (points[firsts[-1]], None)
    measured = sum(points[index + 1].elapsed - points[index].elapsed for index in body)
    collecting = sum(points[index + 1].gc_seconds - points[index].gc_seconds for index in body)

    def by_path(amounts: Floats) -> dict[Path, float]:
        return dict(zip(paths, amounts.tolist(), strict=True))

    return Loop(
        steps=steps,
        own=by_path(in_loop),
        before=by_path((cumulative[-1] - in_loop - after).clip(0)),
        after=by_path(after),
        setup=by_path(setup),
        units=_units(figures, steps_seen) if after.any() else dict(figures.units),
        span=(span[0].elapsed, span[1].elapsed if span[1] else figures.elapsed),
        segments=Segments(widths[body], seconds[body], reached[1:][body].astype(float), trainings[body]),
        gc_share=min(1.0, max(0.0, ratio(collecting, measured) or 0.0)),
    )


def _units(figures: Figures, points: list[Point]) -> dict[str, float]:
    """The units that were counted in the loop: not, for one, those of a test pass after it."""
    first, last, units = points[0], points[-1], {}
    for name, amount in last.units.items():
        per_step = ratio(amount - first.units.get(name, 0), last.step - first.step) or amount
        steps_to_come = figures.step - last.step + first.step - figures.start_step
        units[name] = min(figures.units.get(name, 0), amount + per_step * steps_to_come)
    return units


def steps_in_order(figures: Figures, since: float) -> list[Point]:
    """The points of the history whose steps and times both rise."""
    points, step = [], figures.start_step
    for point in figures.history:
        if step < point.step <= figures.step and point.elapsed >= since:
            points.append(point)
            step, since = point.step, point.elapsed
    return points


def _own_at(figures: Figures, paths: list[Path], points: list[Point]) -> Floats:
    """Each path's own time up to each point.

    A path that is not listed is spread evenly over the steps, as far as the history can have overlooked
    it. The rest of it came after the last point.
    """
    column = {path: index for index, path in enumerate(paths)}
    done = (np.array([point.step for point in points]) - figures.start_step) / (
        figures.step - figures.start_step
    )
    overlooked = LEAST_LISTED_SHARE * points[-1].elapsed * (len(figures.loop_marks.paths) >= ALWAYS_LISTED)
    most = [math.inf if point.sections is None else overlooked for point in points]
    whole = np.array([0.0, *(section.total for section in figures.foreground.values())])
    totals: Floats = done[:, None] * np.minimum.outer(most, whole)
    totals[:, 0] = [point.elapsed for point in points]
    listed = [(place, column[path]) for place, path in enumerate(figures.loop_marks.paths) if path in column]
    for row, point in zip(totals, points, strict=True):
        if point.sections is not None:
            for place, index in listed:
                row[index] = point.sections[place] if place < len(point.sections) else 0.0
    own = totals.copy()
    for path in paths[1:]:
        own[:, column[path[:-1]]] -= totals[:, column[path]]
    return own


def _warm_up_segments(seconds: Floats, steps: Floats) -> int:
    """How many of a process's first segments may hold warm-up."""
    paces = seconds / steps.clip(1)
    usual = weighted_median(paces[1:, None], steps[1:])[0] if len(paces) > 1 else 0.0
    slow = paces > _SLOW * usual
    first = 1 + max(np.flatnonzero(slow[: min(_FIRST_STEPS, len(paces) // 2)]), default=0)
    size = first
    while size < len(slow) and slow[size]:
        size += 1
    return int(size if steps[:size].sum() <= _WARM_UP_REACH * steps.sum() else first)


def _take_first_excess(seconds: Floats, body: list[int]) -> float:
    """Cut a pause's first segment down to the longest later one, if it is far longer. Returns the cut."""
    calls = np.flatnonzero(seconds > _ROUNDING)
    if len(calls) < 2 or calls[0] not in body:
        return 0.0
    first, usual = seconds[calls[0]], seconds[calls[1:]].max()
    if first < _LONG_FIRST_PAUSE * usual:
        return 0.0
    seconds[calls[0]] = usual
    return float(first - usual)


def _paid_once(excess: Floats, spikes: Floats) -> Floats:
    """The part of each path's excess that its spikes in the loop do not explain."""
    ordered = np.sort(np.vstack([spikes, np.zeros((2, len(excess)))]), axis=0)
    largest, second = ordered[-1], ordered[-2]
    recurring = np.where(second >= largest / 2, second, 0.0)
    once: Floats = np.where(excess > _LIKE_A_SPIKE * largest + _ROUNDING, excess - recurring, 0.0)
    return once


def _without_debt(figures: Figures, paths: list[Path], own: Floats) -> Floats:
    """Where the history lacks a section, its warm-up has been taken from the path around it. Move it back."""
    for index, path in enumerate(paths):
        inside = (
            [other for other in figures.foreground if other[:-1] == path] if own[index] < -_ROUNDING else ()
        )
        if inside:
            longest = max(inside, key=lambda other: figures.foreground[other].max or 0.0)
            own[paths.index(longest)] += own[index]
    return own.clip(0)


def _loop_without_history(figures: Figures, own: dict[Path, float], steps: int) -> Loop:
    """With no steps to go by, the loop lies between its marks, less any one call far longer than the rest."""
    marks = figures.loop_marks
    start = min(marks.start.elapsed, figures.elapsed) if marks.start else 0.0
    end = figures.elapsed if marks.end is None else min(max(start, marks.end), figures.elapsed)
    setup = {UNTRACKED: min(start, own[UNTRACKED])}
    after = {UNTRACKED: min(figures.elapsed - end, own[UNTRACKED] - setup[UNTRACKED])}
    before = {path: min(own[path], _lone_excess(each)) for path, each in figures.foreground.items()} | setup
    in_loop = {path: max(0.0, seconds - before[path] - after.get(path, 0.0)) for path, seconds in own.items()}
    collecting = ratio(figures.resources.gc_seconds or 0.0, figures.elapsed) or 0.0
    return Loop(
        steps, in_loop, before, after, setup, dict(figures.units), (start, end), gc_share=min(1.0, collecting)
    )


def _lone_excess(section: Section) -> float:
    if section.count < 10 or section.max is None:
        return 0.0
    second = section.percentile(100 * (1 - 1 / section.count)) or 0.0
    return section.max - second if section.max > 5 * second else 0.0
