"""Blocks, tic and toc, and the wall-clock account."""

import dataclasses
import json
import pickle
import random
import traceback

import numpy as np
import pytest
from pytest import approx

from profilekit import Stat


def test_top_level_sections_and_untracked_equal_the_wall_clock(make, clock):
    profiler = make()
    with profiler.track(Stat.DATA_LOAD):
        clock.advance(20)
    with profiler.track(Stat.TRAIN_STEP):
        clock.advance(40)
        with profiler.track(Stat.FORWARD):
            clock.advance(30)
    clock.advance(10)
    snapshot = profiler.snapshot()
    assert (snapshot.elapsed, snapshot.untracked) == (100, 10)
    assert (snapshot[Stat.TRAIN_STEP].total, snapshot[Stat.TRAIN_STEP].self_time) == (70, 40)
    assert snapshot[Stat.TRAIN_STEP, Stat.FORWARD].total == 30
    with pytest.raises(KeyError):
        snapshot[Stat.FORWARD]


def test_an_open_section_counts_up_to_now_but_not_in_the_mean(make, clock):
    profiler = make()
    with profiler.track("save"):
        clock.advance(2)
    with profiler.track("save"):
        clock.advance(48)
        snapshot = profiler.snapshot()
    section = snapshot["save"]
    assert (section.count, section.total, section.mean, section.max) == (1, 50, 2, 2)
    assert snapshot.untracked == 0
    assert "1 +1" in snapshot.table()
    assert "48.0 s into save" in snapshot.table().splitlines()[0]


def test_an_exception_is_timed_counted_and_passed_on(make, clock):
    profiler = make()
    error = ValueError("bad batch")
    with pytest.raises(ValueError) as caught, profiler.track("work"):
        clock.advance(2)
        raise error
    assert caught.value is error
    assert [frame.filename for frame in traceback.extract_tb(error.__traceback__)] == [__file__]
    section = profiler.snapshot()["work"]
    assert (section.count, section.errors, section.total) == (1, 1, 2)


def test_overlapping_tics_get_their_true_durations(make, clock):
    profiler = make()
    profiler.tic("a")
    clock.advance(1)
    profiler.tic("b")
    clock.advance(2)
    assert profiler.toc("a") == 3
    clock.advance(3)
    assert profiler.toc("b") == 5
    clock.advance(4)
    snapshot = profiler.snapshot()
    assert (snapshot["a"].total, snapshot["b"].total, snapshot.untracked) == (3, 5, 4)
    assert (snapshot.foreground["b"].total, snapshot.background["b"].total) == (3, 2)


def test_toc_returns_seconds_on_a_known_path(make, clock):
    profiler = make()
    for seconds in (1, 2, 3):
        profiler.tic("a")
        clock.advance(seconds)
        assert profiler.toc("a") == seconds


def test_a_block_around_a_yield_closes_out_of_order(make, clock):
    profiler = make()

    def batches():
        with profiler.track("read"):
            clock.advance(1)
            yield

    generator = batches()
    next(generator)
    with profiler.track("consume"):
        clock.advance(2)
        generator.close()
        clock.advance(4)
    snapshot = profiler.snapshot()
    assert (snapshot["read"].total, snapshot["read"].errors) == (3, 0)
    assert (snapshot["consume"].total, snapshot.untracked) == (6, 0)


def test_a_key_entered_again_counts_calls_but_not_time_twice(make, clock):
    profiler = make()

    @profiler.track("walk")
    def walk(depth):
        clock.advance(1)
        if depth:
            with profiler.track("child"):
                walk(depth - 1)

    walk(2)
    snapshot = profiler.snapshot()
    assert (snapshot["walk"].count, snapshot["walk"].total) == (3, 3)
    assert (snapshot["walk", "child"].count, snapshot["walk", "child"].total) == (2, 2)
    assert len(snapshot.sections) == 2


