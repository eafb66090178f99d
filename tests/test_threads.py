"""Threads and asyncio tasks."""

import _thread
import asyncio
import gc
import sys
import threading
import tracemalloc

import pytest

from profilekit import Profiler, Stat


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def train(profiler, clock, steps=10):
    for _ in profiler.iterate(range(steps)):
        with profiler.track(Stat.TRAIN_STEP):
            clock.advance(1)


def test_eight_threads_in_one_function(make, clock):
    profiler = make()
    inside = threading.Barrier(8, action=lambda: clock.advance(1))
    threads = [threading.Thread(target=profiler.track("work")(inside.wait)) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    snapshot = profiler.snapshot()
    assert (snapshot["work"].count, snapshot["work"].total) == (8, 8)
    assert (snapshot.foreground["work"].total, snapshot.untracked) == (1, 0)


def test_another_thread_nests_on_its_own_in_the_background(make, clock):
    profiler = make()
    with profiler.track("main"):
        in_thread(profiler.track("upload")(lambda: clock.advance(3)))
    snapshot = profiler.snapshot()
    assert (snapshot["upload"].total, snapshot["main"].self_time, snapshot.untracked) == (3, 3, 0)
    assert "upload" in snapshot.background
    assert "upload" not in snapshot.foreground


def test_the_thread_that_steps_becomes_the_foreground(make, clock):
    profiler = make()
    with profiler.track("set-up"):
        clock.advance(5)
    with profiler.track("wait"):
        in_thread(lambda: train(profiler, clock))
    snapshot = profiler.snapshot()
    assert (snapshot.foreground["set-up"].total, snapshot.foreground[Stat.TRAIN_STEP].total) == (5, 10)
    assert (snapshot.background["wait"].total, snapshot.untracked) == (10, 0)


def test_a_prefetching_thread_that_came_first_is_background(make, clock):
    profiler = make()
    prefetch = profiler.track("prefetch")(lambda: clock.advance(1))
    begun, go_on = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (prefetch(), begun.set(), go_on.wait(), prefetch()))
    thread.start()
    begun.wait()
    with profiler.track(Stat.TRAIN_STEP):
        go_on.set()
        thread.join()
    snapshot = profiler.snapshot()
    assert (snapshot.background["prefetch"].total, snapshot.foreground[Stat.TRAIN_STEP].total) == (2, 1)
    assert snapshot.untracked == 1


def test_threads_that_step_in_turn_are_all_foreground(make, clock):
    profiler = make(total_steps=100)
    for _ in range(3):
        train(profiler, clock)
        in_thread(lambda: train(profiler, clock))
    snapshot = profiler.snapshot()
    assert (snapshot.step, snapshot.foreground[Stat.TRAIN_STEP].total, snapshot.untracked) == (60, 60, 0)
    assert snapshot.eta == pytest.approx(40, rel=0.02)


def test_a_loop_in_a_task_is_foreground(make, clock):
    profiler = make()
    with profiler.track("earlier cell"):
        pass

    async def cell():
        train(profiler, clock, 5)

    asyncio.run(cell())
    asyncio.run(cell())
    snapshot = profiler.snapshot()
    assert (snapshot.foreground[Stat.TRAIN_STEP].total, snapshot.untracked, len(snapshot.background)) == (
        10,
        0,
        0,
    )


def test_overlapping_tasks_nest_on_their_own(make, clock):
    profiler = make()

    async def request(seconds):
        with profiler.track("request"):
            await asyncio.sleep(0)
            with profiler.track("parse"):
                profiler.count(rows=1)
                clock.advance(seconds)
            await asyncio.sleep(0)

    async def main():
        for _ in range(3):
            await asyncio.gather(request(1), request(2), request(4))

    asyncio.run(main())
    snapshot = profiler.snapshot()
    assert (snapshot["request"].count, snapshot["request"].total) == (9, 63)
    assert (snapshot["request", "parse"].total, snapshot["request", "parse"].units["rows"]) == (21, 9)
    assert (snapshot.foreground["request"].total, snapshot.untracked, len(snapshot.sections)) == (21, 0, 2)


def test_toc_may_come_from_another_task_or_thread(make, clock):
    profiler = make()
    seconds = []

    async def cell(action):
        action()

    asyncio.run(cell(lambda: profiler.tic("a")))
    in_thread(lambda: profiler.tic("b"))
    clock.advance(2)
    profiler.snapshot()
    asyncio.run(cell(lambda: seconds.append(profiler.toc("a"))))
    assert [*seconds, profiler.toc("b")] == [2, 2]


def test_no_call_is_lost_under_contention():
    profiler = Profiler(outputs=[lambda snapshot: None], every_seconds=0.01, total_steps=10**6)

    def work():
        for _ in range(4000):
            with profiler.track(Stat.TRAIN_STEP), profiler.track("inner"):
                profiler.count(items=2)
            profiler.record("x", 1.0)
            profiler.add_time("added", 1.0)

    threads = [threading.Thread(target=work) for _ in range(8)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            snapshot = profiler.snapshot()
            assert (
                sum(s.total for path, s in snapshot.foreground.items() if len(path) == 1) <= snapshot.elapsed
            )
    finally:
        sys.setswitchinterval(interval)
    snapshot = profiler.snapshot()
    inner = snapshot[Stat.TRAIN_STEP, "inner"]
    assert snapshot.step == inner.count == snapshot.values["x"].count == snapshot["added"].total == 32000
    assert snapshot.units["items"] == inner.units["items"] == 64000


def many_threads(profiler):
    for _ in range(500):
        in_thread(profiler.track("work")(lambda: None))


def many_foreign_threads(profiler):
    threads = threading.enumerate()
    for _ in range(500):
        done = threading.Event()
        _thread.start_new_thread(lambda done=done: (profiler.track("work")(int)(), done.set()), ())
        done.wait()
    assert threading.enumerate() == threads


def many_tasks(profiler):
    async def main():
        await asyncio.gather(*(profiler.track("work")(asyncio.sleep)(0) for _ in range(500)))

    asyncio.run(main())


def many_steps(profiler):
    for _ in profiler.iterate(range(30_000)):
        with profiler.track("work"), profiler.track(Stat.TRAIN_STEP):
            profiler.record("x", 1.0)


@pytest.mark.parametrize("load", [many_threads, many_foreign_threads, many_tasks, many_steps])
@pytest.mark.slow
def test_memory_does_not_grow(make, load):
    profiler = make(total_steps=10**9)

    def size_after(rounds):
        for _ in range(rounds):
            load(profiler)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = size_after(2), size_after(4)
    finally:
        tracemalloc.stop()
    assert late - early < 200_000 * sys.getsizeof(1.0) / 24  # a float is larger where there is no GIL
    assert profiler.snapshot()["work"].count in (3000, 180_000)


def test_steps_by_hand_from_many_threads_are_exact():
    profiler = Profiler(outputs=[], total_steps=10**9)
    threads = [
        threading.Thread(target=lambda n=n: [profiler.step(n) for _ in range(10_000)]) for n in (1, 1, 2, 3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert profiler.snapshot().step == 70_000
