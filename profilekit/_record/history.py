"""A bounded sample of the run's totals, and the marks that show where its loop begins."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._data.figures import Figures, LoopMarks, Point
from .._data.keys import BUILT_IN, Path, in_pause, is_pause, pause_keys
from .._data.loop import ALWAYS_LISTED, LEAST_LISTED_SHARE
from .._data.maps import FrozenMap
from .registry import Registry

_FIRST_STEPS = 8
_STEPS_AFTER_RESUME = 3
_MAX_POINTS = 200
_MAX_RESUMES = 16
_MAX_TRAININGS = 1000
_MAX_PATHS = 48
# In a run with no steps, a section that has been called this often is part of a loop.
_LEAST_CALLS = 10


class History:
    """The running totals at each of the first steps, at steps ever wider apart, and at the latest seen."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._kept: tuple[Point, ...] = ()
        self._latest: Point | None = None
        self._marks = LoopMarks()
        self._steps_wanted = _FIRST_STEPS

    @property
    def points(self) -> tuple[Point, ...]:
        return (*self._kept, self._latest) if self._latest else self._kept

    @property
    def wants_every_step(self) -> bool:
        return self._steps_wanted > 0

    def marks(self) -> LoopMarks:
        """In a run with no steps, the loop runs from the first call of a frequent section to the last."""
        foreground = self._registry.stacks.foreground
        if self._kept or foreground is None:
            return self._marks
        frequent = [timer for timer in foreground.stack.timers if timer.accumulator.calls() >= _LEAST_CALLS]
        if not frequent:
            return self._marks
        origin, is_open = self._registry.progress.origin, bool(foreground.stack.top.path)
        start = Point(
            max(0.0, min(timer.made_at for timer in frequent) - origin), self._registry.progress.step
        )
        return replace(
            self._marks, start=start, end=None if is_open else foreground.stack.last_closed - origin
        )

    def note(self, now: float, step: int, measured: dict[str, Any]) -> None:
        """Call at the end of a step, as often as is convenient. `measured` are the sensors' fields."""
        registry = self._registry
        totals, elapsed = registry.stacks.foreground_totals(now), now - registry.progress.origin
        if self._kept and step <= self.points[-1].step:  # another way of counting has replaced the first
            self._kept, self._latest = tuple(point for point in self._kept if point.step < step), None
            self._steps_wanted = _FIRST_STEPS - len(self._kept)
        self._note_paths(totals, elapsed)
        pauses = pause_keys(registry.progress.declared_pauses)
        point = Point(
            elapsed,
            step,
            sum(seconds for path, seconds in totals.items() if is_pause(path, pauses)),
            FrozenMap(registry.units.or_inferred(registry.units.in_order(registry.stacks.units()))),
            self._listed(totals),
            **measured,
        )
        if len(self._kept) < 2 and not self._marks.resumes:
            self._mark_start(point, totals)
        is_marked = self._kept and self._kept[-1].step < self._marks.profiled_until <= step
        if (
            self.wants_every_step
            or is_marked
            or elapsed - self._kept[-1].elapsed >= elapsed / (_MAX_POINTS / 2)
        ):
            self._kept, self._latest = self._thinned((*self._kept, point)), None
            self._steps_wanted -= 1
        else:
            self._latest = point

    def mark_training(self, step: int) -> None:
        """Another model began to train after this step."""
        if len(self._marks.trainings) < _MAX_TRAININGS:
            self._marks = replace(self._marks, trainings=(*self._marks.trainings, step))

    def mark_profiled(self, step: int) -> None:
        self._marks = replace(self._marks, profiled_until=step)

    def unmark_training(self, step: int) -> None:
        self._marks = replace(self._marks, trainings=tuple(at for at in self._marks.trainings if at != step))

    def resume(self, saved: Figures) -> None:
        """Carry on from a loaded state. What comes before the next steps is marked as a new start."""
        self._kept, self._latest, self._marks = saved.history, None, replace(saved.loop_marks, end=None)
        totals = {path: section.total for path, section in saved.foreground.items()}
        self._note_paths(totals, saved.elapsed)
        paused = sum(seconds for path, seconds in totals.items() if is_pause(path, saved.pause_keys))
        collecting = saved.resources.gc_seconds or 0.0
        point = Point(saved.elapsed, saved.step, paused, saved.units, self._listed(totals), collecting)
        resumes = (*self._marks.resumes, point)[-_MAX_RESUMES:] if self._kept else ()
        self._marks = replace(self._marks, resumes=resumes)
        self._steps_wanted = max(_STEPS_AFTER_RESUME, _FIRST_STEPS - len(self._kept))

    def _listed(self, totals: dict[Path, float]) -> tuple[float, ...]:
        return tuple(round(totals.get(path, 0.0), 6) for path in self._marks.paths)

    def _note_paths(self, totals: dict[Path, float], elapsed: float) -> None:
        paths = dict.fromkeys(self._marks.paths)
        for path, seconds in totals.items():
            room = _MAX_PATHS if seconds >= LEAST_LISTED_SHARE * elapsed else ALWAYS_LISTED
            if seconds and len(paths) < room:
                paths[path] = None
        top, step_key = self._registry.foreground_top, self._registry.step_key
        holders = [
            *(timer.path for timer in top.ancestry()),
            *(path for path in totals if path[-1] == step_key),
        ]
        holding_steps = tuple(dict.fromkeys([*self._marks.holding_steps, *holders]))[:_MAX_PATHS]
        if (tuple(paths), holding_steps) != (self._marks.paths, self._marks.holding_steps):
            self._marks = replace(self._marks, paths=tuple(paths), holding_steps=holding_steps)

    def _mark_start(self, point: Point, totals: dict[Path, float]) -> None:
        """Set-up ends where a step's first section first opened. The second step shows which that is."""
        registry, first = self._registry, (*self._kept, point)[0]
        progress, pauses = registry.progress, pause_keys(registry.progress.declared_pauses)
        assert registry.stacks.foreground is not None
        opened = {
            timer.path: timer.made_at - progress.origin for timer in registry.stacks.foreground.stack.timers
        }
        at_first = dict(zip(self._marks.paths, first.sections or (), strict=False))
        around = {timer.path for timer in registry.foreground_top.ancestry()}

        def is_step_work(path: Path) -> bool:
            came_again = round(totals.get(path, 0.0), 6) > at_first.get(path, float("inf"))
            is_known = path[-1] in BUILT_IN or path[-1] == registry.step_key
            return (came_again or is_known) and path not in around and not in_pause(path, pauses)

        began = min(
            (at for path, at in opened.items() if is_step_work(path) and at <= first.elapsed), default=0.0
        )
        step, earliest = progress.beginning
        began = min(max(began, earliest), first.elapsed)
        in_setup = {path: min(at_first.get(path, 0.0), max(0.0, began - at)) for path, at in opened.items()}
        self._marks = replace(
            self._marks, start=Point(began, min(step, first.step), sections=self._listed(in_setup))
        )

    def _thinned(self, points: tuple[Point, ...]) -> tuple[Point, ...]:
        """Running totals lose nothing when a point goes, so drop the one with the closest neighbours."""
        if len(points) < _MAX_POINTS:
            return points
        resumed_at = [resume.elapsed for resume in self._marks.resumes]
        spans = [
            (
                any(before.elapsed <= at <= after.elapsed for at in resumed_at),
                after.elapsed - before.elapsed,
                index,
            )
            for index in range(_FIRST_STEPS, len(points) - 1)
            for before, after in [(points[index - 1], points[index + 1])]
        ]
        *_, dropped = min(spans)
        return points[:dropped] + points[dropped + 1 :]
