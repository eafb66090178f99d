import random

import pytest
from test_saved_support import cli, spend

from profilekit import Stat


@pytest.fixture
def verdict(make, clock, tmp_path):
    """The verdict on a job of 0.1 s steps with the given faults, as the Markdown report quotes it."""

    def batches(count, wait, first=0.0):
        clock.advance(first)
        for _ in range(count):
            clock.advance(wait)
            yield

    def run(epochs=5, steps=100, data=0.0, start=0, step=0.1, loose=0, save=0, test=0, test_data=0, setup=0):
        profiler = make(dir=tmp_path)
        clock.advance(setup)
        for epoch in range(epochs):
            first = start(epoch) if callable(start) else start
            for index, _ in enumerate(profiler.iterate(batches(steps, data, first)), epoch * steps):
                spend(profiler, clock, Stat.TRAIN_STEP, step(index) if callable(step) else step)
                clock.advance(loose)
            with profiler.track(Stat.EVAL):
                for _ in profiler.iterate(batches(10, test_data / 10)):
                    clock.advance(test / 10)
            spend(profiler, clock, Stat.CHECKPOINT, save)
        profiler.finish()
        return quoted(tmp_path)

    return run


def quoted(folder):
    report = cli("show", folder, "--format", "markdown").out
    lines = [line[2:].replace("\\", "") for line in report.splitlines() if line.startswith("> ")]
    assert len(lines) <= 3 and all(len(line) <= 80 for line in lines)
    return lines


@pytest.mark.parametrize(
    ("faults", "statement", "advice"),
    [
        (
            {"data": 0.113},
            "Data load is 53% of the loop; with no waiting it would be 2.1x faster.",
            "workers",
        ),
        (
            {"start": 10},
            "Waiting at epoch starts is 50% of the loop; with none it would be 2.0x",
            "persistent",
        ),
        (
            {"save": 36, "data": 0.04},
            "Checkpoints are 72% of the loop; without them it would be 3.6x",
            "saving",
        ),
        ({"test": 30}, "Validation is 75% of the loop; without it the loop would be 4.0x", "less often"),
        ({"test_data": 30}, "Validation is 75% of the loop", "waiting for its data"),
        ({"step": lambda i: 0.1 if i < 250 else 0.3}, "Steps slowed from 100 ms to 300 ms; at", "grows"),
        ({"step": lambda i: 0.1 + i / 1000}, "Steps slowed from 99.5 ms to 535 ms", "grows"),
        ({"loose": 0.15}, "60% of the loop is untracked; without it the loop would be 2.5x", "track()"),
    ],
)
def test_one_cause(verdict, faults, statement, advice):
    first, second = verdict(**faults)
    assert first.startswith(statement) and advice in second


@pytest.mark.parametrize(
    ("faults", "name"),
    [
        ({"step": lambda i: 0.1 if i else 50.1}, "warm-up"),
        ({"step": lambda i: 0.1 if i > 4 else 10.1}, "warm-up"),
        ({"step": lambda i: 0.1 if i >= 50 else 1.1}, "warm-up"),
        ({"setup": 50}, "set-up"),
        ({"start": 50, "epochs": 1, "steps": 500}, "warm-up"),
        ({"start": lambda epoch: 0 if epoch else 50}, "warm-up"),
    ],
)
def test_what_is_paid_once_is_shown_but_never_leads_or_dilutes(verdict, faults, name):
    assert verdict(**faults, data=0.1) == [
        "Data load is 50% of the loop; with no waiting it would be 2.0x faster.",
        "Try loading in parallel workers, cheaper preprocessing or faster storage.",
        f"Paid once: 50.0 s of {name}.",
    ]


@pytest.mark.parametrize("epochs", [2, 3, 4, 6, 7, 8, 9, 13, 40])
def test_epoch_starts_are_neither_warm_up_nor_a_trend(verdict, epochs):
    first, _ = verdict(epochs=epochs, start=30)
    assert first.startswith("Waiting at epoch starts is 75%")


def test_two_causes_come_largest_first(verdict):
    first, _, third = verdict(data=0.1, save=20)
    assert first.startswith("Checkpoints are 50%") and third.startswith("Data load is 25%")


@pytest.mark.parametrize(
    "faults",
    [
        {},
        {"data": 0.005, "save": 0.5, "test": 0.5, "loose": 0.005, "start": 0.3, "setup": 2},
        {"step": lambda i: random.Random(i).lognormvariate(-2, 0.7)},
        {"step": lambda i: 0.5 if i % 10 else 5},
        {"step": lambda i: 30 if i == 480 else 0.1},
    ],
    ids=["steady", "small costs", "jitter", "uneven", "one stall"],
)
def test_a_sound_job_is_told_that_the_model_is_the_cost(verdict, faults):
    (line,) = verdict(**faults)
    assert line.startswith("The model's own work is")


@pytest.mark.parametrize("faults", [{"steps": 5, "data": 10}, {"steps": 50, "data": 0.002, "step": 0.001}])
def test_too_short_a_run_gets_no_verdict(verdict, faults):
    assert verdict(epochs=1, **faults) == []


def test_causes_are_found_inside_other_sections(make, clock, tmp_path):
    profiler = make(dir=tmp_path)
    with profiler.track("Fit"):
        for _ in range(20):
            with profiler.track(Stat.TRAIN_STEP):
                spend(profiler, clock, Stat.DATA_LOAD, 3)
                clock.advance(1)
            with profiler.track(Stat.EVAL):
                spend(profiler, clock, Stat.CHECKPOINT, 6)
    profiler.finish()
    first, _, third = quoted(tmp_path)
    assert first.startswith("Checkpoints are 60%") and third.startswith("Data load is 30%")


def test_epoch_starts_without_iterate(make, clock, tmp_path):
    profiler = make(dir=tmp_path, epochs=4, steps_per_epoch=50)
    for step in range(200):
        spend(profiler, clock, Stat.DATA_LOAD, 0 if step % 50 else 5)
        spend(profiler, clock, Stat.TRAIN_STEP, 0.1)
    profiler.finish()
    assert quoted(tmp_path)[0].startswith("Waiting at epoch starts is 50%")


def test_background_work_and_a_job_that_only_evaluates_are_no_fault(make, clock, tmp_path):
    profiler = make(dir=tmp_path, step_on=Stat.EVAL)
    for _ in range(50):
        profiler.add_time(Stat.DATA_LOAD, 10)
        spend(profiler, clock, Stat.EVAL, 1)
    profiler.finish()
    assert quoted(tmp_path) == ["The model's own work is 100% of the loop."]


def test_a_resumed_run_has_no_false_warm_up(make, clock, tmp_path):
    profiler = make(dir=tmp_path, start_step=9000)
    for _ in range(50):
        spend(profiler, clock, Stat.TRAIN_STEP, 1)
    profiler.finish()
    assert quoted(tmp_path) == ["The model's own work is 100% of the loop."]


def test_a_pause_of_the_programs_own_is_named_once_it_is_declared(make, clock):
    profiler = make()
    profiler.expect("Render", every_steps=10)
    for step in range(1, 101):
        with profiler.track(Stat.TRAIN_STEP):
            clock.advance(1)
        if step % 10 == 0:
            with profiler.track("Render"):
                clock.advance(20)
    assert "Render is 67% of the " in profiler.finish().table()
