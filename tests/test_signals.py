"""Real processes, sent real signals."""

import os
import pathlib
import signal
import subprocess
import sys

import pytest

PRELUDE = """
    import ctypes, os, signal, sys, threading, time
    import profilekit
    from profilekit import Stat, track

    def train(steps=50):
        for _ in range(steps):
            with track(Stat.TRAIN_STEP):
                pass

    def ready():
        print("ready", flush=True)

    def stick_in_c():
        '''Locking a mutex twice releases the GIL, and no signal interrupts it.'''
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_mutex_lock(mutex)
        threading.Timer(0.2, ready).start()
        libc.pthread_mutex_lock(mutex)

    def wait():
        ready()
        while True:
            time.sleep(0.01)
"""


@pytest.fixture
def signalled(programs):
    """Runs a program, signals it once it is ready, and gives its status and both streams."""

    def run(source, *signals):
        process = programs.start(PRELUDE + source)
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        for number in signals or [signal.SIGTERM]:
            process.send_signal(number)
        stdout, stderr = process.communicate(timeout=20)
        return process.returncode, stdout, stderr

    return run


@pytest.mark.parametrize("waiting", ["wait()", "stick_in_c()"])
@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGHUP], [signal.SIGTERM] * 2])
def test_totals_come_once_and_the_process_dies_by_the_signal(signalled, waiting, signals):
    status, _, stderr = signalled(f"    train()\n    with track(Stat.CHECKPOINT): {waiting}", *signals)
    assert (status, stderr.count("Untracked")) == (-signals[0], 1)
    assert stderr.startswith(f"profilekit: {signals[0].name} at step 50")
    assert stderr.splitlines()[0].endswith("s into Checkpoint")


