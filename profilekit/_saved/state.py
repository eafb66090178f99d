"""A run's state for a checkpoint: a dump's data, and what the ETA has learned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._data import codec
from .._data.about import About
from .._data.figures import Interval
from .._data.maps import FrozenMap
from .._eta import Estimator, Pause
from .._snapshot import Snapshot


class State(NamedTuple):
    """What `state_dict` gives and `load_state_dict` takes."""

    figures: Snapshot
    estimator: Estimator | None = None
    by_hand: bool = False
    pauses: Sequence[Pause] = ()
    """Those since the last step, which the estimator has not been given yet."""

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
