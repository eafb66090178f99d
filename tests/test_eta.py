"""The ETA of runs whose answer is known."""

import datetime
import json
import math
import time

import numpy as np
import pytest

from profilekit import Stat

SCHEDULE = {Stat.EVAL: (100, 20), Stat.CHECKPOINT: (250, 10)}


class Loop:
    """A training loop on the fake clock. `pauses` maps a key to (every so many steps, seconds)."""

    def __init__(self, profiler, clock, pauses=None, marked=True, done=0):
        self.profiler, self.clock, self.pauses, self.marked = profiler, clock, pauses or {}, marked
        self.done = done

    def run(self, steps, seconds=1.0, n=1):
        """`seconds` may be a function of the steps done."""
        for _ in range(steps):
            self.clock.advance(seconds(self.done) if callable(seconds) else seconds)
            self.profiler.step(n)
            self.done += 1
            for key, (every, cost) in self.pauses.items():
                if self.done % every == 0:
                    self.pause(key, cost)
        return self

    def pause(self, key, seconds):
        if self.marked:
            with self.profiler.track(key):
                self.clock.advance(seconds)
        else:
            self.clock.advance(seconds)
        return self

    @property
    def eta(self):
        return self.profiler.snapshot().eta

    @property
    def deadline(self):
        return self.profiler.snapshot().deadline


@pytest.fixture
def loop(make, clock):
    def build(total=1000, pauses=None, marked=True, **options):
        return Loop(make(total_steps=total, **options), clock, pauses, marked, options.get("start_step", 0))

    return build


def about(seconds, within=0.02):
    return pytest.approx(seconds, rel=within)


def noise(seed, spread=0.1):
    random = np.random.default_rng(seed)
    return lambda _: random.uniform(1 - spread, 1 + spread)


class TestPace:
    def test_first_estimate(self, loop):
        run = loop()
        assert run.eta is None
        assert run.profiler.snapshot().eta_range is None
        assert run.run(1).eta == about(999)

    def test_no_total(self, loop):
        assert loop(None).run(10).eta is None

    def test_past_the_end(self, loop):
        snapshot = loop(100, {Stat.EVAL: (10, 5)}).run(105).profiler.snapshot()
        assert (snapshot.eta, snapshot.eta_range) == (0, (0, 0))

    def test_start_step(self, loop):
        assert loop(start_step=900).run(10, 6).eta == about(540)

    def test_slow_first_step(self, loop):
        run = loop().run(1, 120)
        assert run.run(1, 0.1).eta == about(99.8)
        assert run.run(9, 0.1).eta == about(98.9)

    @pytest.mark.parametrize(("slow", "then"), [(2, 9), (3, 8), (5, 15), (10, 20), (30, 30), (100, 100)])
    def test_long_warm_up(self, loop, slow, then):
        assert loop().run(slow, 5).run(then).eta == about(1000 - slow - then)

    def test_fading_warm_up(self, loop):
        assert loop().run(100, lambda done: 1 + 20 * math.exp(-done / 5)).eta == about(900)

    def test_fast_start(self, loop):
        assert loop().run(50, 0.01).run(50).eta == about(900)

    @pytest.mark.parametrize("done", [50, 300, 1000, 1005, 1500])
    def test_uneven_steps(self, loop, done):
        def seconds(done):
            return 5 if done % 10 == 9 else 0.5

        assert loop(2000).run(done, seconds).eta == about(sum(map(seconds, range(done, 2000))))

    @pytest.mark.parametrize(("every", "slow"), [(2, 1), (50, 10), (200, 20), (500, 100)])
    def test_slow_stretches_that_keep_coming(self, loop, every, slow):
        def seconds(done):
            return 3 if done % every < slow else 1

        assert loop(8000).run(3000, seconds).eta == about(sum(map(seconds, range(3000, 8000))), 0.05)

    def test_random_slow_steps_count(self, loop):
        seconds = 1 + 30 * (np.random.default_rng(0).random(20_000) < 0.01)
        assert loop(20_000).run(8000, seconds.item).eta == about(seconds[8000:].sum(), 0.04)

    @pytest.mark.parametrize("after", [1, 2, 10, 200, 400])
    def test_one_off_stall(self, loop, after):
        assert loop().run(200, noise(0)).run(1, 300).run(after, noise(1)).eta == about(799 - after)

    def test_two_stalls(self, loop):
        assert loop().run(130).run(1, 100).run(200).run(1, 80).run(68).eta == about(600)

    def test_passing_spell(self, loop):
        run = loop(4000).run(2000, noise(0)).run(20, 2)
        assert run.eta == about(1980, 0.05)
        assert run.run(20, 2).run(100, noise(1)).eta == about(1860)

    @pytest.mark.parametrize("pace", [0.2, 0.8, 1.2, 5])
    def test_lasting_change(self, loop, pace):
        after = noise(1)
        assert loop(2000).run(1000, noise(0)).run(100, lambda _: pace * after(_)).eta == about(
            900 * pace, 0.03
        )

    @pytest.mark.parametrize("drift", [-0.3, 0.3])
    def test_steady_drift(self, loop, drift):
        def seconds(done):
            return 1 + drift * done / 2000

        assert loop(2000).run(1000, seconds).eta == about(sum(map(seconds, range(1000, 2000))))

    @pytest.mark.parametrize(("seconds", "n"), [(1e-6, 1), (7200, 1), (0.5, 4096), (0.5, 10**10)])
    def test_any_scale(self, loop, seconds, n):
        run = loop(1000 * n, {Stat.EVAL: (100, 20 * seconds)})
        assert run.run(350, seconds, n).eta == about(770 * seconds, 0.001)

    def test_steps_of_varying_size(self, loop):
        run = loop(1_000_000)
        sizes = np.random.default_rng(0).integers(1, 2000, 300).tolist()
        for size in sizes:
            run.run(1, size / 1000, size)
        assert run.eta == about(1000 - sum(sizes) / 1000, 0.001)

    def test_coarse_clock(self, loop):
        assert loop().run(30, 0).eta == 0
        assert loop(10_000).run(5000, lambda done: 0.016 * (done % 160 == 159)).eta == about(0.5, 0.05)

    def test_untracked_work(self, make, clock):
        profiler = make(total_steps=1100)
        for _ in range(100):
            clock.advance(0.15)
            with profiler.track(Stat.TRAIN_STEP):
                clock.advance(0.1)
        assert profiler.snapshot().eta == about(250)

    def test_counts_down_through_one_step(self, loop, clock):
        run = loop(10).run(5, 100)
        clock.advance(40)
        assert run.eta == about(460, 0.001)
        clock.advance(5000)
        assert run.eta == about(400, 0.001)


