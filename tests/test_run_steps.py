"""The steps, throughput, plan and saves that `profilekit run` finds with no options.

Each script runs many cases, as the frameworks are slow to import. Each is a run of its own, on a fake clock.
"""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

import profilekit
from profilekit import Stat

pytestmark = pytest.mark.slow

HEAD = """
import json, sys
import profilekit
from tqdm import tqdm, trange

now, plans = 0.0, []
def spend(seconds):
    global now
    now += seconds

def note_plan():
    run = profilekit.snapshot()
    plans.append((run.step, run.total_steps))

def case(function):
    plans.clear()
    profilekit.start(clock=lambda: now, outputs=[])
    function()
    with open(f"{function.__name__}.json", "w") as file:
        json.dump({**profilekit.finish().to_dict(), "plans": plans}, file)
"""

TORCH = """
import itertools, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

class Model(nn.Linear):
    def __init__(self, seconds=1):
        super().__init__(4, 4)
        self.seconds = seconds
    def forward(self, x):
        spend(self.seconds)
        return super().forward(x)

def loader(items, batch_size=8):
    return DataLoader(TensorDataset(torch.ones(items, 4), torch.ones(items)), batch_size)

model = Model()
def by_hand(x):
    model.zero_grad()
    model(x).sum().backward()
    for each in model.parameters():
        each.data -= 0.1 * each.grad

# No optimizer exists until further down.

@case
def hand_written():
    for x, _ in loader(100):
        by_hand(x)

@case
def hand_written_after_a_validation():
    with torch.no_grad():
        for x, _ in loader(80):
            model(x)
    for x, _ in loader(40):
        by_hand(x)

@case
def autograd_grad():
    for _ in range(7):
        torch.autograd.grad(model(torch.ones(3, 4)).sum(), list(model.parameters()))

@case
def inference():
    with torch.no_grad():
        for x, _ in tqdm(loader(100)):
            model(x)
            note_plan()

@case
def careless_inference():
    for x, _ in loader(100):
        model(x)

@case
def time_first():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.layer = nn.Embedding(9, 4), nn.GRU(4, 4)
        def forward(self, ids, state):
            return self.layer(self.table(ids), state)[0]
    net = Recurrent()
    for _ in range(5):
        net(torch.ones(35, 20, dtype=torch.long), torch.zeros(1, 20, 4)).sum().backward()

optimizer = torch.optim.SGD(model.parameters())
def train(x=torch.ones(8, 4), model=model, optimizer=optimizer):
    model(x).sum().backward()
    optimizer.step()

@case
def uneven_batches_and_a_validation():
    for epoch in range(2):
        for x, _ in loader(100, batch_size=32):
            train(x)
        with torch.no_grad():
            for x, _ in loader(50):
                model(x)

@case
def accumulation():
    for index, (x, _) in enumerate(loader(96), 1):
        model(x).sum().backward()
        if index % 4 == 0:
            optimizer.step()

@case
def skipped_batches():
    for x, _ in itertools.islice(loader(80), 6, None):
        train(x)

@case
def no_loader():
    for _ in range(6):
        train(torch.ones(5, 4))

@case
def tokenized():
    rows = [{"input_ids": torch.ones(4, dtype=torch.long), "label": 1}] * 20
    for batch in DataLoader(rows, 8):
        train(batch["input_ids"].float())

@case
def integer_features():
    for x, _ in DataLoader(TensorDataset(torch.ones(16, 4, dtype=torch.long), torch.ones(16)), 8):
        train(x.float())

@case
def collated_time_first():
    for x in DataLoader([torch.ones(6, 4)] * 10, 4, collate_fn=lambda rows: torch.stack(rows, 1)):
        train(x)

@case
def own_count():
    for x, _ in loader(40):
        train(x)
        profilekit.count(samples=3)

@case
def bar_over_steps():
    for _ in trange(30):
        train(), note_plan()

@case
def bar_over_batches_with_accumulation():
    for index, (x, _) in enumerate(tqdm(loader(320)), 1):
        model(x).sum().backward()
        if index % 4 == 0:
            optimizer.step(), note_plan()

@case
def bar_over_epochs():
    for epoch in trange(3):
        for x, _ in tqdm(loader(80)):
            train(x), note_plan()

@case
def bar_updated_by_hand_and_disabled():
    bar = tqdm(total=240, disable=True)
    for epoch in range(3):
        for x, _ in loader(80):
            train(x), bar.update(len(x)), note_plan()

@case
def bar_for_each_epoch():
    def one_epoch():
        for x, _ in tqdm(loader(80)):
            train(x), note_plan()
    for epoch in range(3):
        one_epoch()

@case
def bar_that_is_reset():
    import numpy
    bar = tqdm(total=10)
    bar.reset(total=80)
    for _ in range(20):
        train(), bar.update(numpy.int64(4)), note_plan()

@case
def steps_after_the_bar():
    for _ in trange(10):
        train()
    for _ in range(5):
        train(), note_plan()

@case
def bar_left_early():
    for index in trange(1000):
        if index == 10:
            break
        train()
    for _ in range(5):
        train(), note_plan()

def sweep(*paces):
    for seconds in paces:
        net = Model(seconds)
        own = torch.optim.SGD(net.parameters())
        for _ in range(60):
            train(model=net, optimizer=own)
            net.seconds *= 1.03 if seconds == 1.5 else 1

@case
def ever_larger_models():
    sweep(1, 2, 4)

@case
def ever_smaller_models():
    sweep(4, 1, 1, 1)

@case
def one_training_slows():
    sweep(1, 1.5)

@case
def late_second_optimizer():
    critic = Model()
    other = torch.optim.SGD(critic.parameters())
    for index in range(20):
        train()
        if index >= 10:
            train(model=critic, optimizer=other)

class Heavy(Model):
    def state_dict(self, *args, **kwargs):
        spend(5)
        return super().state_dict(*args, **kwargs)

@case
def saves():
    import accelerate, transformers
    import torch.distributed.checkpoint as dcp
    from safetensors.torch import save_file, save_model
    heavy = Heavy()
    accelerator = accelerate.Accelerator(cpu=True)
    accelerator.prepare(heavy, optimizer)
    sizes = dict(n_layer=1, n_head=1, n_embd=4, vocab_size=9, n_positions=4)
    train()
    save_file({"w": torch.ones(2)}, "a.safetensors")
    save_model(heavy, "b.safetensors")
    transformers.GPT2Model(transformers.GPT2Config(**sizes)).save_pretrained("c")
    accelerator.save_state("d")
    dcp.save({"w": torch.ones(2)}, checkpoint_id="e")
"""

