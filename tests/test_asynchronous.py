"""Verdicts on work that runs behind the host, in real time: real JAX, and a fake GPU. And torch.profiler."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

import profilekit
from profilekit import Stat

pytestmark = pytest.mark.slow
HERE = os.path.dirname(__file__)


def needs(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


HEAD = """
import time, profilekit
from profilekit import Stat, track

def case(function):
    profilekit.start(outputs=[], dir=function.__name__)
    function()
    profilekit.finish()
"""

JAX = """
import jax, jax.numpy as jnp, numpy as np
jitted, score = jax.jit(lambda w: jnp.tanh(w @ w), donate_argnums=0), jax.jit(lambda w: w[0, 0])
update = track(Stat.TRAIN_STEP)(jitted)
fresh = lambda: jnp.eye(800)
float(score(jitted(fresh())))
w, paces = fresh(), []
for _ in range(20):
    began = time.perf_counter()
    w = jitted(w).block_until_ready()
    paces.append(time.perf_counter() - began)
# From the fastest, so that no case is too short to be judged.
pace = min(paces)
steps = max(20, round(0.3 / pace))

def train(track=track, update=update):
    w = fresh()
    for epoch in range(5):
        for _ in range(steps):
            w = update(w)
        with track(Stat.EVAL):
            float(score(w))

@case
def waiting_in_eval():
    train()

@case
def waiting_on_a_line():
    w = fresh()
    for _ in range(5 * steps):
        with track(Stat.TRAIN_STEP):
            w = jitted(w)
        np.asarray(w)[0, 0]

@case
def starved():
    w = fresh()
    for _ in range(steps):
        with track(Stat.DATA_LOAD):
            time.sleep(6 * pace)
        w = update(w)

