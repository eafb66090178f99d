"""The lines that hold a loop's time, in real processes. Each program measures the true shares itself."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from test_saved_support import cli

import profilekit

HEAD = """\
import json, os, sys, time
import profilekit
from profilekit import Stat, track
def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end: pass
"""


def number_of(source, mark):
    return next(number for number, line in enumerate(source.splitlines(), 1) if mark in line)


@pytest.fixture
def ran(programs, tmp_path):
    """Runs a program, and gives its source, its process and its dump."""

    def run(body, *args, **env):
        source = HEAD + textwrap.dedent(body)
        done = programs.run(source, *args, env={"PROFILEKIT_DIR": "runs", **env})
        assert done.returncode == 0, done.stderr
        return source, done, profilekit.load(tmp_path / "runs")

    return run


@pytest.mark.slow
@pytest.mark.alone
def test_shares_are_true_for_python_c_and_sleeping_code(ran):
    _, done, run = ran("""
        import zlib
        data = os.urandom(60_000)
        def python():
            for i in range(60_000): i * i
        def holds_the_gil(): sum(range(150_000))
        def frees_the_gil(): zlib.compress(data)
        def sleeps(): time.sleep(0.002)
        spent = dict.fromkeys([python, holds_the_gil, frees_the_gil, sleeps], 0.0)
        while sum(spent.values()) < 6:
            for function in spent:
                start = time.perf_counter(); function(); spent[function] += time.perf_counter() - start
            profilekit.step()
        print(json.dumps({function.__name__: seconds for function, seconds in spent.items()}))""")
    truth = json.loads(done.stdout)
    for name, seconds in truth.items():
        sampled = sum(line.seconds for line in run.lines if line.function == name)
        assert sampled / run.loop.seconds == pytest.approx(seconds / sum(truth.values()), abs=0.08), name
    assert sum(line.seconds for line in run.lines) <= run.untracked + 1e-6


# It copies for a fixed time, so that other processes cannot make it a run that slows down.
SLOW_COPY = """
    import copy
    settings = {str(i): i for i in range(400)}
    def log():
        end = time.perf_counter() + 0.008
        while time.perf_counter() < end: copy.deepcopy(settings); token = "hunter2"
    for _ in range(STEPS):
        with track(Stat.TRAIN_STEP):
            time.sleep(0.002)
        log()
