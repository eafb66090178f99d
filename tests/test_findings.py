"""`Snapshot.findings`, `setup` and the loop's figures, on a fake clock."""

import json
import random

import pytest
from test_saved_support import cells, cli, spend, train

from profilekit import Stat


def causes(snapshot):
    return {finding.cause: finding.seconds for finding in snapshot.findings}


def test_set_up_has_a_row_and_is_no_part_of_rates_or_time_per_step(make, clock, tmp_path):
    profiler = make(dir=tmp_path)
    clock.advance(30)
    run = train(profiler, clock).finish()
    assert (run.setup, run.untracked, run.elapsed) == pytest.approx((30, 30, 40))
    assert (run.step_time, run.rates["samples"]) == pytest.approx((0.1, 320))
    assert cells(run.table(), "  Set-up")[:2] == ["30.0", "s"]
    assert list(causes(run).items()) == [("data", pytest.approx(3)), ("setup", pytest.approx(30))]
    assert "100 ms" in cli("show", tmp_path, "--format", "html").out
    assert cells(cli("compare", tmp_path, tmp_path).out, "Whole step")[:2] == ["100", "ms"]


def test_one_early_stall_does_not_turn_set_up_into_loop(make, clock):
    profiler = make()
    clock.advance(3)
    for step in range(150):
        spend(profiler, clock, Stat.TRAIN_STEP, 0.0002)
        clock.advance(0.6 if step == 15 else 0.0002)
    assert profiler.finish().setup == pytest.approx(3, rel=0.05)


def test_a_finding_is_data(make, clock):
    finding = train(make(), clock, data=0.075, step=0.025).finish().findings[0]
    assert (finding.cause, [key.label for key in finding.path], finding.line) == ("data", ["Data load"], None)
    assert (finding.seconds, finding.share, finding.speedup) == pytest.approx((7.5, 0.75, 4))
    assert finding.text.startswith("Data load is 75% of the loop")


def test_idle_time_after_the_plan_is_paid_once(make, clock):
    profiler = train(make(total_steps=100), clock, data=0)
    clock.advance(60)
    run = profiler.finish()
    assert list(causes(run)) == ["compute"] and run.step_time == pytest.approx(0.07)
    assert "Paid once: 1m 00s after the loop." in run.table()


def test_the_replay_after_a_resume_is_paid_once(make, clock):
    state = json.dumps(train(make(), clock, data=0.001).state_dict())
    profiler = make()
    profiler.load_state_dict(json.loads(state))
    for _ in range(100):
        spend(profiler, clock, Stat.DATA_LOAD, 0.5)
    run = train(profiler, clock, data=0.001).finish()
    assert run.findings[0].cause == "compute" and run.step_time == pytest.approx(0.071)
    assert run[Stat.DATA_LOAD].total == pytest.approx(50.2)


def test_a_key_of_the_programs_own_is_named_at_the_depth_that_holds_the_time(make, clock):
    profiler = make()
    for _ in range(50):
        spend(profiler, clock, Stat.TRAIN_STEP, 1)
        with profiler.track("Logging"):
            spend(profiler, clock, "Histograms", 2.9)
            clock.advance(0.1)
    (finding,) = profiler.finish().findings
    assert (finding.cause, [key.label for key in finding.path]) == ("code", ["Logging", "Histograms"])
    assert finding.speedup == pytest.approx(4 / 1.1)


def test_a_slowdown_names_the_section_that_grows_and_is_not_also_that_sections_cost(make, clock):
    profiler = make()
    for step in range(400):
        spend(profiler, clock, Stat.DATA_LOAD, 0.01 + step / 1000)
        spend(profiler, clock, Stat.TRAIN_STEP, 0.09)
    (finding,) = profiler.finish().findings
    assert finding.cause == "slowdown" and "What grows is Data load." in finding.text
    assert finding.speedup == pytest.approx(3, rel=0.05)