@case
def long_validation():
    w = fresh()
    for epoch in range(4):
        for _ in range(steps // 4):
            w = update(w)
        with track(Stat.EVAL):
            for _ in range(steps):
                float(score(jitted(fresh())))

with profilekit.Profiler(outputs=[], dir="unsampled") as own:
    train(own.track, own.track(Stat.TRAIN_STEP)(jitted))
"""

GPU = f"""
import sys
sys.path.insert(0, {HERE!r})
import fake_cuda
from profilekit._sensors import frames
frames.is_own_file = lambda file: file.endswith("program.py")  # the fake stands for torch's C code

class Clock:
    __call__, advance = staticmethod(time.perf_counter), staticmethod(time.sleep)

cuda = fake_cuda.FakeCuda(Clock(), queue=4)
sys.modules.update(torch=cuda.as_torch(), pynvml=None)

class Loss:
    # A call into C, as torch's are: it has no Python frame.
    item = to = property(lambda self: time.sleep)
loss, queued = Loss(), lambda: max(0, cuda.current_stream().busy_until - time.perf_counter())

@case
def waiting_inside_the_step():
    for _ in range(60):
        with track(Stat.TRAIN_STEP):
            cuda.launch(0.02)
            loss.item(queued())

@case
def logging_after_a_wait():
    for _ in range(50):
        with track(Stat.TRAIN_STEP):
            cuda.launch(0.02)
        loss.item(queued())
        time.sleep(0.01)  # logging

@case
def pageable_copy():
    for _ in range(50):
        loss.to(queued() + 0.02)  # copy
        with track(Stat.TRAIN_STEP):
            cuda.launch(0.01)
"""


def cases(folder, source):
    (folder / "program.py").write_text(HEAD + source)
    result = subprocess.run([sys.executable, "program.py"], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0 and "profilekit" not in result.stderr, result.stderr
    return {path.name: profilekit.load(path) for path in folder.iterdir() if path.is_dir()}


@pytest.fixture(scope="module")
def on_jax(tmp_path_factory):
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs jax")
    return cases(tmp_path_factory.mktemp("jax"), JAX)


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    return cases(tmp_path_factory.mktemp("gpu"), GPU)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("waiting_in_eval", "compute"),
        ("waiting_on_a_line", "compute"),
        ("starved", "data"),
        ("long_validation", "validation"),
    ],
)
def test_jax_work_is_charged_to_what_launched_it(on_jax, name, cause):
    causes = [finding.cause for finding in on_jax[name].findings if finding.cause != "slowdown"]
    assert causes[0] == cause


@pytest.mark.alone
def test_the_table_shows_jax_work_under_the_step(on_jax):
    run = on_jax["waiting_in_eval"]
    assert run[Stat.TRAIN_STEP].device_total > 0.8 * run.elapsed > 4 * run[Stat.EVAL].device_total


@pytest.mark.alone
def test_with_no_samples_jax_gets_no_verdict_and_a_reason(on_jax):
    assert on_jax["unsampled"].findings == () and "wait=True" in on_jax["unsampled"].table()


def line_of(comment):
    return next(number for number, line in enumerate((HEAD + GPU).splitlines(), 1) if line.endswith(comment))


@pytest.mark.alone
def test_a_line_that_only_waits_is_no_cause(on_gpu):
    finding = on_gpu["waiting_inside_the_step"].findings[0]
    assert (finding.cause, finding.line) == ("compute", None)


@pytest.mark.alone
def test_the_line_that_the_gpu_waits_for_is_named(on_gpu):
    finding = on_gpu["logging_after_a_wait"].findings[0]
    assert (finding.cause, finding.line.number) == ("code", line_of("# logging"))


@pytest.mark.alone
def test_a_blocking_copy_is_named_with_its_remedy(on_gpu):
    finding = on_gpu["pageable_copy"].findings[0]
    assert finding.line.number == line_of("# copy") and "pin_memory" in finding.text


MODEL = """
import torch
torch.set_num_threads(1)
model = torch.nn.Linear(300, 300)
optimizer = torch.optim.SGD(model.parameters())
def train():
    model(torch.ones(300, 300)).sum().backward()
    optimizer.step()
"""


@needs("torch")
def test_sections_are_ranges_while_torch_profiler_records(programs):
    source = """
import profilekit
from profilekit import track
def step():
    with track("my step"):
        train()
step()
with torch.profiler.profile() as profile:
    step(), step()
step()
counts = {each.key: each.count for each in profile.key_averages()}
print(counts["my step"], profilekit.snapshot()["my step"].count)
"""
    assert programs.run(MODEL + source).stdout == "2 4\n"


@needs("torch")
def test_operators_are_named_and_their_steps_left_out(programs, tmp_path):
    source = """
import time, profilekit
now = 0.0
profilekit.start(operators=True, dir="out", clock=lambda: now)
for _ in range(100):
    now += 0.5 if torch.autograd.profiler._is_profiler_enabled else 0.01
    train()
    profilekit.step()
"""
    result = programs.run(MODEL + source)
    run = profilekit.load(tmp_path / "out")
    assert len(run.operators) == 5 and "aten::addmm" in [each.name for each in run.operators]
    assert "Operator, per step" in result.stderr and run.step_time == pytest.approx(0.01, rel=0.02)
    (trace,) = (tmp_path / "out").glob("*.operators.json")
    assert json.loads(trace.read_text())["traceEvents"]


@needs("torch")
def test_operators_give_way_to_the_programs_own_profiler(programs):
    source = """
import profilekit
profilekit.start(operators=True)
with torch.profiler.profile(schedule=torch.profiler.schedule(wait=11, warmup=2, active=3, repeat=1)) as own:
    for _ in range(20):
        train(), profilekit.step(), own.step()
print(sum(each.count for each in own.key_averages() if each.key == "aten::addmm"))
"""
    assert programs.run(MODEL + source).stdout == "3\n"


def test_the_busy_share_is_read_between_the_loops_own_calls(programs):
    source = """
sys.modules["pynvml"] = cuda.as_nvml()
profilekit.start(outputs=[])
for _ in range(5):
    with track(Stat.TRAIN_STEP):
        cuda.launch(1.0)
        cuda.synchronize()
        time.sleep(0.25)
print(profilekit.finish().resources.device_busy)
"""
    assert float(programs.run(HEAD + GPU.partition("class Loss")[0] + source).stdout) > 0.5
