"""`--track` and `--stop-after`, and what `profilekit run` does for ranks and trainers, in real processes."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

import profilekit
from profilekit import Stat


def needs(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


@pytest.fixture
def run(programs, tmp_path):
    """Runs a script under `profilekit run`. The result has its dump as `saved`, if it wrote one."""

    def run(source, *options, target=("train.py",), status=0):
        programs.write(source, "train.py")
        command = [sys.executable, "-m", "profilekit", "run", "--dir", "out", *map(str, options), *target]
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
        )
        assert result.returncode == status, result.stderr
        result.saved = profilekit.load(tmp_path / "out") if (tmp_path / "out").exists() else None
        return result

    return run


def tracks(*names):
    return [f"--track={name}" for name in names]


def calls(snapshot):
    return {"/".join(key.label for key in path): each.count for path, each in snapshot.sections.items()}


SCRIPT = """
    import functools
    from helpers import decode, Base

    class Env(Base):
        @staticmethod
        def reset():
            return decode()

    def batches():
        yield from range(3)

    augment = functools.partial(max, 0)

    def main():
        def inner():
            return augment(1)
        for _ in batches():
            print(Env().step(), Env.reset(), inner())

    if __name__ == "__main__":
        main()
"""
HELPERS = "def decode(): return 1\nclass Base:\n    def step(self): return 2"


@pytest.mark.parametrize("target", [["train.py"], ["-m", "train"]], ids=" ".join)
def test_track_makes_any_function_a_section(run, programs, target):
    programs.write(HELPERS, "helpers.py")
    names = ["helpers:decode", "train:Env.step", "__main__:Env.reset", "train.py:batches", "train:augment"]
    result = run(SCRIPT, *tracks(*names, "train:main.<locals>.inner"), target=target)
    assert result.stdout == "2 1 1\n" * 3 and "--track" not in result.stderr
    assert calls(result.saved) == {
        "batches": 1,
        "Env.step": 3,
        "Env.reset": 3,
        "Env.reset/decode": 3,
        "main.inner": 3,
        "main.inner/augment": 3,
    }


@pytest.mark.slow
@needs("torch")
def test_a_tracked_method_can_still_be_scripted_or_cached(run):
    source = """
        import functools, torch
        class Net(torch.nn.Module):
            def forward(self, x):
                return torch.relu(x)
        class Data:
            @functools.cached_property
            def index(self):
                return 7
        print(torch.jit.script(Net())(torch.ones(())).item(), Data().index)
    """
    assert run(source, *tracks("train:Net.forward", "train:Data.index")).stdout == "1.0 7\n"


def test_a_name_that_never_resolves_is_reported(run, programs):
    programs.write(HELPERS, "helpers.py")
    stderr = run(SCRIPT, *tracks("helpers:decod", "absent:f", "train:batchez", "train:Env.stop")).stderr
    assert "--track helpers:decod: helpers has no decod; did you mean decode?" in stderr
    assert "--track absent:f: absent was never imported" in stderr
    assert "--track train:batchez: train.py has no batchez; did you mean batches?" in stderr
    assert "--track train:Env.stop: Env has no stop; did you mean step?" in stderr


@pytest.mark.parametrize(
    "options", [["--track", "decode"], ["--track", "a:b c"], ["--stop-after", "0"], ["--stop-after", "1.5"]]
)
def test_a_bad_value_is_refused_before_the_script_runs(run, options):
    result = run("print('ran')", *options, status=2)
    assert result.stdout == "" and options[0] in result.stderr


def test_a_tracked_function_fails_with_the_scripts_own_traceback(run, tmp_path):
    result = run("def f():\n    1 / 0\nf()", *tracks("train:f"), status=1)
    alone = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.split("profilekit: ")[0] == alone.stderr


@pytest.mark.slow
@needs("torch")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_track_reaches_loader_workers(run, programs, method):
    programs.write(HELPERS, "helpers.py")
    source = f"""
        import torch
        from helpers import decode

        def collate(rows):
            return torch.tensor(rows)

        class Items(torch.utils.data.Dataset):
            def __len__(self):
                return 6
            def __getitem__(self, index):
                return decode()

        if __name__ == "__main__":
            options = dict(num_workers=1, multiprocessing_context="{method}", collate_fn=collate)
            list(torch.utils.data.DataLoader(Items(), 2, **options))
    """
    result = run(source, *tracks("train:Items.__getitem__", "helpers:decode", "train:collate"))
    assert calls(result.saved) == {
        "Data load": 3,
        "Items.__getitem__": 6,
        "Items.__getitem__/decode": 6,
        "collate": 3,
    }


def test_one_line_says_that_no_steps_were_found(run):
    (line,) = (line for line in run("sum(range(9))").stderr.splitlines() if "no steps" in line)
    assert "profilekit.step()" in line and len(line) <= 88
    assert "no steps" not in run("import profilekit; profilekit.step()").stderr


STEPS = """
    import time, profilekit
    try:
        for _ in range(1000):
            try:
                time.sleep(0.005)
                profilekit.step()
            except Exception:
                print("caught")
        print("trained")
    finally:
        print("cleaned up")
