"""Dividing each section's exact time among the program's own lines, in proportion to the samples."""

from __future__ import annotations

import bisect
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from .._data.figures import Figures, Line, Point
from .._data.keys import Path, in_pause, is_model_path
from .._data.loop import own_times
from .._data.maps import PathMap
from .._data.tallies import Section, with_device_times
from .._record.registry import Registry
from .._snapshot import Snapshot
from . import Sensor, frames
from .garbage import GarbageTimer
from .sampler import Sample, Sampler, Stack

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_LEAST_SAMPLES = 40
_LEAST_SAMPLES_IN_PATH = 8
_MAX_LINES = 100
# Dividing takes some milliseconds, so between totals it waits for this share of new samples.
_REFRESH_AFTER = 0.1

# A part of the program is doing one job if this share of its samples agree on the section.
_ONE_JOB = 0.98
# Such a part is a group, unless it is all of the loop, or one piece of it holds this share alone.
_WHOLE_LOOP = 0.97
_DOMINANT = 0.5
# Up to this many lines that call none of the program's functions are a group if they are a loop; or if they
# are a chain of neighbours, and none holds the second share alone.
_FEW_LINES, _MOST_OF_NEIGHBOURS = 8, 0.9
_KERAS_STEPS = ("train_step", "iterator_step", "step_function", "one_step_on_data")


class LineSensor(Sensor):
    """Gives `Snapshot.lines`. Raises RuntimeError if no thread can be started."""

    def __init__(self, registry: Registry, garbage: GarbageTimer) -> None:
        self._sampler = Sampler(registry, garbage)
        self._has_stepped = False
        # The lines from before a resume, and each path's own time at that moment.
        self._earlier: tuple[Line, ...] = ()
        self._own_at_resume: dict[Path, float] = {}
        self._lines: tuple[Line, ...] = ()
        self._span: tuple[float, float] | None = None
        self._refresh_at = 0.0
        # Under JAX: the share of each path's own time that passed while earlier work was being computed.
        self._hidden: dict[Path, float] = {}
        self._restored: PathMap[Section] = PathMap()

    def poll(self, elapsed: float, stepped: bool) -> None:
        if stepped and not self._has_stepped:
            self._has_stepped = True
            self._sampler.sample_often()

    def complete(self, snapshot: Snapshot) -> Snapshot:
        refresh = snapshot.ending is not None or self._sampler.taken >= self._refresh_at
        samples = self._sampler.samples() if refresh else []
        needs_marks = snapshot.step <= snapshot.start_step and snapshot.loop_marks.start is None
        if refresh and needs_marks:
            self._span = _busiest_loop(samples)
        if needs_marks and self._span is not None:
            start, end = self._span
            marks = replace(
                snapshot.loop_marks, start=Point(start, snapshot.step), end=end if snapshot.final else None
            )
            snapshot = replace(snapshot, loop_marks=marks)
        if self._sampler.has_seen_jax_busy:
            self._hidden = _hidden_shares(samples) if refresh else self._hidden
            snapshot = self._with_jax_times(snapshot)
        if self._sampler.taken >= _LEAST_SAMPLES:
            snapshot = replace(snapshot, jax_runs_ahead=False)
        if refresh:
            self._refresh_at = self._sampler.taken + max(1, _REFRESH_AFTER * len(samples))
            self._lines = _merged([*self._earlier, *self._divide(snapshot, samples)])
        return replace(snapshot, lines=self._lines)

    def _with_jax_times(self, snapshot: Snapshot) -> Snapshot:
        """Charge the time for which JAX was busy to the section that launches its work."""
        launcher, own, before = _launcher(snapshot), own_times(snapshot), self._own_at_resume
        excess = {
            path: -share * max(0.0, own[path] - before.get(path, 0.0))
            for path, share in self._hidden.items()
            if path in own and path != launcher
        }
        excess = dict.fromkeys(own, 0.0) | excess | {launcher: -sum(excess.values())}
        return replace(snapshot, foreground=with_device_times(snapshot.foreground, excess, self._restored))

    def restore(self, saved: Figures) -> None:
        self._restored = saved.foreground
        self._sampler.clear()
        self._earlier = self._lines = saved.lines
        self._own_at_resume, self._has_stepped = saved.loop.on_host or saved.loop.own, False

    def leave_out(self, since: float) -> None:
        self._sampler.clear(since)

    def release(self) -> None:
        self._sampler.stop()

    def release_in_child(self) -> None:
        self._sampler.stop(wait=False)

    def _divide(self, figures: Figures, samples: list[Sample]) -> list[Line]:
        if len(samples) < _LEAST_SAMPLES:
            return []
        loop = figures.loop
        start, end = loop.span
        in_loop = [sample for sample in samples if start <= sample.elapsed <= end]
        if len(in_loop) < _LEAST_SAMPLES:
            return []
        quarters = _quarters(figures)
        tallies: list[_Tally] = []
        on_host, under_jax = loop.on_host or loop.own, self._sampler.has_seen_jax_busy
        under_cuda = loop.on_host is not None and not under_jax
        for path, of_path in _by(in_loop, lambda sample: sample.path).items():
            seconds = min(
                own_times(figures).get(path, 0.0), on_host.get(path, 0.0) - self._own_at_resume.get(path, 0.0)
            )
            known = [sample for sample in of_path if sample.is_hidden is not None] if under_cuda else of_path
            if len(known) < _LEAST_SAMPLES_IN_PATH or seconds <= 0:
                continue
            scale = seconds / sum(sample.seconds for sample in known)
            if under_cuda:  # a line costs only what the device waited for it
                known = [sample for sample in known if not sample.is_hidden]
                scale = min(scale, loop.own[path] / (sum(sample.seconds for sample in known) or 1))
            for same in _by(known, lambda sample: (id(sample.stack), sample.is_hidden)).values():
                if same[0].stack:
                    tallies.append(tally := _Tally.of(same, scale, quarters))
                    if same[0].is_hidden:
                        tally.path, tally.reading = _launcher(figures), tally.reading._replace(kind="wait")
                    elif under_jax and same[0].is_hidden is False and not is_model_path(path):
                        tally.reading = tally.reading._replace(kind="")
                    elif under_cuda and not tally.reading.kind:
                        tally.reading = tally.reading._replace(kind=_device_call(tally.reading))
        _group(tallies, 0, loop.seconds - sum(self._own_at_resume.values()))
        return _lines_of(tallies)