JAX = """
import functools
import jax, jax.numpy as jnp, numpy as np

def loss(weights, x, y):
    return ((x @ weights - y) ** 2).mean()

x, y, zeros = np.ones((16, 4), "f"), np.ones(16, "f"), jnp.zeros(4)

@case
def inference():
    predict = jax.jit(lambda weights, x: (x @ weights).sum())
    for _ in range(6):
        predict(zeros, x)

@case
def jitted_update():
    initial, score = jax.jit(lambda: jnp.zeros(4)), jax.jit(loss)
    @functools.partial(jax.jit, donate_argnums=0)
    def update(weights, x, y):
        return weights - 0.1 * jax.grad(loss)(weights, x, y)
    weights = initial()
    for _ in trange(12):
        weights = update(weights, x=x, y=y)
        score(weights, x, y), note_plan()
    assert update.lower(weights, x, y).compile() and isinstance(update, jax.stages.Wrapped)

@case
def eager_gradients():
    for _ in range(5):
        jax.value_and_grad(loss)(zeros, x, y)

@case
def nothing_looks_different():
    import pickle, cloudpickle
    for made in (jax.grad(loss), jax.jit(loss), jax.jit(jax.grad(loss))):
        assert b"profilekit" not in cloudpickle.dumps(made)
        assert (pickle.loads(cloudpickle.dumps(made))(zeros, x, y) == made(zeros, x, y)).all()
    assert jax.grad(loss).__wrapped__ is jax.jit(loss).__wrapped__ is loss
    assert pickle.loads(pickle.dumps(jax.jit)) is jax.jit

@case
def two_updates_in_turn():
    first, second = jax.jit(jax.grad(loss)), jax.jit(jax.grad(lambda *args: -loss(*args)))
    for _ in range(8):
        first(zeros, x, y), second(zeros, x, y)

@case
def own_step():
    update = profilekit.track(profilekit.Stat.TRAIN_STEP)(jax.jit(jax.grad(loss)))
    for _ in range(4):
        update(zeros, x, y)

@case
def saves():
    import os, orbax.checkpoint as ocp
    from flax.training import checkpoints
    state, update = {"weights": zeros}, jax.jit(jax.grad(loss))
    options = ocp.CheckpointManagerOptions(save_interval_steps=3)
    with ocp.CheckpointManager(os.path.abspath("a"), options=options) as manager:
        for step in range(6):
            update(zeros, x, y)
            manager.save(step, args=ocp.args.StandardSave(state))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(os.path.abspath("b"), state)
    checkpoints.save_checkpoint(os.path.abspath("c"), state, 6)

@case
def flax_with_optax():
    import optax
    from flax import nnx
    model = nnx.Linear(4, 1, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    @nnx.jit
    def update(model, optimizer, batch):
        optimizer.update(model, nnx.grad(lambda model: model(batch["x"]).sum())(model))
    for _ in range(9):
        update(model, optimizer, {"x": x, "y": y})
"""


