"""The module-level functions, and the ways that a run ends without a signal."""

import _signal
import contextlib
import faulthandler
import io
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import profilekit
from profilekit import Console, Profiler, track

LOOP = """
    import sys, threading, profilekit
    from profilekit import Stat, track

    @track(Stat.TRAIN_STEP)
    def step():
        pass

    def train(steps=50):
        for _ in range(steps):
            step()
"""


def headlines(text):
    return [line for line in text.splitlines() if line.startswith("profilekit: ")]


def test_importing_loads_no_library_and_installs_nothing(programs):
    result = programs.run("""
        import signal, sys, threading
        finders = list(sys.meta_path)
        import profilekit
        from profilekit import Stat, track
        print(list({"numpy", "tabulate", "tqdm", "wrapt", "torch", "humanize"} & sys.modules.keys()))
        untouched = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        print(threading.active_count(), untouched, sys.meta_path == finders)
    """)
    assert (result.stdout, result.stderr) == ("[]\n1 True True\n", "")


def test_one_decorator_is_enough_for_totals_at_exit(programs):
    result = programs.run(LOOP + "    train()")
    (headline,) = headlines(result.stderr)
    assert headline.startswith("profilekit: exit at step 50 after")
    assert (result.returncode, result.stdout, result.stderr.count("Untracked")) == (0, "", 1)


def test_a_decorator_that_is_never_called_prints_nothing(programs):
    assert programs.run(LOOP).stderr == ""


@pytest.mark.parametrize(
    ("statement", "status", "reason"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(3)", 3, "exit"),
        ("raise KeyboardInterrupt", -2, "Ctrl-C"),
    ],
)
def test_the_headline_says_why_when_and_where(programs, statement, status, reason):
    result = programs.run(
        LOOP + f"    train()\n    with track('outer'), track(Stat.EVAL):\n        {statement}"
    )
    (headline,) = headlines(result.stderr)
    assert headline.startswith(f"profilekit: {reason} at step 50")
    assert headline.endswith("into outer > Eval")
    assert result.returncode == status


def test_an_exception_that_was_handled_is_not_blamed(programs):
    result = programs.run(
        LOOP
        + """
    def fail():
        raise ValueError
    try:
        with track("innocent"):
            fail()
    except ValueError:
        pass
    fail()
    """
    )
    (headline,) = headlines(result.stderr)
    assert "ValueError" in headline
    assert "innocent" not in headline


def test_a_section_is_named_through_a_wrapping_exception(programs):
    result = programs.run("""
        import profilekit
        try:
            with profilekit.track("inner"):
                1 / 0
        except ZeroDivisionError as error:
            raise RuntimeError from error
    """)
    assert headlines(result.stderr)[0].startswith("profilekit: RuntimeError")
    assert headlines(result.stderr)[0].endswith("into inner")


def test_a_run_in_a_worker_thread_is_timed_and_dumped(programs):
    result = programs.run(LOOP + "    threading.Thread(target=lambda: (profilekit.start(), train())).start()")
    (headline,) = headlines(result.stderr)
    assert "at step 50" in headline
    assert "*" not in result.stderr


def test_after_finish_all_is_silent(programs):
    result = programs.run(
        LOOP
        + "    train()\n    first = profilekit.finish()\n    train()\n    print(profilekit.finish() is first)"
    )
    (headline,) = headlines(result.stderr)
    assert headline.startswith("profilekit: finished at step 50")
    assert result.stdout == "True\n"


def test_the_off_switch_is_read_at_first_use(programs, tmp_path):
    result = programs.run(
        LOOP
        + """
    import os, signal
    os.environ["PROFILEKIT_DISABLE"] = "1"
    train()
    profilekit.start(dir="runs", every_steps=1)
    train()
    untouched = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    print(threading.active_count(), untouched, signal.set_wakeup_fd(-1))
    profilekit.finish()
    """
    )
    assert (result.stdout, result.stderr, os.listdir(tmp_path)) == ("1 True -1\n", "", ["program.py"])


def test_a_later_start_keeps_what_was_recorded_and_what_is_open(clock):
    profilekit.add_time("early", 3)
    with track("main"):
        profiler = profilekit.start(clock=clock, outputs=[], total_steps=10, start_step=4)
        clock.advance(5)
        profilekit.step()
    snapshot = profiler.finish()
    assert (snapshot["early"].total, snapshot["main"].count, snapshot.step) == (3, 1, 5)
    assert snapshot["main"].total == pytest.approx(5, abs=1)
    assert snapshot.eta == pytest.approx(25, rel=0.02)


