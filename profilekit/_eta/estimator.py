"""Keeps the observations, and puts pace and pauses together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._data.arrays import Floats, np
from .bins import END, StepBins, differences
from .codec import decode, encode
from .fit import Fit, fit_bins
from .forecast import Forecast, by_steps, schedules_of
from .pauses import Declared, Pause, PauseHistory, Sighting
from .plan import Plan

# Real loops have a handful of pauses. The time of any that are dropped stays in the pace.
_MAX_KEYS = 16


class Estimator:
    """Times are the run's elapsed seconds. `step` and `elapsed` are where the run begins."""

    def __init__(self, step: int = 0, elapsed: float = 0.0) -> None:
        self._steps_seen = StepBins(float(step))
        self._time = elapsed
        self._histories: dict[str, PauseHistory] = {}
        self._fitted: dict[tuple[float, Plan], Fit] = {}
        self._resumed = False

    @property
    def step(self) -> float:
        """The last step that it has been given."""
        return self._steps_seen.step

    def advance(self, steps: Floats, times: Floats, pauses: Sequence[Pause] = ()) -> None:
        """Add marks: the step reached, and when. `pauses` fell in the gap before the last of them."""
        seconds = differences(times, self._time)
        seconds[0] = max(0.0, seconds[0])
        if pauses:
            step, time = (steps[-2], times[-2]) if len(steps) > 1 else (self._steps_seen.step, self._time)
            gap = float(step), float(steps[-1] - step), float(time)
            apart = sum(self._sight(pause, Sighting(*gap, float(pause.seconds))) for pause in pauses)
            seconds[-1] = max(0.0, seconds[-1] - apart)
        if self._resumed:
            # The new process warms up again.
            pace = self._fit(Plan(int(steps[0]))).pace
            seconds[0] = min(seconds[0], pace.between(self.step, steps[0]))
            self._resumed = False
        self._steps_seen.extend(steps, seconds)
        self._time = float(times[-1])
        if len(self._histories) > _MAX_KEYS:
            self._drop_minor_keys()

    def forget(self, key: str) -> None:
        """Take this key's time, past and future, as part of the pace."""
        history = self._histories.pop(key, None)
        if history and history.apart:
            # Each is spread up to the next, so that it does not come back as an unmarked pause.
            past = history.past
            ends = [later.step for later in past[1:]] + [last.step + last.steps for last in past[-1:]]
            for sighting, end in zip(past, ends, strict=True):
                self._add_to_pace(sighting.step, end, sighting.seconds)

    def expect(self, key: str, every_steps: int | None, seconds: float | None) -> None:
        declared = Declared(every_steps, seconds)
        self._keep(key, replace(self._history(key), recurs=True, apart=True, declared=declared))

    def forecast(self, now: float, plan: Plan, current: Sequence[Pause] = ()) -> Forecast | None:
        """`current` are the pauses since the last mark, finished or still open."""
        if not len(self._steps_seen.bins):
            return None
        step, stride, fit = self._steps_seen.step, self._steps_seen.stride, self._fit(plan)
        histories, paused, pending = self._with(current)
        closing = {key: history.cost.seconds for key, history in histories.items() if history.recurs}
        if step >= plan.total:
            for pause in current:
                closing[pause.key] = max(0.0, closing.get(pause.key, 0.0) - pause.seconds) * pause.open
        # The fit has not seen the bin that is still filling, so a pause that was due there is taken as done.
        unmarked = [schedule.after(step) for schedule in fit.unmarked]
        schedules = schedules_of(histories.values(), unmarked, step, now, fit.pace.seconds)
        # Count down through the step in hand, but no further: how long it overruns says nothing of the rest.
        in_hand = fit.pace.between(step, step + stride)
        in_hand += sum(schedule.seconds_before(step + stride) for schedule in unmarked)
        lead = pending - min(max(0.0, now - self._time - paused), in_hand)
        return Forecast(int(step), plan, fit.pace, schedules, lead, sum(closing.values(), 0.0))

    def _with(self, current: Sequence[Pause]) -> tuple[dict[str, PauseHistory], float, float]:
        """The histories with these pauses added; the seconds that they have taken, and have yet to."""
        histories, paused, pending = dict(self._histories), 0.0, 0.0
        for pause in current:
            history = self._history(pause.key)
            seconds = max(pause.seconds, history.cost.seconds) if pause.open else pause.seconds
            sighting = Sighting(self._steps_seen.step, self._steps_seen.stride, self._time, seconds)
            histories[pause.key] = history.with_sighting(sighting, pause.recurs)
            if histories[pause.key].apart:
                paused += pause.seconds
                pending += seconds - pause.seconds
        return histories, paused, pending

    def to_dict(self, current: Sequence[Pause] = ()) -> dict[str, Any]:
        return encode(self._steps_seen, self._with(current)[0])

    @classmethod
    def from_dict(cls, data: object, elapsed: float) -> Estimator:
        """Go on from the last mark's step, with the run's clock now at `elapsed`."""
        estimator = cls(elapsed=elapsed)
        steps_seen, histories = estimator._steps_seen, estimator._histories = decode(data)
        estimator._resumed = bool(len(steps_seen.bins))
        # A state is saved among a step's pauses, and lacks the later ones: presume those that were due.
        for key, history in histories.items():
            schedule = by_steps(history, steps_seen.step)
            if history.turns and schedule and schedule.due < steps_seen.step + 1:
                presumed = Sighting(steps_seen.step, steps_seen.stride, float(elapsed), schedule.seconds)
                histories[key] = history.with_sighting(presumed, history.recurs)
        return estimator

    def renumbered(self, new_step: Callable[[float], int]) -> Estimator:
        """For a resume with steps of another size. Pauses keep their places, and the pace is learned anew."""
        origin, step = new_step(self._steps_seen.origin), new_step(self.step)
        estimator = Estimator(origin, self._time)
        estimator._histories = {key: each.renumbered(new_step) for key, each in self._histories.items()}
        if step > origin:
            # As the first bin, the old pace counts only until there is another.
            seconds = (step - origin) * self._fit(Plan(step)).pace.seconds
            estimator._steps_seen.extend(np.array([float(step)]), np.array([seconds]))
            estimator._steps_seen.stride, estimator._resumed = self._steps_seen.stride, self._resumed
        return estimator

    def _history(self, key: str) -> PauseHistory:
        return self._histories.get(key) or PauseHistory(self._steps_seen.origin)

    def _sight(self, pause: Pause, sighting: Sighting) -> float:
        """Returns the seconds to keep out of this gap's pace."""
        history = self._history(pause.key).with_sighting(sighting, pause.recurs)
        self._keep(pause.key, history)
        return pause.seconds if history.apart else 0.0

    def _keep(self, key: str, history: PauseHistory) -> None:
        before = self._histories.get(key)
        if before and history.apart and not before.apart:
            for sighting in before.past:
                self._add_to_pace(sighting.step, sighting.step + sighting.steps, -sighting.seconds)
        self._histories[key] = history

    def _add_to_pace(self, first: float, last: float, seconds: float) -> None:
        self._steps_seen.add(first, last, seconds)
        self._fitted = {}

    def _drop_minor_keys(self) -> None:
        def importance(key: str) -> tuple[bool, float]:
            """Set-up sections have no turns, so they go first."""
            history = self._histories[key]
            return history.apart, sum(turn.seconds for turn in history.turns)

        unproven = [key for key, history in self._histories.items() if not history.recurs]
        for key in sorted(unproven, key=importance, reverse=True)[_MAX_KEYS:]:
            self.forget(key)

    def _fit(self, plan: Plan) -> Fit:
        """Depends on the full bins, so it is done again only when one more has filled or the plan changes."""
        bins = self._steps_seen.full_bins()
        inputs = float(bins[-1, END]), plan
        if inputs not in self._fitted:
            marked = {sighting.step for each in self._histories.values() for sighting in each.sightings}
            self._fitted = {inputs: fit_bins(bins, self._steps_seen.origin, plan, marked)}
        return self._fitted[inputs]
