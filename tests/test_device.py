"""GPU times, against a fake device. `test_real_gpu.py` checks the same on a real one."""

import os
import sys
import threading
import types

import pytest
from fake_cuda import FakeCuda
from pytest import approx

from profilekit import Profiler, Stat


@pytest.fixture
def cuda(clock, monkeypatch):
    Profiler(outputs=[])  # let it look for the real torch first
    cuda = FakeCuda(clock)
    private = types.SimpleNamespace(_cuda_hasPrimaryContext=cuda.contexts.__contains__)
    monkeypatch.setitem(
        sys.modules, "torch", types.SimpleNamespace(cuda=cuda, _C=private, Tensor=type("T", (), {}))
    )
    yield cuda
    assert cuda.violations == []


def train(profiler, cuda, steps=10, device=None):
    """The host only queues work, and then waits for it all outside any section."""
    for _ in range(steps):
        with profiler.track(Stat.TRAIN_STEP):
            with profiler.track(Stat.FORWARD):
                cuda.launch(0.01, device)
            with profiler.track(Stat.BACKWARD):
                cuda.launch(0.02, device)
        cuda.clock.advance(0.031)


def test_kernels_are_charged_to_the_section_that_launched_them_with_no_sync(make, cuda):
    profiler = make()
    train(profiler, cuda, 1000)
    snapshot = profiler.finish()
    forward, step = snapshot[Stat.TRAIN_STEP, Stat.FORWARD], snapshot[Stat.TRAIN_STEP]
    assert (forward.device_total, step.device_total) == (approx(10), approx(30))
    assert (forward.total, snapshot.untracked, cuda.waits) == (0, approx(31), 0)
    assert cuda.events < 100
    assert "Device" in snapshot.table()
    assert "3.0 GiB device" in snapshot.table()


def test_a_report_gives_the_mean_of_the_calls_that_the_device_has_finished(make, cuda):
    reports = []
    train(make(outputs=[reports.append], every_steps=2), cuda, 4)
    laps = [report.interval.sections[Stat.TRAIN_STEP] for report in reports]
    assert [lap.device_total / lap.count for lap in laps] == approx([0.03, 0.03])


def test_the_pool_is_bounded_when_the_host_runs_far_ahead(make, cuda, clock):
    profiler = make()
    for _ in range(10_000):
        with profiler.track("kernel"):
            cuda.launch(0.001)
    assert profiler.snapshot()["kernel"].device_total is None
    clock.advance(11)
    assert (profiler.snapshot()["kernel"].device_total, cuda.events) == (approx(10), 4096)


def test_it_is_off_until_the_program_initialises_cuda(make, cuda):
    cuda.initialised = False
    profiler = make()
    train(profiler, cuda)
    assert (profiler.snapshot()[Stat.TRAIN_STEP].device_total, cuda.events) == (None, 0)
    cuda.initialised = True
    train(profiler, cuda, 100)
    assert profiler.snapshot()[Stat.TRAIN_STEP].device_total == approx(3, rel=0.05)


def test_it_can_be_turned_off(make, cuda):
    profiler = make(device=False)
    train(profiler, cuda)
    assert ("Device" in profiler.finish().table(), cuda.events) == (False, 0)


def test_other_threads_never_touch_the_device(make, cuda):
    profiler = make()
    train(profiler, cuda, 2)
    thread = threading.Thread(target=profiler.track("prefetch")(profiler.snapshot))
    thread.start()
    thread.join()
    assert (cuda.threads, profiler.snapshot()["prefetch"].device_total) == (
        {threading.current_thread()},
        None,
    )


def test_it_follows_the_current_device_and_creates_no_context(make, cuda):
    cuda.contexts.clear()
    cuda.launch(0, device=1)
    profiler = make()
    train(profiler, cuda, device=1)  # `model.to("cuda:1")`, with no `set_device`
    assert cuda.contexts == {1}
    for cuda.device in (0, 1):
        cuda.launch(0)
        train(profiler, cuda)
    assert profiler.snapshot()[Stat.TRAIN_STEP].device_total == approx(0.9)


def test_graph_capture_is_left_alone(make, cuda):
    profiler = make()
    train(profiler, cuda, 2)
    profiler.tic("across the start")
    cuda.capturing = True
    profiler.toc("across the start")
    train(profiler, cuda, 40)
    profiler.snapshot()
    cuda.capturing = False
    assert profiler.snapshot()[Stat.TRAIN_STEP].device_total == approx(0.06)


def test_recursion_and_overlap_keep_their_events_straight(make, cuda, clock):
    profiler = make()
    profiler.tic("a")
    with profiler.track("a"):
        cuda.launch(1)
    profiler.tic("b")
    cuda.launch(2)
    profiler.toc("a")
    cuda.launch(4)
    profiler.toc("b")
    clock.advance(10)
    assert (profiler.snapshot()["a"].device_total, profiler.snapshot()["b"].device_total) == (
        approx(3),
        approx(6),
    )


def test_a_device_error_is_told_once_and_wall_time_goes_on(make, cuda, capsys):
    profiler = make()
    train(profiler, cuda)
    cuda.broken = True
    train(profiler, cuda)
    assert profiler.finish().step == 20
    assert capsys.readouterr().err.count("GPU timing failed") == 1


def test_a_forked_child_leaves_the_device_alone(make, cuda):
    profiler = make()
    train(profiler, cuda)
    if (pid := os.fork()) == 0:
        train(profiler, cuda)
        profiler.finish()
        os._exit(len(cuda.violations))
    assert os.waitpid(pid, 0)[1] == 0


def test_sync_makes_wall_time_true(make, cuda):
    profiler = make(sync=True)
    cuda.launch(5)
    train(profiler, cuda)
    assert profiler.snapshot()[Stat.TRAIN_STEP, Stat.BACKWARD].total == approx(0.2)


def test_sync_may_be_a_callable(make, clock):
    profiler = make(sync=lambda: clock.advance(1))
    with profiler.track("work"):
        pass
    assert (profiler.snapshot()["work"].total, profiler.snapshot().untracked) == (1, 1)


def test_the_totals_show_the_peak_memory_of_this_process_alone(make, programs):
    held = b"x" * 200 * 2**20
    snapshot = make().finish()
    assert snapshot.peak_memory > len(held)
    assert "Peak memory: " in snapshot.table()
    child = programs.run("import profilekit; print(profilekit.Profiler().finish().peak_memory)")
    assert int(child.stdout) < len(held)
