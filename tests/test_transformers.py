"""The transformers callback, against the real `Trainer` and on a fake clock."""

import json
import pickle
import runpy
from pathlib import Path

import pytest

import profilekit
from profilekit import Stat, track

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")
pytest.importorskip("accelerate")

from profilekit.integrations.transformers import ProfilekitCallback  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = Path(__file__).parent.parent / "examples" / "transformers_callback.py"
ITEM = {"x": torch.ones(2), "labels": torch.ones(1)}


class Items(torch.utils.data.Dataset):
    def __init__(self, clock, length, seconds):
        self.clock, self.length, self.seconds = clock, length, seconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.clock.advance(self.seconds)
        return ITEM


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([ITEM] * 5)


class Model(torch.nn.Module):
    def __init__(self, clock):
        super().__init__()
        self.clock, self.layer = clock, torch.nn.Linear(2, 1)

    def forward(self, x, labels):
        with track(Stat.FORWARD):
            self.clock.advance(2 if self.training else 6)
        return {"loss": self.layer(x).sum() * 0 + 1.5}


class Trainer(transformers.Trainer):
    def save_model(self, *args, **kwargs):
        self.model.clock.advance(7)
        super().save_model(*args, **kwargs)

    def log(self, logs, *args):
        self.model.clock.advance(0.25 if "loss" in logs else 0)
        super().log(logs, *args)


@pytest.fixture
def reports():
    return []


@pytest.fixture
def make_trainer(clock, reports, tmp_path):
    def make(*later, data=None, evaluation=None, callback=True, **settings):
        defaults = {
            "num_train_epochs": 2,
            "per_device_train_batch_size": 1,
            "per_device_eval_batch_size": 1,
            "save_strategy": "no",
            "disable_tqdm": True,
        }
        arguments = transformers.TrainingArguments(
            str(tmp_path), use_cpu=True, report_to="none", **{**defaults, **settings}
        )
        ours = [ProfilekitCallback(clock=clock, outputs=[reports.append])] if callback else []
        return Trainer(
            Model(clock),
            arguments,
            train_dataset=data or Items(clock, 8, seconds=1),
            eval_dataset=evaluation or Items(clock, 2, seconds=4),
            callbacks=[*ours, *later],
        )

    return make


@pytest.fixture
def train(make_trainer, capsys):
    def train(*later, checkpoint=None, warns="", **settings):
        make_trainer(*later, **settings).train(resume_from_checkpoint=checkpoint and str(checkpoint))
        errors = capsys.readouterr().err
        assert warns in errors if warns else "profilekit:" not in errors
        return profilekit.snapshot()

    return train


def top_level(run):
    return {path[0].label: (one.count, one.total) for path, one in run.sections.items() if len(path) == 1}


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
def test_planted_delays(train, strategy):
    every = {"eval_steps": 8, "save_steps": 8} if strategy == "steps" else {}
    run = train(eval_strategy=strategy, save_strategy=strategy, logging_steps=4, **every)
    assert top_level(run) == {
        "Data load": (16, 16),
        "Train step": (16, 32),
        "Eval": (2, 40),
        "Checkpoint": (2, 14),
    }
    assert (run.step, run.total_steps, run.steps_per_epoch, run.untracked) == (16, 16, 8, 1)
    assert (run.values[Stat.LOSS].count, run.values[Stat.LOSS].mean) == (4, 1.5)
    assert (run[Stat.TRAIN_STEP, Stat.OPTIMIZER].count, run[Stat.EVAL, Stat.FORWARD].total) == (16, 24)
    assert run.ending.reason == "finished"


def test_accumulation_counts_optimizer_steps(train):
    run = train(gradient_accumulation_steps=3)
    assert (run.step, run.total_steps, run.steps_per_epoch) == (6, 6, 3)
    assert top_level(run) == {"Data load": (6, 16), "Train step": (6, 32)}


def test_a_stream(train):
    run = train(data=Stream(), max_steps=12)
    assert (run.step, run.total_steps, run.steps_per_epoch, run[Stat.TRAIN_STEP].total) == (12, 12, None, 24)


def test_what_a_later_callback_asks_for_is_booked_rightly(train):
    class Meddler(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **context):
            control.should_evaluate = state.global_step == 3
            control.should_save = state.global_step == 5

    run = train(Meddler(), eval_strategy="steps", eval_steps=2, num_train_epochs=1)
    assert top_level(run) == {
        "Data load": (8, 8),
        "Train step": (8, 16),
        "Eval": (1, 20),
        "Checkpoint": (1, 7),
    }