"""


def test_the_totals_name_the_line_and_its_library_function_but_never_its_text(ran, tmp_path):
    source, done, run = ran(SLOW_COPY.replace("STEPS", "200"))
    label = f"program.py:{number_of(source, 'deepcopy')} (log, in copy.deepcopy)"
    finding = run.findings[0]
    assert (finding.cause, finding.line.function, finding.path) == ("code", "log", ())
    assert finding.text.startswith(f"{label} is ")
    assert label in done.stderr and f"\n  {label.split()[0]} " in done.stderr
    assert len(done.stderr.splitlines()) <= 24 and max(map(len, done.stderr.splitlines())) <= 80
    page = cli("show", tmp_path / "runs", "--format", "html").out
    assert label in page and f"program.py:{number_of(source, 'sleep(0.002)')}" in page
    assert "hunter2" not in done.stderr + page + json.dumps(run.to_dict())


def test_too_few_samples_say_nothing(ran):
    _, done, run = ran("for _ in range(12):\n    spin(0.005); profilekit.step()")
    assert run.lines == () and "program.py" not in done.stderr


def test_lines_can_be_turned_off(ran):
    _, done, run = ran("profilekit.start(lines=False)\nfor _ in range(100): spin(0.01); profilekit.step()")
    assert run.lines == () and "program.py" not in done.stderr
    assert run.findings[0].text.startswith("100% of the loop is untracked")


@pytest.mark.parametrize(("options", "functions"), [((), {"work"}), (("--no-lines",), set())])
def test_an_installed_package_run_with_m_is_the_program(tmp_path, options, functions):
    site = tmp_path / "site-packages"
    for name, source in {
        "trainer/__main__.py": "from .loop import work\nfor _ in range(100): work()",
        "trainer/loop.py": "import helper, profilekit\ndef work():\n    helper.wait(); profilekit.step()",
        "helper.py": "import time\ndef wait(): time.sleep(0.01)",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(source)
    command = [sys.executable, "-m", "profilekit", "run", *options, "--dir", "runs", "-m", "trainer"]
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": path}, check=True)
    largest = profilekit.load(tmp_path / "runs").lines[:1]
    assert {line.function for line in largest} == functions
    assert all(line.library == "helper.wait" for line in largest)


@pytest.mark.slow
@pytest.mark.alone
def test_lines_merge_across_a_resume(ran):
    body = """
        def both(): time.sleep(0.005)
        def first(): time.sleep(0.005)
        def second(): time.sleep(0.005)
        if sys.argv[1] == "second": profilekit.load_state_dict(json.load(open("state.json")))
        for _ in range(120):
            both(); globals()[sys.argv[1]](); profilekit.step()
        json.dump(profilekit.state_dict(), open("state.json", "w"))"""
    ran(body, "first")
    _, _, run = ran(body, "second")
    shares = {line.function: line.seconds / run.loop.seconds for line in run.lines[:3]}
    assert shares == pytest.approx({"both": 0.5, "first": 0.25, "second": 0.25}, abs=0.1)


def test_the_program_sees_and_sets_its_own_switch_interval(ran):
    _, done, _ = ran("""
        for interval in (sys.getswitchinterval(), 0.02):
            sys.setswitchinterval(interval)
            seen = set()
            for _ in range(300): spin(0.001); profilekit.step(); seen.add(sys.getswitchinterval())
            print(*seen)
        profilekit.finish(); print(sys.getswitchinterval(), type(sys.getswitchinterval).__name__)""")
    assert done.stdout.split() == ["0.005", "0.02", "0.02", "builtin_function_or_method"]


def test_someone_who_decorates_one_function_sees_only_a_small_table(ran):
    _, done, _ = ran("work = track(spin)\nfor _ in range(100): work(0.002); spin(0.01)")
    assert "program.py" not in done.stderr and "faster" not in done.stderr
    assert len(done.stderr.partition("profilekit: ")[2].splitlines()) <= 6


def test_the_garbage_collector_is_measured_and_counted_once(ran):
    _, done, run = ran("""
        import gc
        spent = 0.0
        for _ in range(60):
            with track(Stat.TRAIN_STEP): time.sleep(0.004)
            start = time.perf_counter()
            while time.perf_counter() < start + 0.025: gc.collect()
            spent += time.perf_counter() - start
        print(spent)""")
    first, *others = (finding for finding in run.findings if finding.cause != "setup")
    assert first.cause == "gc" and first.seconds == pytest.approx(float(done.stdout), rel=0.15)
    assert not others


def test_a_slowdown_names_the_line_that_grows(ran):
    source, _, run = ran("""
        for step in range(150):
            with track(Stat.TRAIN_STEP):
                time.sleep(0.006)
                time.sleep(step / 6000)""")
    finding = run.findings[0]
    assert (finding.cause, finding.path[0].label) == ("slowdown", "Train step")
    assert finding.line.number == number_of(source, "step / 6000")


def test_steps_that_do_ever_more_work_blame_no_line(ran):
    _, _, run = ran("""
        for episode in range(60):
            for _ in range(2 + episode // 5):
                with track(Stat.FORWARD): time.sleep(0.001)
                time.sleep(0.003)
            with track(Stat.OPTIMIZER): time.sleep(0.003)
            profilekit.step()""")
    (slowdown,) = (finding for finding in run.findings if finding.cause == "slowdown")
    assert slowdown.speedup is None and "may do more work" in slowdown.text


def test_a_fatal_signal_names_its_line(programs):
    source = HEAD + "def wait():\n    print(flush=True); time.sleep(60)\nwith track(Stat.DATA_LOAD): wait()\n"
    process = programs.start(source)
    process.stdout.readline()
    process.terminate()
    assert f"program.py:{number_of(source, 'sleep(60)')} (wait)" in process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGTERM


def test_a_long_name_never_costs_a_line_its_number(ran):
    source, done, _ = ran("""
        def choose_the_next_action_for_each_of_the_environments(): time.sleep(0.01)
        for _ in range(100):
            with track(Stat.TRAIN_STEP): pass
            choose_the_next_action_for_each_of_the_environments()""")
    assert f"\n  program.py:{number_of(source, 'def choose')} " in done.stderr


def test_time_in_many_small_lines_is_traced_to_their_function_with_no_gain_promised(ran):
    sleeps = "    time.sleep(0.001)\n" * 6
    _, _, run = ran(
        f"def act():\n{sleeps}    with track(Stat.FORWARD): time.sleep(0.002)\n"
        f"for _ in range(120):\n{sleeps}    act(); profilekit.step()"
    )
    finding = run.findings[0]
    assert (finding.cause, finding.line.function, finding.speedup) == ("code", "act", None)


def beside_a_step(ran, helper):
    """The findings of a loop whose step takes 4 ms, and which then calls `helper`."""
    loop = "for step in range(110):\n    with track(Stat.TRAIN_STEP): time.sleep(0.004)\n    helper(step)"
    source, _, run = ran(textwrap.dedent(helper) + loop)
    return source, [finding for finding in run.findings if finding.cause == "code"], run


def test_neighbours_that_hand_on_a_result_are_one_cost(ran):
    source, (finding,), run = beside_a_step(
        ran,
        """
        def helper(step):
            if step >= 0:
                result = time.sleep(0.008)
                time.sleep(0.004 * (result is None))
        """,
    )
    first = number_of(source, "sleep(0.008)")
    assert finding.text.startswith(f"program.py:{first}-{first + 1} (helper) is ")
    assert finding.line.number == first
    assert finding.seconds == pytest.approx(run.untracked, rel=0.15)


@pytest.mark.parametrize("second", ["if result is None: time.sleep(0.007)", "time.sleep(0.007)"])
def test_neighbours_with_a_branch_or_nothing_in_common_are_two_costs(ran, second):
    source, findings, _ = beside_a_step(
        ran, f"def helper(step):\n    result = time.sleep(0.012)\n    {second}\n"
    )
    first = number_of(source, "sleep(0.012)")
    assert [finding.line.number for finding in findings] == [first, first + 1]


@pytest.mark.parametrize(
    "inner", ["[time.sleep(0.008) for _ in 'a']", "max('a', key=lambda _: time.sleep(0.008))"]
)
def test_a_comprehension_or_lambda_is_a_part_of_its_line(ran, inner):
    _, (finding,), run = beside_a_step(ran, f"def helper(step): time.sleep(0.005); {inner}\n")
    assert finding.line.function == "helper"
    assert finding.seconds == pytest.approx(run.untracked, rel=0.15)


def test_a_line_that_slows_down_keeps_its_early_cost(ran):
    _, _, run = ran("""
        for step in range(120):
            with track(Stat.TRAIN_STEP): time.sleep(0.01 if step < 60 else 0.03)""")
    finding = run.findings[0]
    assert (finding.cause, finding.speedup) == ("slowdown", pytest.approx(2, rel=0.3))


@pytest.mark.parametrize("items", ["range(30)", "profilekit.iterate(range(30))"])
def test_our_own_imports_are_no_part_of_the_run(ran, items):
    _, _, run = ran(f"""
        class Slow:
            def find_spec(name, *_): time.sleep(name == "numpy")
        sys.meta_path.insert(0, Slow)
        for _ in {items}:
            with track(Stat.TRAIN_STEP): time.sleep(0.001)""")
    times = [point.elapsed for point in run.history]
    assert run.elapsed < 1 and times == sorted(times)