"""


def test_a_trial_of_some_steps(run):
    result = run(STEPS, "--stop-after", 150, "--total-steps", 1000)
    assert (result.stdout, result.saved.step) == ("cleaned up\n", 150)
    assert result.saved.ending.reason == "trial ended" and not result.saved.ending.failed
    assert result.stderr.count("profilekit:") == 1 and "The whole run would take" in result.stderr


def test_a_trial_of_some_time(run):
    result = run(STEPS, "--stop-after", "0.5s")
    assert result.stdout == "cleaned up\n" and result.saved.elapsed >= 0.25
    assert "whole run" not in result.stderr


def test_a_script_that_ends_before_its_trial_keeps_its_status(run):
    assert (
        run("import sys; sys.exit(3)", "--stop-after", "1,000", status=3).saved.ending.reason != "trial ended"
    )


def test_a_trial_ends_a_loop_on_another_thread(run):
    source = """
        import threading, profilekit
        def loop():
            while True:
                profilekit.step()
        thread = threading.Thread(target=loop)
        thread.start()
        thread.join()
        print("went on")
    """
    result = run(source, "--stop-after", 20)
    assert (result.stdout, result.saved.step) == ("", 20)


@pytest.mark.slow
@needs("torch")
def test_a_trial_leaves_no_worker_or_producer_behind(run):
    source = """
        import multiprocessing, os, threading, time, torch
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        threading.Thread(target=time.sleep, args=(1000,)).start()
        multiprocessing.Process(target=time.sleep, args=(1000,)).start()
        loader = torch.utils.data.DataLoader(torch.ones(999, 1), num_workers=2, persistent_workers=True)
        for index, x in enumerate(loader):
            if index == 0:
                print(*(child.pid for child in multiprocessing.active_children()))
            model(x).sum().backward()
            optimizer.step()
    """
    result = run(source, "--stop-after", 12)
    pids = result.stdout.split()
    assert result.saved.step == 12 and len(pids) == 3 and "Traceback" not in result.stderr
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


@pytest.mark.slow
@needs("torch")
def test_a_trial_ends_a_parent_that_waits_for_its_childs_result(run):
    source = """
        import multiprocessing, torch
        def train(results):
            model = torch.nn.Linear(1, 1)
            optimizer = torch.optim.SGD(model.parameters())
            while True:
                optimizer.step()
        context = multiprocessing.get_context("fork")
        results = context.Queue()
        context.Process(target=train, args=(results,)).start()
        results.get()
    """
    assert run(source, "--stop-after", 5).saved.step == 5


@pytest.mark.slow
@needs("keras")
@needs("jax")
def test_keras_fits_in_a_loop_are_one_run(run, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    source = """
        import keras, numpy
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        for _ in range(6):
            model.fit(numpy.ones((8, 2)), numpy.ones(8), batch_size=4, verbose=0)
    """
    result = run(source)
    assert (result.saved.step, result.saved.units["samples"], result.stderr.count("profilekit:")) == (
        12,
        48,
        1,
    )


@pytest.mark.slow
@needs("keras")
@needs("torch")
def test_building_a_keras_model_on_torch_is_no_forward_pass(run, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    source = """
        import keras, numpy
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), keras.layers.Dense(1)])
        model.compile("sgd", "mse", metrics=["mae"])
        model.fit(numpy.ones((8, 2)), numpy.ones(8), batch_size=4, verbose=0)
    """
    assert {path[-1].label for path in run(source).saved.sections} == {"Data load", "Train step"}


SPAWN = """
    import os, time, torch
    import torch.distributed as dist

    def train(rank, steps):
        time.sleep(rank * 0.3)
        dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters())
        for x in torch.utils.data.DataLoader(torch.ones(steps, 1)):
            model(x).sum().backward()
            optimizer.step()
        dist.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.start_processes(train, (STEPS,), nprocs=2, start_method="METHOD")
        print("trained")
"""


def ranks_steps(folder):
    return [json.loads(path.read_text())["step"] for path in (folder / "out").glob("*.json")]


@pytest.mark.slow
@needs("torch")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_spawned_ranks_are_timed(run, tmp_path, method):
    result = run(SPAWN.replace("STEPS", "30").replace("METHOD", method))
    assert result.stdout == "trained\n" and result.stderr.count("profilekit:") == 1
    assert ranks_steps(tmp_path) == [30, 30] and result.saved.ranks.missing == ()
    assert result.saved[Stat.DATA_LOAD].count == 30


@pytest.mark.slow
@needs("torch")
def test_all_ranks_end_a_trial_at_the_same_step(run, tmp_path):
    result = run(SPAWN.replace("STEPS", "10**6").replace("METHOD", "spawn"), "--stop-after", "1s")
    first, second = ranks_steps(tmp_path)
    assert result.stdout == "" and first == second > 1 and result.stderr.count("profilekit:") == 1


LIGHTNING = """
    import sys, lightning, torch
    from profilekit.integrations.lightning import ProfilekitCallback

    class Module(lightning.LightningModule):
        def __init__(self, width=2, api_key="hunter2"):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(width, 1)
        def training_step(self, x, index):
            return self.layer(x).sum()
        def validation_step(self, x, index):
            self.layer(x)
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(**options):
        loader = torch.utils.data.DataLoader(torch.ones(38, 2), 4)
        trainer = lightning.Trainer(max_epochs=2, logger=False, enable_progress_bar=False, **options)
        trainer.fit(Module(), loader, loader)
        return trainer
