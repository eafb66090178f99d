"""The estimator's state: bounded, independent of batching, and safe to save and load."""

import json
import math

import numpy as np
import pytest

from profilekit._eta import Estimator, Pause, Plan

# As written by the first release: 4 one-second steps, and 10 s of validation after the second.
SAVED = {
    "version": 1,
    "first_step": 0.0,
    "stride": 1.0,
    "bins": [[step, 1.0, step, 1.0, 1.0] for step in (1.0, 2.0, 3.0, 4.0)],
    "pauses": {
        "eval": {
            "recurs": True,
            "apart": True,
            "every_steps": None,
            "seconds": None,
            "sightings": [[2.0, 1.0, 2.0, 10.0, 1]],
            "earlier": None,
        }
    },
}


def reloaded(estimator, now):
    return Estimator.from_dict(json.loads(json.dumps(estimator.to_dict(), allow_nan=False)), now)


@pytest.mark.parametrize("batch", [1, 7, 300])
def test_batches_and_readings_change_nothing(batch):
    random = np.random.default_rng(0)
    steps, times = random.integers(1, 5, 3000).cumsum().astype(float), random.lognormal(0, 1, 3000).cumsum()
    whole, pieces = Estimator(), Estimator()
    whole.advance(steps, times)
    for first in range(0, 3000, batch):
        pieces.advance(steps[first : first + batch], times[first : first + batch])
        if first % 100 == 0:
            pieces.forecast(times[first] + 5, Plan(20_000), [Pause("eval", 5, True, open=True)])
    expected = whole.forecast(times[-1], Plan(20_000)).seconds
    assert pieces.forecast(times[-1], Plan(20_000)).seconds == pytest.approx(expected, rel=1e-9)


def test_state_is_bounded():
    estimator, now = Estimator(), 0.0
    for turn in range(1000):
        steps = 1000.0 * turn + np.arange(1, 1001)
        times = now + np.arange(1, 1001) / 10
        times[-1] = now = times[-1] + 20
        estimator.advance(steps, times, [Pause("eval", 19, True), Pause(f"key {turn}", 1, False)])
    assert len(json.dumps(estimator.to_dict())) < 30_000
    assert reloaded(estimator, now).forecast(now, Plan(2_000_000)).seconds == pytest.approx(
        120_000, rel=0.001
    )


def test_forgotten_time_returns_to_the_pace():
    estimator = Estimator()
    for turn in range(200):
        times = 5.0 * turn + np.array([1, 5])
        estimator.advance(2.0 * turn + np.array([1, 2]), times, [Pause("update", 3, False)])
    estimator.forget("update")
    assert estimator.forecast(1000, Plan(800)).seconds == pytest.approx(1000, rel=0.01)


def test_the_saved_format_is_kept():
    estimator = Estimator()
    estimator.advance(np.array([1.0, 2, 3]), np.array([1.0, 2, 13]), [Pause("eval", 10, True)])
    estimator.advance(np.array([4.0]), np.array([14.0]))
    assert estimator.to_dict() == SAVED
    assert Estimator.from_dict(SAVED, 24).forecast(24, Plan(10)).seconds == pytest.approx(6 + 2 * 10)


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 2},
        {"bins": None},
        {"bins": [[1, 1]]},
        {"bins": SAVED["bins"][::-1]},
        {"bins": [[1, math.nan, 1, 1, 1]]},
        {"stride": 0},
        {"first_step": "0"},
        {"pauses": []},
        {"pauses": {"eval": {}}},
        {"pauses": {"eval": {**SAVED["pauses"]["eval"], "every_steps": 0}}},
        {"pauses": {"eval": {**SAVED["pauses"]["eval"], "sightings": [[2, 1, 2, 10, 1]] * 2}}},
    ],
)
def test_damaged_data_is_refused(damage):
    with pytest.raises(ValueError, match="damaged ETA data"):
        Estimator.from_dict({**SAVED, **damage}, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(20))
def test_any_run_gives_ordered_finite_figures(seed):
    random = np.random.default_rng(seed)
    scale, stride = 10 ** random.uniform(-7, 4), int(10 ** random.choice([0, 0, 1, 9]))
    step, now = float(random.choice([0, 900])), 0.0
    estimator = Estimator(int(step))

    def pauses():
        keys = random.choice(5, random.integers(3), replace=False).tolist()
        return [Pause(str(key), scale * random.choice([0, 1, 50]).item(), key < 2, key == 0) for key in keys]

    for _ in range(80):
        count, between = random.choice([1, 1, 2, 40]), pauses()
        steps = step + random.integers(1, stride + 1, count).cumsum()
        times = now + scale * (random.lognormal(0, 2, count) * (random.random(count) > seed / 19)).cumsum()
        times[-1] += sum(pause.seconds for pause in between)
        estimator.advance(steps, times, between)
        step, now = steps[-1], float(times[-1])
        match random.integers(20):
            case 0:
                estimator.forget("3")
            case 1:
                estimator.expect("1", random.choice([None, 7]), random.choice([None, 0.0, scale]))
            case 2:
                estimator = reloaded(estimator, now)
            case 3:
                estimator = reloaded(estimator.renumbered(lambda step: math.ceil(step / 3)), now)
                step = estimator.step
        total = int(step) + int(random.choice([0, 1, 1000 * stride]))
        plan = Plan(total, random.choice([None, 1, 7 * stride]), bool(random.integers(2)))
        forecast = estimator.forecast(now + scale * random.choice([0, 100]), plan, pauses())
        assert 0 <= forecast.low <= forecast.seconds <= forecast.high < math.inf
        assert 0 <= forecast.closing < math.inf
        assert step <= forecast.step_at(forecast.seconds / 2) <= forecast.step_at(forecast.seconds) == total
