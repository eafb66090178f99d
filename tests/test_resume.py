import copy
import json

import pytest
from pytest import approx

import profilekit
from profilekit import Stat


def train(profiler, clock, steps, seconds=1):
    for _ in range(steps):
        with profiler.track(Stat.TRAIN_STEP):
            clock.advance(seconds)
            profiler.count(samples=2)
        profiler.record(Stat.LOSS, seconds)


@pytest.fixture
def state(make, clock):
    """Saved inside a Checkpoint, after 100 one-second steps of 400."""
    profiler = make(total_steps=400)
    train(profiler, clock, 100)
    with profiler.track("save"):
        clock.advance(2)
        saved = json.loads(json.dumps(profiler.state_dict(), allow_nan=False))
    clock.advance(86400)
    return saved


def test_step_totals_percentiles_and_eta_carry_on_without_the_downtime(make, clock, state):
    profiler = make(total_steps=400)
    clock.advance(30)
    profiler.load_state_dict(state)
    assert profiler.snapshot().eta == approx(300, rel=0.02)
    train(profiler, clock, 1, seconds=50)
    train(profiler, clock, 9)
    snapshot = profiler.snapshot()
    steps = snapshot[Stat.TRAIN_STEP]
    assert (snapshot.step, snapshot.elapsed, snapshot.untracked) == (110, 161, 0)
    assert (steps.count, steps.max, steps.percentile(50)) == (110, 50, approx(1, rel=0.01))
    assert (snapshot.units["samples"], snapshot.values[Stat.LOSS].count) == (220, 110)
    assert (snapshot["save"].total, snapshot["save"].open_calls) == (2, 0)
    assert snapshot.eta == approx(290, rel=0.02)


def test_a_first_validation_just_before_the_save_is_remembered(make, clock):
    first, second = make(total_steps=1000), make()
    train(first, clock, 100)
    with first.track(Stat.EVAL):
        clock.advance(20)
    with first.track(Stat.CHECKPOINT):
        second.load_state_dict(first.state_dict())
    train(second, clock, 10)
    assert second.snapshot().eta == approx(890 + 8 * 20, rel=0.02)


def test_a_second_pause_of_any_key_just_before_the_save_is_remembered(make, clock):
    first, second = make(total_steps=1000), make()
    for _ in range(2):
        train(first, clock, 100)
        with first.track("render"):
            clock.advance(20)
    second.load_state_dict(first.state_dict())
    train(second, clock, 50)
    assert second.snapshot().eta == approx(750 + 7 * 20, rel=0.02)


def test_loading_replaces_so_a_rollback_counts_nothing_twice(make, clock, state):
    profiler = make()
    for _ in range(2):
        train(profiler, clock, 5)
        with profiler.track("restore"):
            clock.advance(7)
            profiler.load_state_dict(state)
            clock.advance(1)
    snapshot = profiler.snapshot()
    assert (snapshot.step, snapshot.total_steps, snapshot[Stat.TRAIN_STEP].count) == (100, 400, 100)
    assert (snapshot.elapsed, snapshot["restore"].total, snapshot.untracked) == (103, 1, 0)
    assert (snapshot.units["samples"], snapshot.values[Stat.LOSS].count) == (200, 100)


def test_the_first_report_after_a_resume_covers_new_work_only(make, clock, state):
    reports, percents = [], []
    profiler = make(total_steps=200, every_steps=4, outputs=[reports.append], on_progress=percents.append)
    profiler.load_state_dict(state)
    train(profiler, clock, 4, seconds=3)
    (report,) = reports
    assert (report.step, report.interval.steps, report.interval.sections[Stat.TRAIN_STEP].mean) == (104, 4, 3)
    assert percents == [51, 52]


def test_steps_by_hand_stay_by_hand(make, clock):
    first, second = make(), make()
    first.step(10)
    second.load_state_dict(first.state_dict())
    train(second, clock, 4)
    assert second.snapshot().step == 10


def test_it_works_on_the_default_profiler(clock, state):
    profilekit.start(clock=clock, outputs=[])
    profilekit.load_state_dict(state)
    train(profilekit, clock, 1)
    assert profilekit.state_dict()["step"] == 101


def test_loading_before_start_keeps_the_state(clock, state):
    profilekit.load_state_dict(state)
    profilekit.start(clock=clock, outputs=[], start_step=100)
    train(profilekit, clock, 1)
    snapshot = profilekit.snapshot()
    assert (snapshot.step, snapshot.total_steps, snapshot.eta) == (101, 400, approx(299, rel=0.02))