def test_saving_the_best_and_stopping_early(train):
    run = train(
        transformers.EarlyStoppingCallback(early_stopping_patience=1),
        eval_strategy="epoch",
        save_strategy="best",
        metric_for_best_model="loss",
        num_train_epochs=10,
    )
    assert (run.step, run.total_steps) == (16, 80)
    assert (top_level(run)["Eval"], top_level(run)["Checkpoint"]) == ((2, 40), (1, 7))


def test_evaluation_of_several_sets(train, clock):
    sets = {name: Items(clock, 1, seconds=4) for name in "ab"}
    run = train(evaluation=sets, eval_strategy="steps", eval_steps=3, num_train_epochs=1)
    assert top_level(run)["Data load"] == (8, 8)
    # From version 5 the trainer also evaluates after its last step.
    assert run[Stat.EVAL].count == (4 if transformers.__version__.startswith("4.") else 6)


def test_evaluation_on_start(train):
    run = train(eval_on_start=True, num_train_epochs=1)
    assert top_level(run) == {"Data load": (8, 8), "Train step": (8, 16), "Eval": (1, 20)}


@pytest.mark.parametrize("rebuild", [False, True])
def test_totals_survive_a_resume(train, clock, reports, tmp_path, rebuild):
    saving = {"save_strategy": "steps", "save_steps": 5, "restore_callback_states_from_checkpoint": rebuild}
    train(**saving)
    clock.advance(10_000)
    run = train(checkpoint=tmp_path / "checkpoint-10", **saving)
    assert (run.step, run.total_steps, top_level(run)["Train step"]) == (16, 16, (16, 32))
    assert run[Stat.CHECKPOINT].total == 28
    assert run.elapsed < 100
    assert [report.step for report in reports if report.ending] == [16, 16]


def test_a_resume_from_a_run_that_was_not_timed(train, make_trainer, tmp_path):
    make_trainer(callback=False, save_strategy="epoch").train()
    run = train(checkpoint=tmp_path / "checkpoint-8", save_strategy="epoch")
    assert (run.start_step, run.step, run[Stat.TRAIN_STEP].count) == (8, 16, 8)


def test_a_foreign_state_does_not_stop_a_resume(train, tmp_path):
    train(save_strategy="epoch")
    path = tmp_path / "checkpoint-8" / "trainer_state.json"
    state = json.loads(path.read_text())
    state["stateful_callbacks"]["ProfilekitCallback"]["run"] = {"version": "x"}
    path.write_text(json.dumps(state))
    run = train(checkpoint=path.parent, warns="start afresh")
    assert (run.step, run[Stat.TRAIN_STEP].count) == (16, 8)


def test_each_training_is_a_run_of_its_own(make_trainer, reports):
    trainer = make_trainer(num_train_epochs=1)
    trainer.evaluate()
    trainer.train()
    trainer.evaluate()
    trainer.train()
    totals = [top_level(run) for run in reports if run.ending]
    assert totals[-1] == {"Data load": (8, 8), "Train step": (8, 16)}
    assert len(totals) == 2


def test_a_failure_leaves_its_section_open_for_the_totals(make_trainer):
    trainer = make_trainer(save_strategy="epoch")
    trainer.save_model = lambda *args, **kwargs: 1 / 0
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    assert [key.label for key in profilekit.finish().ending.place.path] == ["Checkpoint"]


def test_it_can_be_pickled_while_it_runs(train):
    ours = ProfilekitCallback(outputs=[], total_steps=99)

    class Pickler(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **context):
            self.copy = pickle.loads(pickle.dumps(ours))

    pickler = Pickler()
    train(ours, pickler, callback=False)
    assert train(pickler.copy, callback=False).total_steps == 99


def test_switched_off(train, reports, monkeypatch):
    monkeypatch.setenv("PROFILEKIT_DISABLE", "1")
    train(eval_strategy="epoch", save_strategy="epoch")
    assert reports == []


def test_options_are_checked_at_once():
    with pytest.raises(ValueError, match="total_steps"):
        ProfilekitCallback(total_steps=0)


def test_the_example(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().err.count("profilekit: finished at step 40/40") == 1


def test_an_attempt_that_ran_out_of_memory_is_abandoned_and_not_finished(make_trainer, reports):
    class OutOfMemory(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if not any(report.final for report in reports):
                raise RuntimeError("CUDA out of memory.")

    make_trainer(OutOfMemory(), auto_find_batch_size=True, per_device_train_batch_size=4).train()
    assert [report.ending.reason for report in reports if report.final] == ["abandoned", "finished"]


def test_epochs_are_rounded_as_the_trainer_rounds_them(train, clock):
    run = train(data=Items(clock, 10, seconds=1), gradient_accumulation_steps=4, num_train_epochs=3)
    assert (run.step, run.epoch, run.epochs) == (run.total_steps, 3, 3)
