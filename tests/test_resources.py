"""The CPU and memory of real processes; and which shapes of memory count as growth, from saved histories."""

import importlib.util
import json
import math
import os
import random
import re
import signal
import subprocess
import sys
import time

import pytest
from pytest import approx
from test_saved_support import cli

import profilekit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
MB = 2**20

HEAD = """
import json, multiprocessing, os, resource, sys, time
import psutil, profilekit
from profilekit import Stat, track
MB = 2**20

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def limit_to(more):
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + more,) * 2)
"""


@pytest.mark.slow
def test_workers_count_and_shared_pages_count_once(programs, tmp_path):
    source = """
def work(ready, done):
    own = bytearray(b"x") * (100 * MB)
    spin(0.4)
    ready.wait(), done.wait()

shared = bytearray(b"x") * (300 * MB)
profilekit.start(dir="out", outputs=[])
context = multiprocessing.get_context("fork")
ready, done = context.Barrier(4), context.Event()
time.sleep(0.3)
for _ in range(3):
    context.Process(target=work, args=(ready, done)).start()
ready.wait()
profilekit.finish()
done.set()
"""
    programs.run(HEAD + source)
    run = profilekit.load(tmp_path / "out")
    assert run.resources.memory == approx(640 * MB, abs=50 * MB)
    assert run.resources.history[-1].workers_cpu > 1.1
    assert re.search(r"^CPU \d\.\d of \d+ cores? \| memory 6\d\d\.\d MiB of ", run.table(), re.M)


def test_cores_follow_the_affinity_mask_and_memory_its_limit(programs):
    source = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