PATTERNS = {
    "shortest first": lambda at: 0.2 + 0.8 * at,
    "longest first": lambda at: 1 + 4 * (1 - at) ** 2,
    "buckets": lambda at: 1 + np.floor(4 * at),
    "slow shard": lambda at: 1 + 3.0 * (abs(at - 0.4) < 0.1),
}


def epochs_of(pattern, epochs, per_epoch, spread=0.05):
    """Each step's seconds."""
    seconds = PATTERNS[pattern](np.arange(epochs * per_epoch) % per_epoch / per_epoch)
    return seconds * np.random.default_rng(0).uniform(1 - spread, 1 + spread, len(seconds))


class TestPatterns:
    @pytest.mark.parametrize("given", [True, False])
    @pytest.mark.parametrize(("epochs", "per_epoch"), [(10, 500), (25, 137)])
    @pytest.mark.parametrize("pattern", PATTERNS)
    def test_known_once_seen_twice(self, loop, pattern, epochs, per_epoch, given):
        seconds = epochs_of(pattern, epochs, per_epoch)
        run = loop(len(seconds), steps_per_epoch=per_epoch if given else None)
        for done in range(2 * per_epoch, len(seconds) - per_epoch, 70):
            assert run.run(done - run.done, seconds.item).eta == about(seconds[done:].sum(), 0.03)

    @pytest.mark.parametrize(("per_epoch", "given"), [(8, True), (12, True), (12, False), (20, False)])
    @pytest.mark.parametrize("pattern", PATTERNS)
    def test_short_epochs(self, loop, pattern, per_epoch, given):
        seconds = epochs_of(pattern, 10, per_epoch, spread=0.02)
        run = loop(len(seconds), steps_per_epoch=per_epoch if given else None)
        for done in range(2 * per_epoch, 9 * per_epoch):
            assert run.run(done - run.done, seconds.item).eta == about(seconds[done:].sum(), 0.03)

    def test_one_slow_step_within_each_short_epoch(self, loop):
        seconds = 1 + 9.0 * (np.arange(120) % 12 == 4)
        run = loop(120)
        for done in range(24, 108):
            assert run.run(done - run.done, seconds.item).eta == about(seconds[done:].sum(), 0.03)

    def test_a_stall_does_not_join_a_short_pattern(self, loop):
        seconds = epochs_of("shortest first", 20, 12, spread=0.02)
        seconds[100] += 50
        run = loop(240)
        for done in range(120, 216):
            assert run.run(done - run.done, seconds.item).eta == about(seconds[done:].sum(), 0.03)

    def test_near_the_end_of_many_epochs(self, loop):
        seconds = epochs_of("shortest first", 150, 50)
        run = loop(7500, steps_per_epoch=50)
        assert run.run(7425, seconds.item).eta == about(seconds[7425:].sum(), 0.03)

    def test_a_period_other_than_the_epoch(self, loop):
        seconds = epochs_of("shortest first", 10, 300)
        run = loop(3000, steps_per_epoch=1000)
        assert run.run(2550, seconds.item).eta == about(seconds[2550:].sum())

    @pytest.mark.parametrize("marked", [True, False])
    def test_with_warm_up_and_validation(self, loop, marked):
        seconds = epochs_of("shortest first", 10, 200)
        seconds[:20] += 3
        run = loop(2000, {Stat.EVAL: (200, 30)}, marked)
        for done in 650, 1090, 1700:
            truth = seconds[done:].sum() + 30 * (9 - done // 200)
            assert run.run(done - run.done, seconds.item).eta == about(truth, 0.03)

    def test_with_a_change_of_pace(self, loop):
        seconds = epochs_of("buckets", 20, 200)
        seconds[2000:] *= 1.5
        assert loop(4000).run(2900, seconds.item).eta == about(seconds[2900:].sum(), 0.03)

    def test_after_start_step(self, loop):
        seconds = epochs_of("shortest first", 10, 200)
        run = loop(2000, steps_per_epoch=200, start_step=1130)
        assert run.run(570, seconds.item).eta == about(seconds[1700:].sum())

    def test_one_slow_spell_is_no_pattern(self, loop):
        assert loop(4000).run(300, noise(0)).run(100, 3).run(400, noise(1)).eta == about(3200)

    def test_a_slow_spell_does_not_repeat_the_warm_up(self, loop):
        seconds = np.random.default_rng(0).uniform(0.9, 1.1, 4000)
        seconds += 1.5 * np.exp(-np.arange(4000) / 30)
        seconds[600:750] *= 1.8
        run = loop(4000)
        for done in range(900, 1400, 50):
            assert run.run(done - run.done, seconds.item).eta == about(seconds[done:].sum(), 0.03)

    def test_the_step_at_the_limit(self, loop):
        seconds = epochs_of("shortest first", 10, 200)
        run = loop(2000, time_limit=seconds[:900].sum())
        assert run.run(600, seconds.item).deadline.last_step == pytest.approx(900, abs=3)


class TestMarkedPauses:
    def test_validation_counts_from_its_first_sighting(self, loop):
        run = loop(pauses={Stat.EVAL: (100, 20)}).run(99)
        for done in range(100, 1000):
            assert run.run(1).eta == about(1000 - done + 20 * (9 - done // 100), 0.001)

    def test_counts_down_inside_a_pause(self, loop, clock):
        run = loop(pauses={Stat.EVAL: (100, 20)}).run(199)
        run.pauses = {}
        assert run.run(1).eta == about(960, 0.001)
        with run.profiler.track(Stat.EVAL):
            clock.advance(15)
            assert run.eta == about(945, 0.001)
            clock.advance(5)
        assert run.eta == about(940, 0.001)

    def test_several_cadences(self, loop):
        pauses = {Stat.EVAL: (100, 20), Stat.CHECKPOINT: (250, 40), "render": (70, 10)}
        assert loop(pauses=pauses).run(510).eta == about(490 + 4 * 20 + 40 + 7 * 10, 0.001)

    def test_by_the_clock(self, loop, clock):
        """When the steps slow down, a timed checkpoint comes after fewer of them."""
        run, saved = loop(3000), clock()
        while run.done < 3000:
            if clock() - saved >= 300:
                saved = clock()
                run.pause(Stat.CHECKPOINT, 60)
            if run.run(1, 1 if run.done < 1000 else 3).done == 1150:
                finish = clock() + run.eta
        assert finish == pytest.approx(clock(), abs=70)

    def test_change_of_cadence(self, loop):
        run = loop(2000, {Stat.EVAL: (200, 20)}).run(1000)
        run.pauses = {Stat.EVAL: (50, 20)}
        assert run.run(210).eta == about(790 + 15 * 20, 0.001)

    def test_validation_after_every_step(self, loop):
        run = loop(200, {Stat.EVAL: (1, 30)})
        for done in range(1, 200):
            assert run.run(1, 100).eta == about(130 * (200 - done) - 30, 0.001)

    def test_sanity_check_is_not_a_cadence(self, loop):
        run = loop(pauses={Stat.EVAL: (100, 20)}).pause(Stat.EVAL, 3)
        assert run.run(1).eta == about(999)
        assert run.run(149).eta == about(850 + 8 * 20, 0.001)

    def test_validation_after_the_first_step(self, loop):
        run = loop()
        for _ in range(2):
            run.run(1).pause(Stat.EVAL, 20).run(99)
        assert run.eta == about(800 + 8 * 20, 0.001)

    def test_slow_first_and_one_slow_later(self, loop):
        run = loop()
        for seconds in 90, 20, 20, 200, 20:
            run.run(100).pause(Stat.EVAL, seconds)
        assert run.eta == about(500 + 4 * 20, 0.04)

    def test_other_keys_count_once_they_come_back(self, loop):
        run = loop(pauses={"render": (100, 20)})
        assert run.run(150).eta == about(850)
        assert run.run(100).eta == about(750 + 7 * 20, 0.001)

    def test_a_pause_that_stops(self, loop):
        run = loop(pauses={"probe": (20, 10)}).run(100)
        run.pauses = {}
        assert run.run(70).eta == about(830, 0.001)

    def test_set_up_is_not_projected(self, loop):
        run = loop(pauses={"render": (50, 5)})
        for number in range(300):
            run.pause(f"set-up {number}", 60)
        assert run.run(110).eta == about(890 + 17 * 5, 0.001)

    def test_sections_of_every_step_are_pace(self, loop):
        run = loop()
        for done in range(1, 20):
            assert run.pause(Stat.DATA_LOAD, 3).run(1).eta == about(4 * (1000 - done), 0.001)

    def test_a_pause_that_becomes_part_of_every_step(self, loop):
        run = loop(pauses={"update": (2, 2)}).run(300)
        run.pauses = {"update": (1, 1)}
        assert run.run(10).eta == about(2 * 690)

    def test_a_new_key_at_every_step(self, loop):
        run = loop()
        for done in range(200):
            run.pause(f"batch {done}", 1).run(1)
        assert run.eta == about(1600)

    def test_enclosing_section(self, loop):
        run = loop(400)
        with run.profiler.track(Stat.EVAL):
            assert run.run(100).eta == about(300)
        assert run.run(10).eta == about(290)


class TestUnmarkedPauses:
    def test_count_from_the_first_if_it_divides_the_plan(self, loop):
        run = loop(pauses={"eval": (100, 20)}, marked=False).run(101)
        for done in range(111, 1000, 10):
            assert run.run(10).eta == about(1000 - done + 20 * (9 - done // 100), 0.001)

    def test_count_from_the_first_if_it_ends_an_epoch(self, loop):
        run = loop(1050, {"eval": (100, 20)}, marked=False, steps_per_epoch=100)
        assert run.run(150).eta == about(900 + 9 * 20, 0.001)

    def test_count_from_the_first_if_it_is_the_only_pause(self, loop):
        run = loop(6750, {"eval": (500, 70)}, marked=False)
        assert run.run(510, noise(0)).eta == about(6240 + 12 * 70, 0.01)

    def test_count_from_the_second_if_it_is_costly(self, loop):
        run = loop(1050, {"eval": (100, 40)}, marked=False)
        assert run.run(150).eta == about(900, 0.001)
        assert run.run(100).eta == about(800 + 8 * 40, 0.001)

    def test_a_stall_beside_marked_pauses_is_no_pause(self, loop):
        run = loop(pauses={Stat.EVAL: (100, 20)}).run(130).run(1, 21)
        assert run.run(19).eta == about(850 + 8 * 20, 0.001)

    def test_hold_steady_through_each_turn(self, loop):
        run = loop(5000, {"eval": (1250, 100)}, marked=False).run(1260)
        for turn in 2500, 3750:
            run.run(turn - run.done)
            for done in range(turn + 1, turn + 40):
                assert run.run(1).eta == about(5000 - done + 100 * (3 - turn // 1250), 0.001)

    def test_shorter_than_the_steps_that_are_counted_with_them(self, loop):
        run = loop(100_000, {"eval": (25, 30)}, marked=False)
        assert run.run(80, 100, n=1000).eta == about(2000, 0.001)

    def test_a_first_that_does_not_come_back_is_dropped(self, loop):
        assert loop().run(100).run(1, 21).run(104).eta == about(795, 0.001)

    def test_after_a_start_between_two(self, loop):
        run = loop(2000, {"eval": (250, 50)}, marked=False, start_step=680)
        assert run.run(830).eta == about(490 + 50, 0.001)

    def test_in_a_long_noisy_run(self, loop):
        run = loop(20_000, {"eval": (1000, 15)}, marked=False).run(19_000, noise(0, 0.5))
        assert run.run(1, 1).eta == about(999, 0.005)

    def test_two_cadences_and_a_stall(self, loop):
        run = loop(3000, {"eval": (200, 50), "save": (500, 20)}, marked=False)
        run.run(730, noise(0)).run(1, 400).run(919, noise(1))
        assert run.eta == about(1350 + 6 * 50 + 2 * 20, 0.01)


class TestExpect:
    def test_before_it_is_seen(self, loop):
        run = loop(pauses={Stat.EVAL: (400, 80)})
        run.profiler.expect(Stat.EVAL, every_steps=400, seconds=50)
        assert run.run(10).eta == about(990 + 2 * 50, 0.001)
        assert run.run(400).eta == about(590 + 80, 0.001)

    def test_cadence_alone_after_start_step(self, loop):
        run = loop(2000, {"render": (250, 30)}, start_step=900)
        run.profiler.expect("render", every_steps=250)
        assert run.run(50).eta == about(1050, 0.001)
        assert run.run(100).eta == about(950 + 3 * 30, 0.001)

    def test_after_it_was_seen(self, loop):
        run = loop(pauses={"render": (100, 20)}).run(150)
        run.profiler.expect("render", every_steps=100)
        assert run.eta == about(850 + 8 * 20, 0.001)


class TestRange:
    def test_narrows_on_a_steady_run(self, loop):
        run = loop()
        low, high = run.run(1).profiler.snapshot().eta_range
        assert low < 600 and high > 1400
        low, high = run.run(499).profiler.snapshot().eta_range
        assert 495 < low < 500 < high < 505

    def test_is_within_half_a_percent_with_little_noise(self, loop):
        low, high = loop(10_000).run(5000, noise(0, 0.02)).profiler.snapshot().eta_range
        assert low < 5000 < high < low + 25

    def test_is_wide_while_the_total_is_an_estimate(self, loop):
        run = loop(None)
        run.profiler._run.plan(1000, None, is_estimate=True)
        snapshot = run.run(500).profiler.snapshot()
        assert (snapshot.eta, *snapshot.eta_range) == about((500, 250, 1000))
        run.profiler._run.plan(1000, None)
        assert run.profiler.snapshot().eta_range == about((500, 500))

    def test_allows_for_a_stall_to_recur(self, loop):
        assert loop().run(110).run(1, 41).run(39).profiler.snapshot().eta_range[1] > 850 + 200

    def test_is_not_widened_by_warm_up(self, loop):
        low, high = loop().run(40, 3).run(110, noise(0, 0.02)).profiler.snapshot().eta_range
        assert 830 < low < 850 < high < 880

    def test_allows_for_the_luck_of_random_stalls(self, loop):
        run = loop(2000)
        for steps in 130, 40, 310, 95, 220:
            run.run(steps).run(1, 41)
        snapshot = run.run(200).profiler.snapshot()
        assert snapshot.eta == about(1200)
        assert snapshot.eta_range[0] < 1000 + 2 * 40 and snapshot.eta_range[1] > 1000 + 9 * 40

    def test_holds_the_truth_on_wandering_runs(self, loop):
        held, widths, errors = [], [], []
        for seed in range(20):
            random = np.random.default_rng(seed)
            seconds = random.lognormal(0, 0.2, 1000) * np.exp(random.normal(0, 0.003, 1000).cumsum())
            run = loop()
            for done in range(100, 1000, 100):
                snapshot, truth = run.run(100, seconds.item).profiler.snapshot(), seconds[done:].sum()
                low, high = snapshot.eta_range
                held.append(low <= truth <= high)
                widths.append((high - low) / truth)
                errors.append(abs(snapshot.eta / truth - 1))
        assert 0.7 <= np.mean(held) <= 0.97
        assert np.mean(widths) <= 8 * np.mean(errors)


class TestResume:
    @staticmethod
    def resumed(loop, run):
        state = json.loads(json.dumps(run.profiler.state_dict(), allow_nan=False))
        run.clock.advance(86_400)
        again = loop(run.profiler.snapshot().total_steps, run.pauses)
        again.profiler.load_state_dict(state)
        again.done = run.done
        return again

    def test_goes_on_without_downtime_or_the_new_warm_up(self, loop):
        run = self.resumed(loop, loop(pauses={Stat.EVAL: (100, 20)}).run(450))
        assert run.eta == about(650, 0.001)
        assert run.run(1, 120).eta == about(649, 0.001)
        assert run.run(4, 5).eta == about(645)
        assert run.run(95).eta == about(530)

    def test_saved_among_the_pauses_each_time(self, loop):
        run = loop(pauses={Stat.EVAL: (100, 20)}).run(100)
        for done in range(200, 1000, 100):
            run = self.resumed(loop, run.run(1, 60).run(99))
            assert run.eta == about(1000 - done + 20 * (9 - done // 100))

    def test_keeps_the_pattern(self, loop):
        seconds = epochs_of("shortest first", 5, 200)
        run = self.resumed(loop, loop().run(700, seconds.item))
        assert run.eta == about(seconds[700:].sum())

    def test_on_faster_hardware(self, loop):
        assert self.resumed(loop, loop().run(500)).run(1, 60).run(59, 0.5).eta == about(220)

    def test_before_any_step(self, loop):
        run = self.resumed(loop, loop())
        assert run.eta is None
        assert run.run(1, 2).eta == about(1998)


class TestDeadline:
    def test_none_without_a_limit(self, loop):
        assert loop().run(10).deadline is None

    def test_unknown_before_an_estimate(self, loop):
        deadline = loop(time_limit=600).deadline
        assert (deadline.seconds_left, deadline.fits) == (600, None)

    @pytest.mark.parametrize(
        ("limit", "overrun", "last_step"),
        # The last step ends at 1,210 s, and the closing pauses at 1,240 s.
        [
            (1241, 0, 1000),
            (1220, 20, 1000),
            (1200, 40, 990),
            (730, 510, 600),
            (750, 490, 610),
            (300, 940, 300),
        ],
    )
    def test_verdict(self, loop, limit, overrun, last_step):
        deadline = loop(pauses=SCHEDULE, time_limit=limit).run(300).deadline
        assert deadline.seconds_left == limit - 370
        assert deadline.fits is (overrun == 0)
        assert deadline.overrun == pytest.approx(overrun)
        assert deadline.last_step == last_step

    def test_limit_as_a_time_of_day(self, loop):
        end = datetime.datetime.now() + datetime.timedelta(hours=2)
        assert loop(10_000, time_limit=end).run(10).deadline.last_step == about(7200)

    def test_limit_from_slurm(self, loop, monkeypatch):
        monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 7200))
        assert loop(10_000).run(10).deadline.last_step == about(7200)
        assert loop(10_000, time_limit="4h").run(10).deadline.fits

    def test_a_declared_final_save(self, loop):
        run = loop(time_limit=1100)
        run.profiler.expect(Stat.CHECKPOINT, seconds=150)
        assert run.run(10).eta == about(990)
        assert run.deadline.overrun == pytest.approx(50)

    def test_closing_pauses_are_not_counted_once_done(self, loop):
        assert loop(pauses=SCHEDULE, time_limit=1241).run(1000).deadline.fits
