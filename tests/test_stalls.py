import io
import re
import time

import pytest

import profilekit
from profilekit import Console, Stat, track


def begin(clock, **options):
    """The watcher thread is real; the time that it sees is not."""
    stream = io.StringIO()
    profilekit.start(clock=clock, outputs=[Console(stream)], every_steps=10**9, **options)
    return stream


def train(clock, steps=10):
    for _ in range(steps):
        with track(Stat.TRAIN_STEP):
            clock.advance(0.01)


def wait_for(stream, text):
    for _ in range(1000):
        if text in stream.getvalue():
            break
        time.sleep(0.01)
    return stream.getvalue()


def test_a_stall_is_told_once_with_its_place_and_again_when_it_ends(clock):
    stream = begin(clock, stall_seconds=0.2, total_steps=100)
    train(clock)
    with track(Stat.DATA_LOAD):
        clock.advance(90)
        told = wait_for(stream, "stalled")
        time.sleep(0.2)
    pattern = (
        r"profilekit: stalled for 1m 30s at step 10/100, 1m 30s into Data load, at .*test_stalls.py:\d+\n"
    )
    assert re.fullmatch(pattern, told)
    assert wait_for(stream, "resumed") == told + "profilekit: resumed after 1m 30s at step 10/100\n"


@pytest.mark.slow
def test_by_default_minutes_in_untracked_code_are_a_stall(clock):
    stream = begin(clock)
    train(clock)
    clock.advance(100)
    time.sleep(1.2)
    assert stream.getvalue() == ""
    clock.advance(900)
    assert "at step 10, outside any section, at " in wait_for(stream, "stalled")


def test_a_long_first_step_a_usual_validation_and_the_end_are_no_stall(clock):
    stream = begin(clock, stall_seconds=0.2, total_steps=21)
    profilekit.add_time("elsewhere", 1)
    with track(Stat.TRAIN_STEP):
        clock.advance(5000)
        time.sleep(0.2)
    with track(Stat.EVAL):
        for _ in profilekit.iterate(range(3000)):
            clock.advance(0.1)
    train(clock)
    with track(Stat.EVAL):
        clock.advance(310)
        time.sleep(0.2)
    train(clock)
    clock.advance(5000)
    time.sleep(0.2)
    (line,) = stream.getvalue().splitlines()
    assert line.startswith("profilekit: no new step after 1h 23m, at step 0/21, 1h 23m into Train step, at ")


def test_a_hang_in_the_first_fetch_is_a_stall(clock):
    stream = begin(clock, stall_seconds=0.2)
    with track(Stat.DATA_LOAD):
        clock.advance(50)
        time.sleep(0.3)
    (line,) = stream.getvalue().splitlines()[:1]
    assert line.startswith("profilekit: stalled for 50.0 s at step 0, 50.0 s into Data load, at ")


def test_a_long_replay_gets_one_line(clock):
    stream = begin(clock, stall_seconds=0.2, total_steps=900, start_step=500)
    for _ in profilekit.iterate(range(40)):
        clock.advance(0.1)
        time.sleep(0.01)
    (line,) = stream.getvalue().splitlines()
    assert "no new step after" in line and "at step 500/900" in line and "test_stalls.py" in line


def test_an_idle_notebook_is_no_stall_but_a_stuck_cell_is():
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    kernel, client = manager.start_new_kernel()
    shown = []

    def run(code):
        client.execute_interactive(
            code, timeout=60, output_hook=lambda m: shown.append(m["content"].get("text", ""))
        )

    try:
        run(
            "import io, time, profilekit; log = io.StringIO()\n"
            "outputs = [profilekit.Console(log)]\n"
            "profilekit.start(total_steps=100, stall_seconds=1, every_steps=99, outputs=outputs)\n"
            "profilekit.step()"
        )
        time.sleep(2)
        run("print('idle:', repr(log.getvalue())); time.sleep(2.5); print(log.getvalue())")
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert "idle: ''\nprofilekit: stalled for" in "".join(shown)
