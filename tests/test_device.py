"""GPU times, against a fake device. `test_real_gpu.py` checks the same on a real one."""

import io
import os
import re
import sys
import threading
import types

import pytest
from fake_cuda import FakeCuda, Tensor
from pytest import approx
from test_saved_support import cli

from profilekit import Console, Profiler, Stat


@pytest.fixture
def cuda(clock, monkeypatch):
    Profiler(outputs=[])  # let it look for the real torch first
    cuda = FakeCuda(clock)
    monkeypatch.setitem(sys.modules, "torch", cuda.as_torch())
    monkeypatch.setitem(sys.modules, "pynvml", None)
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
    assert "3.0 of 80 GiB device" in snapshot.table()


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


def job(profiler, cuda, fetch=0.0, kernels=80, kernel=0.001, launch=1e-5, wait=False, copy=0.0, steps=300):
    """Returns the totals, and the true time per step."""
    clock, began, cuda.queue = cuda.clock, cuda.clock(), 1000
    for _ in range(steps):
        with profiler.track(Stat.DATA_LOAD):
            clock.advance(fetch)
        if copy:
            with profiler.track("to the device"):
                cuda.copy(copy)
        with profiler.track(Stat.TRAIN_STEP):
            for _ in range(kernels):
                clock.advance(launch)
                cuda.launch(kernel)
        if wait:
            cuda.synchronize()
    cuda.synchronize()
    return profiler.finish(), (clock() - began) / steps


@pytest.fixture
def nvml(cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", cuda.as_nvml())


@pytest.mark.parametrize("options", [{"fetch": 0.04}, {"wait": True}], ids=["hidden fetch", "only waiting"])
def test_host_time_that_costs_the_device_nothing_is_no_cause(make, cuda, options):
    run, _ = job(make(), cuda, **options)
    assert [(finding.cause, finding.speedup) for finding in run.findings] == [("compute", None)]
    assert run.findings[0].share > 0.97 and "Device and Share are on the device's clock" in run.table()
    assert max(map(len, run.table().splitlines())) <= 80


@pytest.mark.parametrize(
    ("cause", "slow", "fixed"),
    [
        ("data", {"fetch": 0.2}, {}),
        ("data", {"fetch": 0.04, "wait": True}, {"wait": True}),
        (
            "data",
            {"fetch": 0.004, "kernels": 4, "kernel": 0.0005, "steps": 20_000},
            {"kernels": 4, "kernel": 0.0005},
        ),
        ("code", {"copy": 0.05}, {}),
        ("launch", {"kernel": 3e-5, "launch": 2e-4}, {"kernel": 3e-5, "launch": 0}),
    ],
    ids=["starved", "fetch after a wait", "short steps", "copy", "launch-bound"],
)
def test_the_promised_gain_comes_true(make, cuda, nvml, cause, slow, fixed):
    (run, before), (_, after) = job(make(), cuda, **slow), job(make(), cuda, **fixed)
    assert (run.findings[0].cause, run.findings[0].speedup) == (cause, approx(before / after, rel=0.05))


def test_how_busy_the_gpu_is_shows_in_rows_and_totals(make, cuda, nvml):
    out = io.StringIO()
    run, _ = job(make(outputs=[Console(out)]), cuda, fetch=0.01, kernels=10, wait=True, steps=1000)
    assert run.resources.device_busy == approx(0.5, abs=0.03)
    assert (run.resources.device_memory, run.resources.device_memory_limit) == (3 * 2**30, 80 * 2**30)
    assert "GPU busy" in out.getvalue().splitlines()[0] and re.search(
        r"GPU busy (4[7-9]|5[0-3])% \|", run.table()
    )


def fails(*args):
    raise RuntimeError("Not Supported")


@pytest.mark.parametrize("kind", ["absent", "mig", "shared"])
def test_a_busy_figure_that_may_be_wrong_is_not_given(make, cuda, monkeypatch, capsys, kind):
    nvml = cuda.as_nvml(processes=1 + (kind == "shared"))
    if kind == "mig":
        nvml.nvmlDeviceGetUtilizationRates = fails
    monkeypatch.setitem(sys.modules, "pynvml", None if kind == "absent" else nvml)
    run, _ = job(make(), cuda, kernel=3e-5, launch=2e-4)
    assert (run.resources.device_busy, run.findings[0].cause, capsys.readouterr().err) == (
        None,
        "compute",
        "",
    )


def test_recording_a_tensor_never_waits_for_the_device(make, cuda):
    reports, cuda.queue = [], 20
    profiler = make(outputs=[reports.append], every_steps=100)
    for step in range(1000):
        with profiler.track(Stat.TRAIN_STEP):
            cuda.launch(0.01)
            profiler.record(Stat.LOSS, Tensor(cuda, step))
            profiler.count(tokens=Tensor(cuda, 2))
    assert cuda.waits == 0 and 950 < reports[-1].values[Stat.LOSS].count < 1000
    run = profiler.snapshot()
    assert (run.values[Stat.LOSS].mean, run.units["tokens"]) == (499.5, 2000)


def test_only_some_fast_steps_get_events(make, cuda):
    run, _ = job(make(), cuda, kernels=2, kernel=0.0005, steps=60_000)
    assert cuda.records < 4096 + 520 * run.elapsed < 0.2 * 4 * 60_000
    assert run[Stat.TRAIN_STEP].device_total == approx(60, rel=0.03)


def test_device_times_carry_over_a_resume(make, cuda):
    first, second = make(), make()
    train(first, cuda)
    second.load_state_dict(first.state_dict())
    train(second, cuda)
    assert second.snapshot()[Stat.TRAIN_STEP].device_total == approx(0.6)


def test_compare_goes_by_the_devices_clock(make, cuda, tmp_path):
    for name, fetch in (("a", 0.0), ("b", 0.04)):
        job(make(dir=tmp_path / name), cuda, fetch=fetch)
    text = cli("compare", tmp_path / "a", tmp_path / "b").out
    assert "On the device's clock: A, B." in text and not re.search(r"Data load .* 40.0 ms", text)


def test_sections_are_nvtx_ranges_under_nsight(make, cuda, monkeypatch):
    ranges = []
    cuda.nvtx = types.SimpleNamespace(range_push=ranges.append, range_pop=lambda: ranges.append("end"))
    train(make(), cuda, 1)
    assert ranges == []
    monkeypatch.setenv("NSYS_PROFILING_SESSION_ID", "1")
    train(make(), cuda, 1)
    assert ranges == ["Train step", "Forward", "end", "Backward", "end", "end"]


def test_readings_that_miss_most_of_the_time_give_no_busy_figure(make, cuda, nvml, clock):
    profiler = make()
    for _ in range(30):
        with profiler.track(Stat.TRAIN_STEP):
            cuda.launch(2)
            clock.advance(2.25)
    assert profiler.finish().resources.device_busy is None


def test_a_change_of_device_while_events_are_paused(make, cuda, clock):
    """Sections this short use up the budget of events. The backlog of another device is not their time."""
    profiler = make()
    cuda.launch(500, device=1)
    for cuda.device in (0, 1):
        for _ in range(5000):
            with profiler.track(Stat.TRAIN_STEP):
                cuda.launch(0.0001)
            clock.advance(0.0002)
    clock.advance(500)
    assert profiler.finish()[Stat.TRAIN_STEP].device_total == approx(1, abs=0.5)