def _hidden_shares(samples: list[Sample]) -> dict[Path, float]:
    return {
        path: sum(each.seconds for each in of_path if each.is_hidden) / sum(each.seconds for each in of_path)
        for path, of_path in _by(samples, lambda sample: sample.path).items()
    }


def _launcher(figures: Figures) -> Path:
    """The section that is taken to launch JAX's work: the model's, or else the step's."""
    candidates = [
        (is_model_path(path), section.count, len(path), path)
        for path, section in figures.foreground.items()
        if (is_model_path(path) or path in figures.loop_marks.holding_steps)
        and not in_pause(path, figures.pause_keys)
    ]
    return max(candidates)[-1] if candidates else ()


def _device_call(reading: _Reading) -> str:
    """Whether the stack is waiting for a GPU or copying to one. Such calls have no Python frame."""
    line, inside = reading.parts[reading.own_depth - 1], reading.parts[reading.own_depth :]
    if not inside:
        return frames.device_call_on(line.code, line.first)
    return "wait" if _in(inside[-1].code, "/torch/cuda/", "/torch/_tensor") else ""


def _by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class _Quarters(NamedTuple):
    """When the first quarter of the loop's steps ended and the last began, and how many steps each has."""

    early_until: float
    late_from: float
    early_steps: float
    late_steps: float


def _quarters(figures: Figures) -> _Quarters | None:
    start, end = figures.loop.span
    points = [point for point in figures.history if start <= point.elapsed <= end]
    if len(points) < 4:
        return None
    steps, quarter = [point.step for point in points], (points[-1].step - points[0].step) / 4
    early = points[bisect.bisect_left(steps, steps[0] + quarter)]
    late = points[bisect.bisect_right(steps, steps[-1] - quarter) - 1]
    return _Quarters(early.elapsed, late.elapsed, early.step - steps[0], steps[-1] - late.step)


# What a stack is doing


class _Part(NamedTuple):
    """One level of a stack: a function, a loop in it or a line. A library's function has no lines."""

    code: CodeType
    first: int = 0
    last: int = 0
    is_loop: bool = False


class _Reading(NamedTuple):
    parts: tuple[_Part, ...]
    own_depth: int
    """The parts up to here are the program's; the last of them is its innermost line."""
    kind: str
    is_start_up: bool
    """It is importing or compiling."""


def _in(code: CodeType, *folders: str) -> bool:
    return any(folder in code.co_filename.replace(os.sep, "/") for folder in folders)


def _inlined(places: list[tuple[CodeType, int]]) -> list[tuple[CodeType, int]]:
    """A comprehension or lambda that its own function calls is taken as a line of that function."""
    kept: list[tuple[CodeType, int]] = []
    for index, (code, line) in enumerate(places):
        is_inner = index and code.co_name.startswith("<") and code in places[index - 1][0].co_consts
        kept.append((kept.pop()[0] if is_inner else code, line))
    return kept