def test_a_second_start_finishes_the_first_run_and_adds_no_hook():
    first, second = [], []
    profilekit.start(outputs=[first.append])
    profilekit.tic("across")
    profilekit.step()
    threads = threading.active_count()
    with profilekit.start(outputs=[second.append]):
        assert profilekit.toc("across") > 0
        assert threading.active_count() == threads
    assert [(each.step, each.ending.reason) for each in first + second] == [(1, "finished"), (0, "finished")]


def what_the_program_sees():
    wakeup = signal.set_wakeup_fd(-1)
    signal.set_wakeup_fd(wakeup)
    handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)]
    return handlers, wakeup, threading.enumerate(), sorted(os.listdir("/dev/fd"))


def what_is_installed():
    with open("/proc/self/status") as status:
        caught = [line for line in status if line.startswith("SigCgt")]
    return caught, len(sys._current_frames()), _signal.signal, faulthandler.register, what_the_program_sees()


def test_a_profiler_installs_nothing_and_finish_gives_everything_back():
    before, seen = what_is_installed(), what_the_program_sees()
    Profiler().step()
    assert what_is_installed() == before
    profilekit.start(outputs=[], dump_signal=signal.SIGUSR1)
    assert what_is_installed() != before
    assert what_the_program_sees() == seen
    profilekit.finish()
    time.sleep(0.1)
    assert what_is_installed() == before


def test_an_idle_program_prints_no_rows():
    reports = []
    profilekit.start(outputs=[reports.append], every_seconds=0.01)
    time.sleep(0.2)
    assert reports == []


def test_an_output_that_raises_is_reported_once_and_dropped(make, capsys):
    def broken(snapshot):
        raise OSError("no network")

    reports = []
    profiler = make(
        outputs=[broken, reports.append], every_steps=1, total_steps=5, on_progress=lambda _: 1 / 0
    )
    for _ in range(5):
        profiler.step()
    profiler.finish()
    assert len(reports) == 6
    assert capsys.readouterr().err.splitlines() == [
        "profilekit: on_progress failed and is dropped (ZeroDivisionError: division by zero)",
        "profilekit: the output broken failed and is dropped (OSError: no network)",
    ]


def test_an_output_may_use_the_profiler_itself(make):
    steps = []

    def output(snapshot):
        with profiler.track("logging"):
            steps.append(profiler.snapshot().step)

    profiler = make(outputs=[output], every_steps=1)
    profiler.step()
    profiler.step()
    assert (steps, profiler.snapshot()["logging"].count) == ([1, 2], 2)


def test_a_closed_stream_or_a_full_disk_is_reported_once(make, capsys):
    closed = io.StringIO()
    with contextlib.ExitStack() as files:  # closing the file must not raise either
        full = files.enter_context(open("/dev/full", "w"))
        profiler = make(outputs=[Console(closed), Console(full)], every_steps=1)
        closed.close()
        for _ in range(3):
            profiler.step()
        profiler.finish()
    assert capsys.readouterr().err.count("is dropped") == 2


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_leaves_the_exit_status_alone(programs, stream):
    reader, writer = os.pipe()
    os.close(reader)
    source = (
        LOOP + f"    profilekit.start(every_steps=1, outputs=[profilekit.Console({stream!r})])\n    train()"
    )
    assert programs.run(source, **{stream: writer}).returncode == 0
    os.close(writer)


@pytest.mark.slow
def test_a_pipe_that_nobody_reads_does_not_hang_the_run(programs):
    process = programs.start(
        LOOP + "    profilekit.start(every_steps=1)\n    train(20_000)", stdout=subprocess.DEVNULL
    )
    assert process.wait(120) == 0


def test_a_small_program_imports_no_large_library(programs):
    result = programs.run("""
        import sys, profilekit
        profilekit.track(profilekit.Stat.TRAIN_STEP)(lambda: profilekit.record("x", 1.0))()
        profilekit.finish().table()
        print({"asyncio", "multiprocessing", "numpy", "wrapt"} & set(sys.modules))
    """)
    assert result.stdout == "set()\n"


def test_tasks_and_workers_are_followed_if_their_libraries_are_imported_later(programs):
    result = programs.run("""
        import profilekit
        from profilekit import track

        def work():
            with track("worker"):
                pass

        async def wait():
            with track("task"):
                await asyncio.sleep(0.01)

        async def main():
            await asyncio.gather(wait(), wait())

        if __name__ == "__main__":
            for _ in range(9):
                with track("task"):
                    pass
            import asyncio, multiprocessing
            asyncio.run(main())
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start(), child.join()
            run = profilekit.snapshot()
            print(run.foreground["task"].count, run.background["task"].count, run["worker"].count)
    """)
    assert result.stdout == "10 1 1\n"