def test_added_time_is_background_and_never_a_step(make, clock):
    profiler = make()
    clock.advance(1)
    profiler.add_time(Stat.TRAIN_STEP, 5)
    profiler.add_time(Stat.TRAIN_STEP, np.float32(0.5))
    snapshot = profiler.snapshot()
    assert (snapshot[Stat.TRAIN_STEP].total, snapshot.step, snapshot.untracked) == (5.5, 0, 1)
    assert "Train step *" in snapshot.table()


def test_a_coarse_clock_gives_no_rate(make):
    profiler = make()
    with profiler.track("work"):
        profiler.count(items=3)
    snapshot = profiler.snapshot()
    assert (snapshot["work"].count, snapshot["work"].percentile(50)) == (1, 0)
    assert snapshot.rates["items"] is None
    assert snapshot["work"].rates["items"] is None
    json.dumps(snapshot.to_dict(), allow_nan=False)


@pytest.mark.parametrize("calls", [1, 7, 1024, 5000])
@pytest.mark.parametrize("scale", [1e-6, 1e-2, 1e3])
def test_figures_are_exact_and_percentiles_within_one_percent(make, clock, calls, scale):
    clock.now = 0.0
    profiler = make()
    durations = []
    for seconds in np.random.default_rng(calls).lognormal(0, 2, calls) * scale:
        with profiler.track("work"):
            began = clock.now
            clock.advance(float(seconds))
        durations.append(clock.now - began)
    section = profiler.snapshot()["work"]
    assert (section.count, section.min, section.max) == (calls, min(durations), max(durations))
    assert section.total == approx(sum(durations), rel=1e-12)
    for percent in (0, 1, 50, 90, 99, 100):
        truth = np.percentile(durations, percent, method="inverted_cdf")
        assert section.percentile(percent) == approx(truth, rel=0.01)


@pytest.mark.parametrize("seed", range(60))
def test_the_account_holds_over_random_nestings(make, clock, seed):
    """Against a model that knows only whether anything is open, and each key's open starts."""
    rng = random.Random(seed)
    profiler = make()
    keys = ["a", "b", "c", "d", Stat.TRAIN_STEP, Stat.EVAL]
    opened, calls, untracked = [], 0, 0
    disorder = rng.choice([0, 0.1, 0.6])
    for _ in range(300):
        seconds = rng.randrange(4)
        clock.advance(seconds)
        untracked += 0 if opened else seconds
        if opened and rng.random() < 0.52:
            key = (rng.choice(opened) if rng.random() < disorder else opened[-1])[0]
            latest = max(i for i, entry in enumerate(opened) if entry[0] == key)
            assert profiler.toc(key) == clock.now - opened.pop(latest)[1]
            calls += 1
        else:
            opened.append((rng.choice(keys), clock.now))
            profiler.tic(opened[-1][0])
        if rng.random() < 0.1:
            snapshot = profiler.snapshot()
            tracked = sum(section.total for path, section in snapshot.foreground.items() if len(path) == 1)
            assert (tracked + untracked, snapshot.untracked) == (snapshot.elapsed, untracked)
            assert sum(section.count for section in snapshot.sections.values()) == calls
            if not disorder:
                assert sum(section.self_time for section in snapshot.foreground.values()) == tracked


def test_a_snapshot_is_frozen_picklable_and_unchanged_by_later_work(make, clock):
    profiler = make(total_steps=10, config={"lr": 0.1})
    with profiler.track(Stat.TRAIN_STEP):
        clock.advance(1)
        profiler.count(samples=4)
    profiler.record(Stat.LOSS, 2)
    snapshot = profiler.snapshot()
    with profiler.track(Stat.TRAIN_STEP):
        clock.advance(5)
    assert snapshot[Stat.TRAIN_STEP].total == 1
    assert pickle.loads(pickle.dumps(snapshot)) == snapshot
    with pytest.raises(dataclasses.FrozenInstanceError):
        snapshot.step = 3
    with pytest.raises(TypeError):
        snapshot.values["x"] = 1
