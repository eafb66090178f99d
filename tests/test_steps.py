"""Counting steps, and when reports and callbacks fall due."""

import contextlib
import itertools

import numpy as np
import pytest
from pytest import approx

from profilekit import Profiler, Stat


def train(profiler, clock, steps, seconds=1):
    for _ in range(steps):
        with profiler.track(Stat.TRAIN_STEP), profiler.track(Stat.FORWARD):
            clock.advance(seconds)


def test_a_failed_step_is_a_call_but_no_step(make):
    profiler = make()
    for i in range(5):
        with contextlib.suppress(ValueError), profiler.track(Stat.TRAIN_STEP):
            if i == 2:
                raise ValueError
    snapshot = profiler.snapshot()
    assert (snapshot.step, snapshot[Stat.TRAIN_STEP].count, snapshot[Stat.TRAIN_STEP].errors) == (4, 5, 1)


def test_the_first_step_call_replaces_the_count(make, clock):
    reports = []
    profiler = make(total_steps=100, every_steps=5, outputs=[reports.append])
    for _ in range(10):
        train(profiler, clock, 4)
        profiler.step()
    snapshot = profiler.snapshot()
    assert (snapshot.step, snapshot.progress, snapshot.eta) == (10, 0.1, approx(360, rel=0.02))
    assert [report.step for report in reports] == [5, 10]


def test_a_step_inside_a_step_is_one_step(make):
    profiler = make()
    block = profiler.track(Stat.TRAIN_STEP)
    with block, block, block:
        pass
    assert profiler.snapshot().step == 1


def test_a_step_that_was_never_closed_holds_up_no_later_ones(make, clock):
    profiler = make(total_steps=100)
    profiler.tic(Stat.TRAIN_STEP)
    train(profiler, clock, 20)
    assert (profiler.snapshot().step, profiler.snapshot().eta) == (20, approx(80, rel=0.02))


def test_steps_come_from_any_key_and_in_any_unit(make, clock):
    by_key = make(step_on="update")
    train(by_key, clock, 2)
    with by_key.track("update"):
        pass
    by_tokens = make(total_steps=30e9)
    for _ in range(3000):
        clock.advance(1)
        by_tokens.step(np.int64(4_000_000))
    snapshot = by_tokens.snapshot()
    assert (by_key.snapshot().step, snapshot.step, snapshot.eta) == (1, 12 * 10**9, approx(4500, rel=0.02))


def test_past_the_end(make, clock):
    profiler = make(total_steps=100)
    train(profiler, clock, 105)
    snapshot = profiler.snapshot()
    assert (snapshot.step, snapshot.progress, snapshot.eta) == (105, 1, 0)


def test_with_no_total_only_the_eta_is_unknown(make, clock):
    profiler = make()
    train(profiler, clock, 4)
    snapshot = profiler.snapshot()
    assert (snapshot.step, snapshot.elapsed) == (4, 4)
    assert snapshot.eta is snapshot.eta_range is snapshot.progress is snapshot.total_steps is None


def test_a_report_is_delivered_before_its_step_returns(make, clock):
    reports = []
    profiler = make(every_steps=1500, outputs=[reports.append])
    for step in range(1, 4501):
        train(profiler, clock, 1, seconds=0)
        assert len(reports) == step // 1500
    assert [report.step for report in reports] == [1500, 3000, 4500]


def test_a_tight_loop_on_the_real_clock_reports_at_the_exact_steps():
    reports, percents = [], []
    profiler = Profiler(
        total_steps=500_000, every_steps=7001, outputs=[reports.append], on_progress=percents.append
    )
    step = profiler.track(Stat.TRAIN_STEP)(lambda: None)
    for _ in range(60_000):
        step()
    assert [report.step for report in reports] == list(range(7001, 60_000, 7001))
    assert (percents, profiler.snapshot()[Stat.TRAIN_STEP].count) == (list(range(1, 13)), 60_000)


def test_a_report_covers_the_interval_since_the_last(make, clock):
    reports = []
    profiler = make(every_seconds="10s", outputs=[reports.append])
    for seconds, steps in ((1, 10), (2, 5)):
        for _ in range(steps):
            profiler.record(Stat.LOSS, 6 / seconds)
            profiler.count(samples=8)
            train(profiler, clock, 1, seconds)
    intervals = [report.interval for report in reports]
    assert [(each.steps, each.sections[Stat.TRAIN_STEP].mean) for each in intervals] == [(10, 1), (5, 2)]
    assert [(each.values[Stat.LOSS], each.rates["samples"]) for each in intervals] == [(6, 8), (3, 4)]


def test_by_default_the_gap_backs_off_from_two_seconds_to_a_minute(make, clock):
    reports = []
    train(make(outputs=[reports.append]), clock, 6000, seconds=0.1)
    times = [0, *(report.elapsed for report in reports)]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert gaps[0] == approx(2)
    assert gaps[:9] == sorted(gaps[:9])
    assert gaps[-3:] == approx([60] * 3, abs=0.11)


@pytest.mark.parametrize("activity", ["section", "record", "count", "add_time"])
def test_a_program_with_no_steps_gets_rows_after_activity(make, clock, activity):
    reports = []
    profiler = make(every_seconds=5, outputs=[reports.append])
    act = {
        "section": profiler.track("work")(lambda: None),
        "record": lambda: profiler.record("x", 1.0),
        "count": lambda: profiler.count(items=1),
        "add_time": lambda: profiler.add_time("x", 1.0),
    }[activity]
    for _ in range(20):
        clock.advance(1)
        act()
    clock.advance(100)
    assert [report.elapsed for report in reports] == [5, 10, 15, 20]


def test_rows_go_on_during_a_long_validation(make, clock):
    reports = []
    profiler = make(every_seconds=10, outputs=[reports.append])
    train(profiler, clock, 10)
    with profiler.track(Stat.EVAL):
        for _ in profiler.iterate(range(100)):
            clock.advance(1)
    assert len(reports) >= 5
    assert {report.step for report in reports} == {10}


def test_an_epoch_as_long_as_the_gap_ends_with_a_report(make, clock):
    reports = []
    profiler = make(epochs=3, steps_per_epoch=4, every_steps=3, outputs=[reports.append])
    train(profiler, clock, 9)
    assert [(report.step, report.epoch) for report in reports] == [(3, 1), (4, 1), (6, 2), (8, 2), (9, 3)]
    assert (profiler.snapshot().epoch, profiler.snapshot().total_steps) == (3, 12)


@pytest.mark.parametrize(
    ("total", "start", "expected"),
    [(3, 0, [33, 66, 100]), (5000, 0, list(range(1, 101))), (1000, 970, [98, 99, 100])],
)
def test_on_progress_hears_of_each_whole_percent(make, clock, total, start, expected):
    heard = []
    profiler = make(total_steps=total, start_step=start, on_progress=heard.append)
    train(profiler, clock, total - start + 5, seconds=0)
    assert heard == expected


def test_on_progress_never_goes_back_when_the_count_is_replaced(make, clock):
    heard = []
    profiler = make(total_steps=10, on_progress=heard.append)
    for _ in range(10):
        train(profiler, clock, 3)
        profiler.step()
    assert heard == list(range(10, 101, 10))


def test_history_is_bounded_and_spans_the_run(make, clock):
    profiler = make()
    train(profiler, clock, 50_000)
    points = profiler.snapshot().history
    assert 100 < len(points) <= 200
    assert [point.step for point in points[:3]] == [1, 2, 3]
    assert all(point.elapsed == point.step for point in points)
    assert max(b.step - a.step for a, b in itertools.pairwise(points)) < 1000
    assert points[-1].step > 49_000