def test_a_loader_that_starts_again_for_each_batch_is_not_told_to_add_workers(make, clock):
    def loader():
        clock.advance(0.3)
        yield from range(10)

    profiler = make()
    for _ in range(50):
        next(iter(profiler.iterate(loader())))
        spend(profiler, clock, Stat.TRAIN_STEP, 0.1)
    (finding,) = profiler.finish().findings
    assert (finding.cause, finding.speedup) == ("loader_start", pytest.approx(4))
    assert "Keep one iterator" in finding.text and "workers" not in finding.text


@pytest.mark.parametrize("seed", range(30))
def test_the_gain_comes_true_and_no_second_counts_twice(make, clock, seed):
    draw = random.Random(seed)
    keys = {"data": Stat.DATA_LOAD, "checkpoint": Stat.CHECKPOINT, "validation": Stat.EVAL, "code": "Logging"}
    costs = {cause: draw.choice([0.002, draw.uniform(0.05, 0.3)]) for cause in keys}
    every = {"data": 1, "code": draw.choice([1, 5]), "checkpoint": 25, "validation": draw.choice([20, 50])}
    setup, compiling = draw.uniform(0, 100), draw.uniform(0, 100)

    def run(without=None):
        profiler, noise, in_loop = make(), random.Random(seed), 0.0
        clock.advance(setup)
        for step in range(1, 501):
            start = clock.now
            spend(profiler, clock, Stat.TRAIN_STEP, noise.uniform(0.08, 0.12) + compiling * (step == 1))
            for cause, key in keys.items():
                if step % every[cause] == 0 and cause != without:
                    spend(profiler, clock, key, costs[cause] * every[cause])
            in_loop += clock.now - start
        return profiler.finish(), in_loop - compiling

    snapshot, seconds = run()
    in_loop = [finding for finding in snapshot.findings if finding.cause not in ("setup", "warm_up")]
    assert snapshot.findings[0] == in_loop[0] and sum(finding.share for finding in in_loop) <= 1 + 1e-9
    assert sum(finding.seconds for finding in snapshot.findings) <= snapshot.elapsed + 1e-6
    assert in_loop[0].cause == (max(costs, key=costs.get) if max(costs.values()) > 0.01 else "compute")
    for finding in in_loop:
        if finding.speedup:
            assert finding.speedup == pytest.approx(seconds / run(without=finding.cause)[1], rel=0.05)


def test_steps_that_grow_in_every_part_promise_no_gain(make, clock):
    profiler = make(step_on=None)
    for episode in range(300):
        for _ in range(10 + episode // 3):
            spend(profiler, clock, "Environment", 0.003)
            spend(profiler, clock, Stat.FORWARD, 0.001)
        profiler.step()
    first, second = profiler.finish().findings
    assert (first.cause, first.speedup) == ("code", pytest.approx(4, rel=0.02))
    assert (second.cause, second.speedup) == ("slowdown", None) and "may do more work" in second.text


@pytest.mark.parametrize("is_open", [False, True])
def test_a_first_checkpoint_after_the_last_step_is_no_part_of_the_loop(make, clock, is_open):
    profiler = train(make(), clock, data=0)
    profiler.tic(Stat.CHECKPOINT)
    clock.advance(30)
    if not is_open:
        profiler.toc(Stat.CHECKPOINT)
    run = profiler.finish()
    assert list(causes(run)) == ["compute"] and run.step_time == pytest.approx(0.07)
    assert "Paid once: 30.0 s after the loop." in run.table()


@pytest.mark.parametrize(("later", "first_cause"), [(0.05, "compute"), (6, "validation")])
def test_a_first_validation_that_compiles_is_warm_up(make, clock, later, first_cause):
    profiler = make()
    for epoch in range(3):
        for _ in range(50):
            spend(profiler, clock, Stat.TRAIN_STEP, 0.1)
        spend(profiler, clock, Stat.EVAL, later + 30 * (epoch == 0))
    run = profiler.finish()
    assert run.findings[0].cause == first_cause and causes(run)["warm_up"] == pytest.approx(30)
    assert run.step_time == pytest.approx(0.1 + later / 50)


def test_a_plan_with_no_steps_says_what_counts_as_one(make, clock):
    profiler = make(total_steps=100)
    for _ in range(100):
        spend(profiler, clock, "Train step", 0.1)
    assert "No steps were counted: call step()" in profiler.finish().table()
