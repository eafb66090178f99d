"""What `profilekit run` makes of each shape of training loop.

One process runs them all, as torch is slow to import. Each is a run of its own, on a fake clock.
"""

import importlib.util
import subprocess
import sys

import pytest

import profilekit
from profilekit import Stat

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

DATA, FORWARD, BACKWARD, OPTIMIZER = "Data load", "Forward", "Backward", "Optimizer"

SCRIPT = """
import io, itertools, json, pickle, sys, threading
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
import profilekit
from profilekit import Stat, track

now = 0.0
def spend(seconds):
    global now
    now += seconds

class Items(Dataset):
    def __init__(self, length, seconds):
        self.length, self.seconds, self.transform = length, seconds, nn.Identity()
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        spend(self.seconds)
        return self.transform(torch.ones(2))

class Model(nn.Module):
    def __init__(self, seconds=2):
        super().__init__()
        self.seconds, self.inner = seconds, nn.Sequential(nn.Linear(2, 2))
    def forward(self, x):
        spend(self.seconds)
        y = self.inner(x)
        if y.requires_grad:
            y.register_hook(lambda gradient: spend(3))
        return y

class Slow(torch.optim.SGD):
    def step(self, closure=None):
        spend(0.5)
        return super().step(closure)

class Large:
    def __reduce__(self):
        spend(7)
        return int, ()

def loader(length, seconds=1):
    return DataLoader(Items(length, seconds))

def train(x):
    model(x).sum().backward()
    optimizer.step()

def validate(batches):
    model.eval()
    with torch.no_grad():
        for x in batches:
            model(x)
            spend(0.25)
    model.train()

def plain():
    for epoch in range(2):
        for x in loader(5):
            nn.MSELoss()(model(x), x).backward()
            optimizer.step()
            spend(0.125)
        validate(loader(3, seconds=4))
        torch.save(Large(), io.BytesIO())

def accumulation():
    for index, x in enumerate(loader(12), 1):
        model(x).sum().backward()
        if index % 4 == 0:
            optimizer.step()

def gan():
    critic = Model()
    other = Slow(critic.parameters())
    for x in loader(6):
        critic(model(x).detach()).sum().backward()
        other.step()
        critic(model(x)).sum().backward()
        optimizer.step()

def new_optimizers():
    for epoch in range(3):
        fresh = Slow(model.parameters())
        for x in loader(2):
            model(x).sum().backward()
            fresh.step()

def teacher():
    frozen = Model(seconds=10).eval()
    for x in loader(4):
        with torch.no_grad():
            frozen(x), frozen(x)
        train(x)
    validate(loader(2))
    for x in loader(4):
        with torch.no_grad():
            frozen(x), frozen(x)
        train(x)

def two_loaders():
    first, second = iter(loader(4)), iter(loader(4))
    for _ in range(4):
        (model(next(first)) + model(next(second))).sum().backward()
        optimizer.step()

def validation_cut_short():
    for x in loader(4):
        train(x)
        validate(itertools.islice(loader(9, seconds=4), 2))
    train(x)

def careless_validation():
    train(torch.ones(2))
    for x in loader(3):
        model(x)

def no_loader():
    for _ in range(2):
        validate([torch.ones(2)] * 3)
        for _ in range(4):
            train(torch.ones(2))

def only_validation():
    validate(loader(3))

def only_loading():
    list(loader(3))

def closure():
    for x in loader(3):
        optimizer.step(lambda: model(x).sum().backward())

def own_sections():
    for x in profilekit.iterate(loader(4)):
        with track(Stat.TRAIN_STEP):
            with track(Stat.FORWARD):
                loss = model(x).sum()
            loss.backward()
            optimizer.step()
    with track(Stat.EVAL):
        validate(loader(2))
    with track(Stat.CHECKPOINT):
        torch.save(Large(), io.BytesIO())

def own_section_in_validation():
    with track("epoch"):
        train(torch.ones(2))
        with torch.no_grad():
            for x in loader(3):
                model(x)
                with track("metrics"):
                    spend(5)

def own_steps():
    for x in loader(4):
        train(x)
        profilekit.step(32)

def caught_error():
    for x in loader(3):
        try:
            model(torch.ones(5))
        except RuntimeError:
            pass
        train(x)

def saving_in_a_thread():
    train(torch.ones(2))
    thread = threading.Thread(target=torch.save, args=(Large(), io.BytesIO()))
    thread.start()
    thread.join()

def workers():
    for x in DataLoader(Items(4, 0), num_workers=1):
        train(x)

def eta():
    for epoch in range(2):
        for x in loader(10):
            train(x)
        validate(loader(8, seconds=4))

def rollouts():
    for _ in range(20):
        validate([torch.ones(2)] * 30)
        train(torch.ones(2))

def inference():
    validate(loader(40, seconds=9))

def slow_data():
    for x in loader(40, seconds=9):
        train(x)

def final_test_pass():
    for epoch in range(3):
        for _ in range(10):
            train(torch.ones(2))
        validate([torch.ones(2)] * 10)
        torch.save(Large(), io.BytesIO())
    validate([torch.ones(2)] * 60)
    torch.save(Large(), io.BytesIO())

def pickling():
    for x in loader(3):
        train(x)
        pickle.dumps(x)

profilekit.finish()  # the first run has the time before the fake clock took over
for name in sys.argv[1:]:
    model = Model()
    optimizer = Slow(model.parameters())
    profilekit.start(clock=lambda: now, outputs=[], total_steps=100)
    globals()[name]()
    with open(f"{name}.json", "w") as file:
        json.dump(profilekit.finish().to_dict(), file)
"""

