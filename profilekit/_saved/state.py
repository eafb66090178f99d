"""A run's state for a checkpoint: a dump's data, and what the ETA has learned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._data import codec
from .._data.about import About
from .._data.figures import Figures, Interval, Point
from .._data.keys import Path
from .._data.maps import FrozenMap, PathMap
from .._data.tallies import Section
from .._eta import Estimator, Pause
from .._snapshot import Snapshot


class State(NamedTuple):
    """What `state_dict` gives and `load_state_dict` takes."""

    figures: Snapshot
    estimator: Estimator | None = None
    by_hand: bool = False
    """Whether the program counts its steps with `step()`."""
    pauses: Sequence[Pause] = ()
    """The pauses since the last step, which the estimator has not been given yet."""

    @classmethod
    def from_dict(cls, data: object) -> State:
        """Raises ValueError for a foreign, damaged or newer state."""
        try:
            figures = codec.decode(data, Snapshot)
            assert isinstance(data, Mapping)
            resume = data.get("resume", {})
            if not isinstance(resume, Mapping):
                raise ValueError("damaged profilekit data: resume must be an object")
            learned = resume.get("estimator")
            estimator = None if learned is None else Estimator.from_dict(learned, figures.elapsed)
            if estimator is not None and estimator.step != float(figures.step):
                raise ValueError(
                    f"its step is {figures.step:,}, but its ETA's is {estimator.step:,.0f}; "
                    "to carry on from another step, give start_step and load no state"
                )
        except ValueError as error:
            raise ValueError(f"cannot load this state: {error}") from None
        return cls(figures, estimator, bool(resume.get("steps_by_hand")))

    def for_plan(self, total_steps: int | None, steps_per_epoch: int | None) -> State:
        """Renumber the steps if an epoch now has another number of them, keeping the place in the epochs.

        If the total is unchanged, the run is taken to be planned in steps, and nothing is renumbered.
        """
        figures, marks, before = self.figures, self.figures.loop_marks, self.figures.steps_per_epoch
        if not before or not steps_per_epoch or steps_per_epoch == before:
            return self
        if total_steps and total_steps == figures.total_steps:
            return self

        def new_step(step: float) -> int:
            """Rounded up, so that it stays in its epoch."""
            return -(-int(step) * steps_per_epoch // before)

        def new_point(point: Point) -> Point:
            return replace(point, step=new_step(point.step))

        figures = replace(
            figures,
            step=new_step(figures.step),
            start_step=new_step(figures.start_step),
            total_steps=figures.total_steps and new_step(figures.total_steps),
            steps_per_epoch=steps_per_epoch,
            history=tuple({point.step: point for point in map(new_point, figures.history)}.values()),
            loop_marks=replace(
                marks,
                start=marks.start and new_point(marks.start),
                resumes=tuple(map(new_point, marks.resumes)),
                # Steps of another size are not to be compared with these.
                trainings=tuple(map(new_step, (*marks.trainings, figures.step))),
            ),
        )
        return self._replace(
            figures=figures, estimator=self.estimator and self.estimator.renumbered(new_step)
        )

    def totals(self) -> Figures:
        """What a resumed run starts from. A section that was open keeps its time, and finishes no call."""

        def closed(sections: Mapping[Path, Section]) -> PathMap[Section]:
            return PathMap(
                (path, replace(each, open_calls=0, open_time=0.0)) for path, each in sections.items()
            )

        saved = self.figures
        return Figures(
            step=saved.step,
            elapsed=saved.elapsed,
            foreground=closed(saved.foreground),
            background=closed(saved.background),
            values=saved.values,
            units=saved.units,
        )

    def to_dict(self) -> dict[str, Any]:
        # A checkpoint is often shared, and has its own copy of the config.
        figures = replace(
            self.figures,
            config=FrozenMap(),
            interval=Interval(),
            ending=None,
            resumed_from=None,
            lineage=None,
            about=About(),
            config_from_trainer=(),
            resources=replace(self.figures.resources, history=()),
        )
        learned = self.estimator and self.estimator.to_dict(self.pauses)
        return {**figures.to_dict(), "resume": {"estimator": learned, "steps_by_hand": self.by_hand}}