@functools.lru_cache(maxsize=1024)
def _read(stack: Stack) -> _Reading:
    places = [place for place in stack if place]
    own = max(index for index, (_, line) in enumerate(places) if line or index == 0)
    parts: list[_Part] = []
    for code, line in _inlined(places[: own + 1]):
        if line:
            loops = [
                _Part(code, first, last, True)
                for first, last in frames.loops_in(code)
                if first <= line <= last
            ]
            parts += [_Part(code), *loops, _Part(code, line, line)]
    outside, inside = [code for code, _ in places[: own + 1]], [code for code, _ in places[own + 1 :]]
    # A trainer's optimizer encloses its whole step, so it counts only as the innermost caller.
    in_optimizer = any(_in(code, "/torch/optim/") for code in inside) and not any(
        "closure" in code.co_name for code in inside
    )
    if (
        stack[-1] is None
        or in_optimizer
        or any(code.co_name in ("forward", "_call_impl", "call_jitted") for code in outside + inside)
        or any(_in(code, "/torch/autograd/__init__") for code in outside + inside)
        or any(_in(code, "/torch/nn/functional", "/jax/_src/") for code in inside)
        or any(_in(code, "/keras/src/backend/") and code.co_name in _KERAS_STEPS for code in inside)
    ):
        kind = "model"
    elif any(_in(code, "/torch/multiprocessing/reductions") for code in inside):
        kind = "receiving"
    else:
        in_loader = any(_in(code, "/torch/utils/data/dataloader") for code in inside)
        kind = "loader" if in_loader and not any(_in(code, "/data/_utils/fetch") for code in inside) else ""
    is_start_up = any(
        _in(code, "<frozen importlib") or code.co_name == "cache_miss" for code in outside + inside
    )
    return _Reading((*parts, *map(_Part, inside)), len(parts), kind, is_start_up)


def _busiest_loop(samples: Sequence[Sample]) -> tuple[float, float] | None:
    """For a run with no steps: when its costliest loop ran, once that had imported and compiled."""
    read = [(sample, _read(sample.stack)) for sample in samples if sample.stack]
    loops = _by(read, lambda each: next((part for part in each[1].parts if part.is_loop), None))
    weights = {
        loop: sum(sample.seconds for sample, each in of_loop if not each.is_start_up)
        for loop, of_loop in loops.items()
    }
    busiest = max(weights, key=weights.__getitem__, default=None)
    in_loop = read if busiest is None else loops[busiest]
    if len(in_loop) < _LEAST_SAMPLES:
        return None
    starting = [sample.elapsed for sample, each in in_loop if each.is_start_up]
    start, end = in_loop[0][0].elapsed, in_loop[-1][0].elapsed
    # Compiling that goes on to the end is a cost of the loop.
    return (starting[-1] if starting and starting[-1] < end - 0.25 * (end - start) else start), end


@dataclass
class _Tally:
    """The samples that have one path and one stack."""

    path: Path
    reading: _Reading
    seconds: float
    gc_seconds: float
    growth: float
    # Set by `_group`: the lines that belong together, and the library function if the line is split by it.
    group: str = ""
    library: str | None = None

    @property
    def job(self) -> tuple[Path, bool]:
        """Its section, and whether it is the model's work."""
        return self.path, self.reading.kind in ("model", "wait")

    @classmethod
    def of(cls, samples: list[Sample], scale: float, quarters: _Quarters | None) -> _Tally:
        collecting, growth = sum(sample.gc_seconds for sample in samples), 0.0
        if quarters and quarters.early_steps and quarters.late_steps:
            early = sum(sample.seconds for sample in samples if sample.elapsed <= quarters.early_until)
            late = sum(sample.seconds for sample in samples if sample.elapsed >= quarters.late_from)
            growth = late / quarters.late_steps - early / quarters.early_steps
        seconds = sum(sample.seconds for sample in samples) - collecting
        return cls(samples[0].path, _read(samples[0].stack), seconds * scale, collecting * scale, growth)


def _group(tallies: list[_Tally], depth: int, loop_seconds: float) -> None:
    """Walk down the call tree, and mark the lines that are one cost, such as a loop over parameters.

    The tallies share their first `depth` parts.
    """
    if not tallies:
        return
    seconds, reading = _seconds(tallies), tallies[0].reading
    is_one_job = depth > 0 and _is_one_job(tallies)
    pieces = _by(tallies, lambda tally: tally.reading.parts[depth : depth + 1])
    goes_deeper = any(tally.reading.own_depth > depth for tally in tallies)
    if depth > reading.own_depth and not goes_deeper:
        # A line that runs the whole training, such as `trainer.fit()`, is split by library function.
        name = frames.library_name([reading.parts[depth - 1].code])
        for tally in tallies:
            tally.library = name or tally.library
        if is_one_job and name:
            return
    elif is_one_job and not goes_deeper:
        return
    elif is_one_job and seconds < _WHOLE_LOOP * loop_seconds:
        part = reading.parts[depth - 1]
        is_tight = part.is_loop and part.last - part.first < _FEW_LINES and _stays_in(tallies, part.code)
        if is_tight or _largest(pieces.values()) < _DOMINANT:
            _label(tallies, depth, part.code)
            return
    for key, piece in pieces.items():
        if key:
            _group(piece, depth + 1, loop_seconds)
    _group_neighbours([tally for tally in tallies if tally.reading.own_depth > depth], depth, loop_seconds)