# For each loop: its steps, and the calls and seconds of every section.
EXPECTED = {
    "plain": (
        10,
        {
            DATA: (10, 10),
            FORWARD: (10, 20),
            BACKWARD: (10, 30),
            OPTIMIZER: (10, 5),
            "Eval": (2, 37.5),
            "Eval/Data load": (6, 24),
            "Eval/Forward": (6, 12),
            "Checkpoint": (2, 14),
        },
    ),
    "accumulation": (3, {DATA: (12, 12), FORWARD: (12, 24), BACKWARD: (12, 36), OPTIMIZER: (3, 1.5)}),
    "gan": (6, {DATA: (6, 6), FORWARD: (24, 48), BACKWARD: (12, 54), OPTIMIZER: (12, 6)}),
    "new_optimizers": (6, {DATA: (6, 6), FORWARD: (6, 12), BACKWARD: (6, 18), OPTIMIZER: (6, 3)}),
    "teacher": (
        8,
        {
            DATA: (8, 8),
            FORWARD: (24, 176),
            BACKWARD: (8, 24),
            OPTIMIZER: (8, 4),
            "Eval": (1, 6.5),
            "Eval/Data load": (2, 2),
            "Eval/Forward": (2, 4),
        },
    ),
    "two_loaders": (4, {DATA: (8, 8), FORWARD: (8, 16), BACKWARD: (4, 24), OPTIMIZER: (4, 2)}),
    "careless_validation": (
        1,
        {
            FORWARD: (1, 2),
            BACKWARD: (1, 3),
            OPTIMIZER: (1, 0.5),
            "Eval": (1, 9),
            "Eval/Data load": (3, 3),
            "Eval/Forward": (3, 6),
        },
    ),
    # Nothing shows whether what follows a validation's last forward is still part of it.
    "validation_cut_short": (
        5,
        {
            DATA: (4, 4),
            FORWARD: (5, 10),
            BACKWARD: (5, 15),
            OPTIMIZER: (5, 2.5),
            "Eval": (4, 49),
            "Eval/Data load": (8, 32),
            "Eval/Forward": (8, 16),
        },
    ),
    "no_loader": (
        8,
        {
            FORWARD: (8, 16),
            BACKWARD: (8, 24),
            OPTIMIZER: (8, 4),
            "Eval": (2, 13),
            "Eval/Forward": (6, 12),
        },
    ),
    "only_validation": (0, {"Eval": (1, 9.75), "Eval/Data load": (3, 3), "Eval/Forward": (3, 6)}),
    "only_loading": (0, {DATA: (3, 3)}),
    "closure": (3, {DATA: (3, 3), FORWARD: (3, 6), BACKWARD: (3, 9), OPTIMIZER: (3, 1.5)}),
    "own_sections": (
        4,
        {
            DATA: (4, 4),
            "Train step": (4, 22),
            "Train step/Forward": (4, 8),
            "Train step/Backward": (4, 12),
            "Train step/Optimizer": (4, 2),
            "Eval": (1, 6.5),
            "Eval/Data load": (2, 2),
            "Eval/Forward": (2, 4),
            "Checkpoint": (1, 7),
        },
    ),
    "own_section_in_validation": (
        1,
        {
            "epoch": (1, 29.5),
            "epoch/Forward": (1, 2),
            "epoch/Backward": (1, 3),
            "epoch/Optimizer": (1, 0.5),
            "epoch/Eval": (1, 9),
            "epoch/Eval/Data load": (3, 3),
            "epoch/Eval/Forward": (3, 6),
            "epoch/metrics": (3, 15),
        },
    ),
    "pickling": (3, {DATA: (3, 3), FORWARD: (3, 6), BACKWARD: (3, 9), OPTIMIZER: (3, 1.5)}),
    "own_steps": (128, {DATA: (4, 4), FORWARD: (4, 8), BACKWARD: (4, 12), OPTIMIZER: (4, 2)}),
    "caught_error": (3, {DATA: (3, 3), FORWARD: (6, 12), BACKWARD: (3, 9), OPTIMIZER: (3, 1.5)}),
    "workers": (4, {DATA: (4, 0), FORWARD: (4, 8), BACKWARD: (4, 12), OPTIMIZER: (4, 2)}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    (folder / "loops.py").write_text(SCRIPT)
    others = ["saving_in_a_thread", "eta", "rollouts", "inference", "slow_data", "final_test_pass"]
    command = [sys.executable, "-m", "profilekit", "run", "loops.py", *EXPECTED, *others]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("profilekit:") == 1
    return {path.stem: profilekit.load(path) for path in folder.glob("*.json")}


@pytest.mark.parametrize("name", EXPECTED)
def test_steps_and_sections(runs, name):
    run = runs[name]
    sections = {
        "/".join(key.label for key in path): (section.count, section.total)
        for path, section in run.sections.items()
    }
    assert (run.step, sections) == EXPECTED[name]


def test_untracked_is_what_the_script_did_between_torch_calls(runs):
    assert runs["plain"].untracked == pytest.approx(1.25)
    assert runs["closure"].untracked == 0
    assert runs["validation_cut_short"].untracked == pytest.approx(1)


def test_a_validation_batch_leaves_no_trace_in_the_training_figures(runs):
    run = runs["plain"]
    assert (run[Stat.DATA_LOAD].min, run[Stat.DATA_LOAD].max) == (1, 1)
    assert run[Stat.EVAL].max == 18.75


def test_a_closure_is_no_part_of_the_optimizers_call(runs):
    assert runs["closure"][Stat.OPTIMIZER].max == 0.5


def test_errors_are_counted(runs):
    assert runs["caught_error"][Stat.FORWARD].errors == 3


def test_another_threads_save_is_background(runs):
    run = runs["saving_in_a_thread"]
    assert (run[Stat.CHECKPOINT].total, run.untracked) == (7, 7)


def test_the_eta_counts_validations_to_come(runs):
    # 80 steps of 6.5 s, and the 7 validations of 50 s that fall before the last of them.
    assert runs["eta"].eta == pytest.approx(80 * 6.5 + 7 * 50, rel=0.02)


def test_rollouts_are_not_called_validation(runs):
    assert runs["rollouts"].findings[0].cause == "compute"
    assert "validat" not in runs["rollouts"].table().lower()


def test_the_data_wait_of_inference_is_a_finding(runs):
    finding = runs["inference"].findings[0]
    assert (finding.cause, finding.speedup) == ("data", pytest.approx(5, rel=0.05))


def test_advice_quotes_the_loaders_workers(runs):
    assert "num_workers is 0: try more workers." in runs["slow_data"].findings[0].text


def test_a_final_test_pass_is_a_call_of_its_own(runs):
    section = runs["final_test_pass"][Stat.EVAL]
    assert section.count == 4 and section.mean <= section.max