"""
TRANSFORMERS = """
    import torch, transformers
    from profilekit.integrations.transformers import ProfilekitCallback

    class Model(torch.nn.Linear):
        def forward(self, input_ids, labels):
            return {"loss": super().forward(input_ids.float()).sum()}

    def fit(**options):
        rows = [{"input_ids": torch.ones(2, dtype=torch.long), "labels": 1}] * 38
        arguments = transformers.TrainingArguments(
            "saves", use_cpu=True, report_to="none", num_train_epochs=2, per_device_train_batch_size=4,
            eval_strategy="epoch", save_strategy="epoch", logging_steps=5,
        )
        data = {"train_dataset": rows, "eval_dataset": rows}
        trainer = transformers.Trainer(Model(2, 1), arguments, **data, **options)
        trainer.train()
        return trainer
"""
BOTH_WAYS = """
    import glob, json, profilekit
    for name, callbacks in (("attached", []), ("given", [ProfilekitCallback()])):
        trainer = fit(callbacks=callbacks)
        json.dump(profilekit.snapshot().to_dict(), open(f"{name}.json", "w"))
        if name == "attached":
            files = glob.glob("checkpoints/*") + glob.glob("saves/*/trainer_state.json")
            assert files and not any(b"rofilekit" in open(file, "rb").read() for file in files)
            assert "profilekit" not in str(getattr(trainer, "callback_handler", trainer).callbacks)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "setting"),
    [
        pytest.param(LIGHTNING, ("width", 2), marks=needs("lightning"), id="lightning"),
        pytest.param(TRANSFORMERS, ("logging_steps", 5), marks=needs("transformers"), id="transformers"),
    ],
)
def test_a_trainer_gets_the_callback_and_its_figures(run, tmp_path, source, setting):
    result = run(source + BOTH_WAYS)
    attached, given = (profilekit.load(tmp_path / f"{name}.json") for name in ("attached", "given"))
    assert result.stderr.count("profilekit:") == 2
    assert calls(attached) == calls(given) and calls(given)["Eval"] == calls(given)["Checkpoint"] == 2
    for each in (attached, given):
        assert (each.step, each.total_steps, each.units["samples"]) == (20, 20, 76)
        assert each.values[Stat.LOSS].count and setting in each.config.items()
        assert "hunter2" not in str(each.to_dict())


@pytest.mark.slow
@needs("lightning")
def test_a_trainer_joins_the_scripts_own_run(run):
    source = """
    import profilekit
    with profilekit.start(outputs=[]):
        fit(), fit()
        with profilekit.track("export"):
            pass
    """
    saved = run(LIGHTNING + source).saved
    assert (saved.step, saved.total_steps, saved[Stat.TRAIN_STEP].count, saved["export"].count) == (
        40,
        40,
        40,
        1,
    )


@pytest.mark.slow
@needs("lightning")
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_a_trial_on_lightnings_ranks(run, tmp_path, strategy):
    source = f"""
    if __name__ == "__main__":
        fit(accelerator="cpu", devices=2, strategy="{strategy}")
        print("trained")
    """
    result = run(LIGHTNING + source, "--stop-after", 7)
    assert "trained" not in result.stdout and ranks_steps(tmp_path) == [7, 7]
    assert result.stderr.count("profilekit:") == 1


@pytest.mark.parametrize("typed", ["1500", "1,500", "1_500", "1.5e3", "1.5K"])
def test_a_count_as_people_type_it(run, typed):
    assert run("pass", "--total-steps", typed).saved.total_steps == 1500


def test_an_option_after_the_script_gets_a_hint_if_the_script_refuses_it(run):
    source = "import argparse; argparse.ArgumentParser().parse_args()"
    assert (
        "--stop-after went to the script"
        in run(source, target=("train.py", "--stop-after=5"), status=2).stderr
    )


def test_one_tracked_function_in_a_script_with_no_steps_keeps_the_verdict(run):
    source = (
        "import time\ndef load(): time.sleep(0.01)\nfor _ in range(100):\n    load()\n    time.sleep(0.002)"
    )
    assert run(source, *tracks("train:load")).saved.findings[0].path[0].label == "load"