def cases(folder, source, *needs):
    for name in needs:
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    (folder / "cases.py").write_text(HEAD + source)
    command = [sys.executable, "-m", "profilekit", "run", "cases.py"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert "profilekit:" not in result.stderr
    paths = list(folder.glob("*.json"))
    plans = {path.stem: [total for _, total in json.loads(path.read_text())["plans"]] for path in paths}
    return {path.stem: profilekit.load(path) for path in paths}, plans


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory):
    return cases(tmp_path_factory.mktemp("torch"), TORCH, "torch", "accelerate", "transformers")


@pytest.fixture(scope="module")
def with_jax(tmp_path_factory):
    return cases(tmp_path_factory.mktemp("jax"), JAX, "jax", "flax", "optax", "cloudpickle")


@pytest.mark.parametrize(
    ("name", "steps", "units"),
    [
        ("hand_written", 13, {"samples": 100}),
        ("hand_written_after_a_validation", 5, {"samples": 40}),
        ("autograd_grad", 7, {"samples": 21}),
        ("inference", 13, {"samples": 100}),
        ("careless_inference", 13, {"samples": 100}),
        ("time_first", 5, {"samples": 100, "tokens": 3500}),
        ("uneven_batches_and_a_validation", 8, {"samples": 200}),
        ("accumulation", 3, {"samples": 96}),
        ("skipped_batches", 4, {"samples": 32}),
        ("no_loader", 6, {"samples": 30}),
        ("tokenized", 3, {"samples": 20, "tokens": 80}),
        ("integer_features", 2, {"samples": 16}),
        ("collated_time_first", 3, {"samples": 10}),
        ("own_count", 5, {"samples": 15}),
        ("ever_larger_models", 180, {"samples": 1440}),
        ("late_second_optimizer", 20, {"samples": 240}),
    ],
)
def test_steps_and_throughput(with_torch, name, steps, units):
    run = with_torch[0][name]
    assert (run.step, dict(run.units)) == (steps, units)


def test_inference_is_no_validation(with_torch):
    run = with_torch[0]["inference"]
    assert [path[-1].label for path in run.sections] == ["Data load", "Forward"]
    assert run.step_time == pytest.approx(1)


def test_what_came_before_training_is_set_up(with_torch):
    run = with_torch[0]["hand_written_after_a_validation"]
    assert run.step_time == pytest.approx(1, abs=0.25) and run.setup >= 10


@pytest.mark.parametrize(
    ("name", "plans"),
    [
        ("bar_over_steps", [None] + [30] * 29),
        ("bar_over_batches_with_accumulation", [None] * 2 + [10] * 8),
        ("bar_over_epochs", [None] + [30] * 29),
        ("bar_updated_by_hand_and_disabled", [30] * 30),
        ("inference", [None] + [13] * 12),
        ("bar_that_is_reset", [20] * 20),
        ("bar_for_each_epoch", [None] * 30),
        ("steps_after_the_bar", [None] * 5),
        ("bar_left_early", [None] * 5),
    ],
)
def test_the_plan_from_a_bar(with_torch, name, plans):
    assert with_torch[1][name] == plans


@pytest.mark.parametrize("name", ["ever_larger_models", "ever_smaller_models"])
def test_a_sweep_has_no_slowdown_and_no_warm_up(with_torch, name):
    run = with_torch[0][name]
    assert [finding.cause for finding in run.findings] == ["compute"]
    assert "trainings" in run.table()


def test_a_slowdown_within_one_training_is_still_found(with_torch):
    assert with_torch[0]["one_training_slows"].findings[0].cause == "slowdown"


def test_a_second_optimizer_that_joins_late_is_no_new_training(with_torch):
    assert "trainings" not in with_torch[0]["late_second_optimizer"].table()


def test_each_save_is_one_call_with_all_its_time(with_torch):
    section = with_torch[0]["saves"][Stat.CHECKPOINT]
    assert section.count == 5 and section.total >= 10


@pytest.mark.parametrize(
    ("name", "steps", "samples"),
    [
        ("inference", 6, 96),
        ("jitted_update", 12, 192),
        ("eager_gradients", 5, 80),
        ("two_updates_in_turn", 8, 128),
        ("own_step", 4, 64),
        ("flax_with_optax", 9, 144),
    ],
)
def test_jax_steps(with_jax, name, steps, samples):
    run = with_jax[0][name]
    assert (run.step, dict(run.units)) == (steps, {"samples": samples})


def test_each_save_of_orbax_or_flax_is_one_call(with_jax):
    run = with_jax[0]["saves"]
    assert (run.step, run[Stat.CHECKPOINT].count) == (6, 4)


def test_a_bar_plans_a_jax_loop(with_jax):
    assert with_jax[1]["jitted_update"] == [None] + [12] * 11