profilekit.start(outputs=[])
limit_to(500 * MB)
resources = profilekit.finish().resources
print(resources.cores, resources.memory_limit == resource.getrlimit(resource.RLIMIT_DATA)[0])
"""
    assert programs.run(HEAD + source).stdout == "1 True\n"


LEAK = """
profilekit.start(total_steps=10_000, dir="out", every_steps=50)
time.sleep(0.2)
limit_to(500 * MB)
kept = []
while True:
    with track(Stat.TRAIN_STEP):
        bytes(40 * MB)  # this fails first, and leaves room for the totals
        kept.append(bytearray(b"x") * (MB // 2))
        time.sleep(0.008)
"""


@pytest.mark.slow
def test_a_leak_is_foreseen_once_and_the_death_explained(programs):
    stderr = programs.run(HEAD + LEAK).stderr
    pattern = (
        r"memory grows .* an hour, in the main process; it reaches the .* limit near step ([\d,]+) of 10,000"
    )
    (foreseen,) = re.findall(pattern, stderr)
    died = re.search(r"MemoryError at step ([\d,]+)", stderr)[1]
    assert int(foreseen.replace(",", "")) == approx(int(died.replace(",", "")), rel=0.3)
    assert stderr.index("memory grows") < stderr.index("400/10,000")
    assert "Memory was still rising by" in stderr


@pytest.mark.slow
def test_show_tells_a_killed_run_from_one_that_goes_on(programs, tmp_path):
    source = LEAK.replace("every_steps=50", "every_seconds=3600").replace("while True", "for _ in range(760)")
    process = programs.start(HEAD + source.replace("0.008", "0.003") + "print(flush=True); time.sleep(99)")
    process.stdout.readline()
    assert "the run had not ended" in cli("show", tmp_path / "out").out
    process.send_signal(signal.SIGKILL)
    process.wait()
    text = cli("show", tmp_path / "out").out
    assert text.startswith("profilekit: stopped at step") and "stopped without an ending" in text
    assert int(re.search(r"(\d+)% of the .* memory limit was in use", text)[1]) > 60


def test_a_run_on_another_machine_is_judged_by_its_silence(make, tmp_path):
    dump = make().snapshot().to_dict()
    for age, words in ((60, "the run had not ended.\n"), (9000, "probably stopped")):
        (tmp_path / "run.json").write_text(json.dumps({**dump, "taken_at": time.time() - age}))
        text = cli("show", tmp_path / "run.json").out
        assert words in text and ("probably" in text) == (age > 60)


def table_with(make, tmp_path, size, device=False):
    """The totals of a run of 1,000 one-second steps whose memory was `size(step)` megabytes."""
    noise, history = random.Random(0), []
    for step in range(0, 1001, 10):
        used = int((500 + size(step) + noise.uniform(0, 8)) * MB)
        usage = {"elapsed": step, "step": step, "cpu": step, "workers_cpu": 0, "cpu_denied": 0}
        host = 500 * MB if device else used
        sizes = {"memory": host, "workers_memory": 0, "room": 9000 * MB - host}
        history.append({**usage, **sizes, "device_memory": used if device else None})
    resources = {"memory": used, "memory_limit": 9000 * MB, "history": history}
    (tmp_path / "run.json").write_text(json.dumps({**make().finish().to_dict(), "resources": resources}))
    return profilekit.load(tmp_path / "run.json").table()


@pytest.mark.parametrize(
    "size",
    [
        lambda step: step,
        lambda step: step // 50 * 50,
        lambda step: step + step % 100,
        lambda step: max(0, step - 400),
        lambda step: step + min(step, 30) * 40,
    ],
    ids=["steady", "in lumps", "under a sawtooth", "late", "after a warm-up"],
)
def test_growth(make, tmp_path, size):
    pace = re.search(r"rising by ([\d.]+) GiB an hour, in the main process", table_with(make, tmp_path, size))
    assert float(pace[1]) == approx(3600 / 1024, rel=0.1)


def test_growth_on_the_device(make, tmp_path):
    assert "an hour, on the device" in table_with(make, tmp_path, lambda step: step, device=True)


@pytest.mark.parametrize(
    "size",
    [
        lambda step: 0,
        lambda step: min(step, 300),
        lambda step: min(step, 850),
        lambda step: 900 * (1 - math.exp(-step / 300)),
        lambda step: 200 * math.log1p(step),
        lambda step: step % 201,
        lambda step: step % 501,
        lambda step: 800 * (step > 600),
        lambda step: step / 100,
    ],
    ids=[
        "flat",
        "cache",
        "late level",
        "slowing",
        "allocator",
        "sawtooth",
        "two teeth",
        "one jump",
        "slight",
    ],
)
def test_no_growth(make, tmp_path, size):
    assert "rising" not in table_with(make, tmp_path, size)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_advice_says_that_a_loaders_workers_only_wait(programs):
    source = """
import torch
def slow(rows):
    time.sleep(0.03)
for _ in profilekit.iterate(torch.utils.data.DataLoader(range(80), num_workers=1, collate_fn=slow)):
    profilekit.step()
"""
    assert "they mostly wait" in " ".join(programs.run(HEAD + source).stderr.split())


def findings_with(make, clock, tmp_path, pace, usage, cores=8):
    profiler = make()
    history = []
    for step in range(400):
        with profiler.track("augment"):
            clock.advance(pace(step))
        profiler.step()
        reading = {"elapsed": clock.now - 1000, "step": step, "memory": MB, "workers_memory": 0, "room": MB}
        history.append({**reading, "workers_cpu": 0, **usage(clock.now - 1000, step)})
    resources = {"cores": cores, "history": history[::4]}
    (tmp_path / "run.json").write_text(json.dumps({**profiler.finish().to_dict(), "resources": resources}))
    return " ".join(finding.text for finding in profilekit.load(tmp_path / "run.json").findings)


@pytest.mark.parametrize(("busy", "is_said"), [(1.0, True), (0.2, False), (4.0, False)])
def test_one_core_of_many(make, clock, tmp_path, busy, is_said):
    text = findings_with(
        make, clock, tmp_path, lambda _: 1, lambda time, _: {"cpu": time * busy, "cpu_denied": 0}
    )
    assert ("keeps one core of 8 busy" in text) == is_said


@pytest.mark.slow
@pytest.mark.alone
def test_a_slowdown_that_a_neighbour_caused(programs):
    source = """
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
profilekit.start()
for step in range(300):
    if step == 150:
        print(flush=True)
        sys.stdin.readline()
    with track(Stat.TRAIN_STEP):
        spin(0.008)
"""
    process = programs.start(HEAD + source, stdin=subprocess.PIPE)
    process.stdout.readline()
    pinned = f"import os; os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])\nwhile True: pass"
    neighbours = [subprocess.Popen([sys.executable, "-c", pinned]) for _ in range(5)]
    programs.started += neighbours
    assert "Other processes took the CPU" in process.communicate("\n")[1]