def test_a_disabled_run_passes_the_state_on(make, state):
    disabled, later = make(enabled=False), make()
    disabled.load_state_dict(state)
    later.load_state_dict(disabled.state_dict())
    assert later.snapshot()[Stat.TRAIN_STEP].count == 100


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: {"model": 1}, "not profilekit data"),
        (lambda state: None, "not profilekit data"),
        (lambda state: {**state, "version": 99}, "version 99 is newer"),
        (lambda state: {**state, "step": "ten"}, "step"),
        (lambda state: {**state, "step": 0}, "its step is 0, but its ETA's is 100"),
        (lambda state: {**state, "step": 150}, "its step is 150"),
        (lambda state: {**state, "foreground": [[1]]}, "foreground"),
        (lambda state: {**state, "resume": {"estimator": 5}}, "cannot load"),
    ],
)
def test_a_foreign_newer_or_damaged_state_changes_nothing(make, clock, state, damage, message):
    profiler = make()
    train(profiler, clock, 3)
    with pytest.raises(ValueError, match=message):
        profiler.load_state_dict(damage(copy.deepcopy(state)))
    assert (profiler.snapshot().step, profiler.snapshot().elapsed) == (3, 3)


def test_counting_goes_on_after_a_rollback(make):
    profiler = make()
    state = profiler.state_dict()
    for amount in (1, 2):
        profiler.load_state_dict(state)
        profiler.count(samples=amount)
        with profiler.track("work"):
            profiler.count(samples=10 * amount)
    snapshot = profiler.snapshot()
    assert (snapshot.units["samples"], snapshot["work"].units["samples"]) == (22, 20)


def train_epochs(profiler, clock, steps, per_epoch, seconds):
    """With 20 s of validation after each epoch."""
    done = profiler.snapshot().step
    for step in range(done + 1, done + steps + 1):
        train(profiler, clock, 1, seconds)
        if step % per_epoch == 0:
            with profiler.track(Stat.EVAL):
                clock.advance(20)


@pytest.fixture
def mid_epoch(make, clock):
    """Saved 30% into the fifth of 12 epochs of 100 one-second steps."""
    profiler = make(epochs=12, steps_per_epoch=100)
    train_epochs(profiler, clock, 430, 100, 1)
    return json.loads(json.dumps(profiler.state_dict()))


@pytest.mark.parametrize(("per_epoch", "step", "seconds"), [(50, 215, 1), (50, 215, 2), (333, 1432, 0.5)])
def test_epochs_of_another_length_carry_on_from_the_same_point(
    make, clock, mid_epoch, per_epoch, step, seconds
):
    profiler, later = (make(epochs=12, steps_per_epoch=per_epoch) for _ in range(2))
    profiler.load_state_dict(mid_epoch)
    snapshot, left = profiler.snapshot(), 12 * per_epoch - step
    assert (snapshot.step, snapshot.epoch, snapshot[Stat.TRAIN_STEP].count) == (step, 5, 430)
    assert snapshot.eta == approx(left + 7 * 20, rel=0.01)
    train(profiler, clock, 1, seconds=60)
    train_epochs(profiler, clock, 29, per_epoch, seconds)
    later.load_state_dict(profiler.state_dict())
    for each in profiler, later:
        assert each.snapshot().eta == approx((left - 30) * seconds + 7 * 20, rel=0.02)


def test_the_saved_total_follows_the_length_of_an_epoch(make, mid_epoch):
    profiler = make(steps_per_epoch=50)
    profiler.load_state_dict(mid_epoch)
    assert (profiler.snapshot().step, profiler.snapshot().total_steps) == (215, 600)


def test_a_plan_in_steps_keeps_its_step(make, mid_epoch):
    profiler = make(total_steps=1200, steps_per_epoch=50)
    profiler.load_state_dict(mid_epoch)
    assert profiler.snapshot().step == 430


def test_a_state_from_before_any_step_takes_epochs_of_another_length(make, clock):
    profiler = make(epochs=2, steps_per_epoch=50)
    profiler.load_state_dict(make(epochs=2, steps_per_epoch=100).state_dict())
    train(profiler, clock, 10)
    assert profiler.snapshot().eta == approx(90)


def test_epochs_of_another_length_may_be_given_after_the_load(make, clock):
    first = make(epochs=12, steps_per_epoch=100)
    for _ in range(800):
        clock.advance(0.25)
        first.step()
    profilekit.load_state_dict(first.state_dict())
    profilekit.start(clock=clock, outputs=[], epochs=12, steps_per_epoch=200)
    for _ in range(700):
        clock.advance(0.5)
        profilekit.step()
    run = profilekit.finish()
    assert (
        (run.step, run.epoch) == (2300, 12) and "slowed" not in run.table() and "trainings" not in run.table()
    )
