"""A run's state for a checkpoint: a dump's data, and what the ETA has learned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ._data import codec
from ._data.figures import Figures, Interval
from ._data.keys import Path
from ._data.maps import FrozenMap, PathMap
from ._data.tallies import Section
from ._eta import Estimator, Pause
from ._record.folding import LOCK
from ._record.history import History
from ._run import Run
from ._snapshot import Snapshot


class State(NamedTuple):
    figures: Snapshot
    estimator: Estimator | None = None
    by_hand: bool = False
    pauses: Sequence[Pause] = ()
    """Those since the last step, which the estimator has not been given yet."""

    @classmethod
    def of(cls, run: Run) -> State:
        recorder, progress, figures = run.recorder, run.recorder.progress, run.snapshot()
        pauses = progress.current_pauses(recorder.foreground.top, recorder.clock())
        return cls(figures, progress.estimator, progress.by_hand, pauses)

    @classmethod
    def from_dict(cls, data: object) -> State:
        try:
            figures = codec.decode(data, Snapshot)
            assert isinstance(data, Mapping)
            resume = data.get("resume", {})
            if not isinstance(resume, Mapping):
                raise ValueError("damaged profilekit data: resume must be an object")
            learned = resume.get("estimator")
            estimator = None if learned is None else Estimator.from_dict(learned, figures.elapsed)
        except ValueError as error:
            raise ValueError(f"cannot load this state: {error}") from None
        return cls(figures, estimator, bool(resume.get("steps_by_hand")))

    def to_dict(self) -> dict[str, Any]:
        # A checkpoint is often shared, and has its own copy of the config.
        figures = replace(self.figures, config=FrozenMap(), interval=Interval(), ending=None)
        with LOCK:
            learned = self.estimator and self.estimator.to_dict(self.pauses)
        return {**figures.to_dict(), "resume": {"estimator": learned, "steps_by_hand": self.by_hand}}

    def restore(self, run: Run) -> None:
        """Replace what the run has recorded. Its clock goes on from the moment of the save."""
        recorder, progress, saved = run.recorder, run.recorder.progress, self.figures
        foreground, background = _closed(saved.foreground), _closed(saved.background)
        with LOCK:
            now = recorder.clock()
            recorder.lanes.restore(now, foreground, background)
            recorder.values.restore(saved.values)
            recorder.units.restore(dict(saved.units))
            recorder.watch_pauses()
            if self.by_hand:
                recorder.count_by_hand()
            progress.origin = now - saved.elapsed
            progress.begin(saved.step, saved.elapsed, self.estimator)
        run.reset_children()
        run.start_step, run.history = saved.start_step, History(saved.history)
        if run.settings.total_steps is None:
            run.total_steps = saved.total_steps
            run.steps_per_epoch = run.settings.steps_per_epoch or saved.steps_per_epoch
        run.reschedule(
            Figures(
                step=saved.step,
                elapsed=saved.elapsed,
                foreground=PathMap(foreground),
                background=PathMap(background),
                values=saved.values,
                units=saved.units,
            )
        )


def _closed(sections: PathMap[Section]) -> dict[Path, Section]:
    """What was open at the save keeps its time, and never finishes a call."""
    return {path: replace(section, open_calls=0, open_time=0.0) for path, section in sections.items()}