def test_ctrl_c_keeps_its_traceback_and_status(signalled):
    status, _, stderr = signalled("    train()\n    with track('save'): wait()", signal.SIGINT)
    traceback, totals = stderr.split("profilekit: ")
    assert (status, traceback.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")
    assert "profilekit" not in traceback
    assert totals.startswith("Ctrl-C at step 50")
    assert totals.splitlines()[0].endswith("into save")


@pytest.mark.parametrize("form", ["block", "decorator"])
def test_a_ctrl_c_that_lands_on_the_closing_leaves_nothing_open(signalled, form):
    """No signal is noticed between the end of an operator and the call of `__exit__`."""
    status, stdout, _ = signalled(
        f"""
    class Slow:
        __neg__ = staticmethod(ctypes.CDLL(None).pause)  # until a signal comes
    slow = Slow()

    def block():
        with track(Stat.TRAIN_STEP):
            -slow
    decorator = track(Stat.TRAIN_STEP)(lambda: -slow)

    train()
    try:
        threading.Timer(0.2, ready).start()
        {form}()
    except KeyboardInterrupt:
        with track(Stat.CHECKPOINT):
            pass
    train()
    s = profilekit.finish()
    print(s.step, s[Stat.TRAIN_STEP].errors, s[Stat.CHECKPOINT].count, s.place)
    """,
        signal.SIGINT,
    )
    assert (status, stdout) == (0, "100 1 1 None\n")


def test_a_handler_saved_before_start_and_put_back_after_it_still_gives_totals(signalled):
    status, _, stderr = signalled("""
    train()
    previous = signal.signal(signal.SIGTERM, print)
    profilekit.start()
    signal.signal(signal.SIGTERM, previous)
    wait()
    """)
    assert (status, stderr.count("Untracked")) == (-signal.SIGTERM, 1)


OWN_HANDLER = """
    stop = []
    def handler(number, frame):
        stop.append(number)
        {also}
"""
STOP_AND_SAVE = """
    train()
    ready()
    while not stop:
        time.sleep(0.01)
    time.sleep(1)
    print("saved")
"""
BEFORE = "    previous = signal.signal(signal.SIGTERM, handler)\n    profilekit.start()"
AFTER = "    profilekit.start()\n    previous = signal.signal(signal.SIGTERM, handler)"


@pytest.mark.parametrize(
    ("order", "also"),
    [
        (BEFORE, "pass"),
        (AFTER, "pass"),
        (AFTER, "callable(previous) and previous(number, frame)"),
        (AFTER, "signal.signal(number, previous)"),
        (AFTER, "signal.signal(number, previous); time.sleep(1)"),
    ],
)
@pytest.mark.slow
def test_a_programs_own_handler_does_what_it_would_without_us(signalled, order, also):
    status, stdout, stderr = signalled(OWN_HANDLER.format(also=also) + order + STOP_AND_SAVE)
    assert (status, stdout, stderr.count("Untracked")) == (0, "saved\n", 1)
    assert stderr.startswith("profilekit: exit at step 50")


def test_a_handler_that_restores_ours_and_signals_again_dies_with_totals(signalled):
    also = "signal.signal(number, previous); os.kill(os.getpid(), number)"
    status, stdout, stderr = signalled(OWN_HANDLER.format(also=also) + AFTER + STOP_AND_SAVE)
    assert (status, stdout, stderr.count("Untracked")) == (-signal.SIGTERM, "", 1)


@pytest.mark.slow
def test_a_stuck_process_still_dies_after_a_framework_has_put_our_handler_back(signalled):
    status, _, stderr = signalled("""
    train()
    signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))
    time.sleep(1.5)
    stick_in_c()
    """)
    assert (status, stderr.count("Untracked")) == (-signal.SIGTERM, 1)


def test_asyncio_keeps_its_signals(signalled):
    status, stdout, stderr = signalled("""
    import asyncio
    async def main():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        train()
        ready()
        await stop.wait()
        print("stopped")
    asyncio.run(main())
    """)
    assert (status, stdout, stderr.count("Untracked")) == (0, "stopped\n", 1)


@pytest.mark.slow
def test_an_ignored_signal_and_a_handler_in_c_are_left_alone(signalled):
    status, stdout, stderr = signalled(
        """
    import faulthandler
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    faulthandler.register(signal.SIGTERM)
    train()
    ready()
    time.sleep(1)
    print("alive")
    """,
        signal.SIGHUP,
        signal.SIGTERM,
    )
    assert (status, stdout, stderr.count("Untracked")) == (0, "alive\n", 1)


@pytest.mark.parametrize(
    ("setting", "sent", "dumps"),
    [
        ("[]", signal.SIGTERM, 0),
        ("False", signal.SIGTERM, 0),
        ("[signal.SIGUSR2]", signal.SIGTERM, 0),
        ("[signal.SIGUSR2]", signal.SIGUSR2, 1),
    ],
)
def test_the_set_of_signals_can_be_changed(signalled, setting, sent, dumps):
    status, _, stderr = signalled(f"    train()\n    profilekit.start(signals={setting})\n    wait()", sent)
    assert (status, stderr.count("Untracked")) == (-sent, dumps)


@pytest.mark.parametrize(
    "finish", ["profilekit.finish()", "threading.Thread(target=profilekit.finish).start()"]
)
@pytest.mark.slow
def test_after_finish_a_signal_just_kills(signalled, finish):
    status, _, stderr = signalled(f"    train()\n    {finish}\n    time.sleep(0.5)\n    stick_in_c()")
    assert (status, stderr.count("Untracked")) == (-signal.SIGTERM, 1)


def test_a_signal_in_the_middle_of_a_report(signalled):
    status, _, stderr = signalled("""
    def slow(snapshot):
        if not snapshot.ending:
            wait()
    profilekit.start(outputs=[profilekit.Console(), slow], every_steps=10)
    train()
    """)
    assert (status, stderr.count("Untracked")) == (-signal.SIGTERM, 1)


def test_a_signal_in_the_middle_of_the_totals_still_sets_the_status(signalled):
    status, _, stderr = signalled("""
    profilekit.start(outputs=[lambda snapshot: (ready(), time.sleep(0.5)), profilekit.Console()])
    train()
    """)
    assert (status, stderr.count("Untracked")) == (-signal.SIGTERM, 1)


@pytest.mark.slow
def test_a_blocked_stream_or_output_does_not_keep_the_process_alive(programs):
    process = programs.start(
        PRELUDE
        + """
    profilekit.start(outputs=[profilekit.Console(), lambda snapshot: time.sleep(1000)])
    train()
    threading.Timer(0.5, ready).start()
    sys.stderr.write("x" * 1_000_000)
    """
    )
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.wait(20) == -signal.SIGTERM


@pytest.mark.parametrize("waiting", ["wait()", "stick_in_c()"])
def test_dump_signal_prints_the_totals_and_the_run_goes_on(programs, waiting):
    process = programs.start(
        PRELUDE + f"    profilekit.start(dump_signal=signal.SIGUSR1)\n    train()\n    {waiting}"
    )
    assert process.stdout.readline() == "ready\n"
    for _ in range(2):
        process.send_signal(signal.SIGUSR1)
        while not process.stderr.readline().startswith("profilekit: SIGUSR1 at step 50"):
            assert process.poll() is None
    process.terminate()
    assert process.stderr.read().count("profilekit: ") == 1
    assert process.wait(20) == -signal.SIGTERM


def test_terminating_a_child_right_after_the_fork_kills_it_and_not_the_parent(programs):
    result = programs.run(
        PRELUDE
        + """
    import multiprocessing
    train()
    for _ in range(30):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
        child.start()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    """
    )
    assert (result.returncode, result.stderr.count("Untracked")) == (0, 1)


def test_a_signal_to_the_whole_group_of_a_data_loader(programs):
    pytest.importorskip("torch")
    process = programs.start(
        PRELUDE
        + """
    import torch
    for i, batch in enumerate(profilekit.iterate(torch.utils.data.DataLoader(range(10**6), num_workers=2))):
        train(1)
        if i == 20:
            ready()
    """,
        start_new_session=True,
    )
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGTERM)
    _, stderr = process.communicate(timeout=20)
    assert (process.returncode, stderr.count("Untracked")) == (-signal.SIGTERM, 1)


@pytest.mark.slow
def test_signals_at_random_moments():
    script = pathlib.Path(__file__).parents[1] / "benchmarks" / "signal_stress.py"
    result = subprocess.run([sys.executable, script, "--runs", "30"], capture_output=True, text=True)
    assert "30 of 30 runs" in result.stdout, result.stdout + result.stderr