def _group_neighbours(tallies: list[_Tally], depth: int, loop_seconds: float) -> None:
    """Mark neighbouring lines at this depth that always run together, and use each other's results."""

    def job_of(line: list[_Tally]) -> Hashable:
        """Equal for lines that may be one cost; None for one that stands alone."""
        part, main = line[0].reading.parts[depth], max(line, key=lambda tally: tally.seconds)
        if not part.first or part.is_loop or not (_is_one_job(line) and _stays_in(line, part.code)):
            return None
        return part.code, bisect.bisect(frames.branches_in(part.code), part.first), main.job

    by_line = _by(tallies, lambda tally: tally.reading.parts[depth])
    chains: list[list[list[_Tally]]] = []
    last_job: Hashable = None
    results: set[str] = set()
    for part in sorted(by_line, key=lambda part: part.first):
        job = job_of(by_line[part])
        if not (job and job == last_job and results & frames.names_touched(part.code, part.first, "LOAD")):
            chains.append([])
            results = set()
        chains[-1].append(by_line[part])
        last_job, results = job, results | frames.names_touched(part.code, part.first, "STORE")
    for lines in chains:
        whole = list(itertools.chain(*lines))
        is_group = len(lines) <= _FEW_LINES and _largest(lines) < _MOST_OF_NEIGHBOURS
        if is_group and _seconds(whole) < _WHOLE_LOOP * loop_seconds:
            _label(whole, depth, whole[0].reading.parts[depth].code)


def _seconds(tallies: Iterable[_Tally]) -> float:
    return sum(tally.seconds for tally in tallies)


def _largest(pieces: Iterable[list[_Tally]]) -> float:
    """The largest piece's share."""
    seconds = list(map(_seconds, pieces))
    return max(seconds) / sum(seconds) if any(seconds) else 1.0


def _is_one_job(tallies: list[_Tally]) -> bool:
    return _largest(_by(tallies, lambda tally: tally.job).values()) >= _ONE_JOB


def _stays_in(tallies: list[_Tally], code: CodeType) -> bool:
    """Whether they call none of the program's other functions."""
    return all(tally.reading.parts[tally.reading.own_depth - 1].code is code for tally in tallies)


def _label(tallies: list[_Tally], depth: int, code: CodeType) -> None:
    """Make them a group, with a name such as `env.py:20-31 (step)`."""
    numbers = [
        next(part.first for part in tally.reading.parts[depth - 1 :] if part.first and not part.is_loop)
        for tally in tallies
    ]
    lines = f"{min(numbers)}-{max(numbers)}" if max(numbers) > min(numbers) else numbers[0]
    function = "" if code.co_name == "<module>" else f" ({code.co_name})"
    for tally in tallies:
        tally.group = f"{os.path.basename(code.co_filename)}:{lines}{function}"


def _lines_of(tallies: list[_Tally]) -> list[Line]:
    lines = []
    for tally in tallies:
        parts, depth = tally.reading.parts, tally.reading.own_depth
        code, number = parts[depth - 1].code, parts[depth - 1].first
        library = tally.library or frames.library_name([part.code for part in parts[depth:]])
        group = tally.group or (
            f"{os.path.basename(code.co_filename)}:{number} (in {library})" if tally.library else ""
        )
        lines.append(
            Line(
                file=code.co_filename,
                number=number,
                function=code.co_name,
                seconds=tally.seconds,
                path=tally.path,
                library=library,
                kind=tally.reading.kind,
                group=group,
                gc_seconds=tally.gc_seconds,
                growth=tally.growth,
            )
        )
    return lines


def _merged(lines: list[Line]) -> tuple[Line, ...]:
    """One entry for each line, with the library function that most of it was in; the largest first."""
    merged = []
    for same in _by(lines, lambda line: (line.path, line.file, line.number, line.kind, line.group)).values():
        libraries = _by(same, lambda line: line.library).values()
        main = max(libraries, key=lambda lines: sum(line.seconds for line in lines))[-1]
        sums: dict[str, Any] = {
            name: sum(getattr(line, name) for line in same) for name in ("seconds", "gc_seconds", "growth")
        }
        merged.append(replace(main, **sums))
    kept = sorted(merged, key=lambda line: -line.seconds - line.gc_seconds)[:_MAX_LINES]
    return tuple(sorted(kept, key=lambda line: -line.seconds))
