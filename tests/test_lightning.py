"""The Lightning callback, against the real trainer and on a fake clock."""

import contextlib
import copy
import os
import pickle
import runpy
import signal
from pathlib import Path

import pytest

import profilekit
from profilekit import Stat, track

lightning = pytest.importorskip("lightning.pytorch")
torch = pytest.importorskip("torch")

from profilekit.integrations.lightning import ProfilekitCallback  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = Path(__file__).parent.parent / "examples" / "lightning_callback.py"


class Batches:
    """Starting a pass takes 0.5 s."""

    def __init__(self, clock, length, seconds):
        self.clock, self.length, self.seconds = clock, length, seconds

    def __iter__(self):
        self.clock.advance(0.5)
        return self.items()

    def items(self):
        for _ in range(self.length):
            self.clock.advance(self.seconds)
            yield torch.ones(1, 2)


class SizedBatches(Batches):
    def __len__(self):
        return self.length


def model_for(clock, base=lightning.LightningModule, in_step=lambda model: None):
    class Model(base):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, index):
            clock.advance(2)
            in_step(self)
            loss = self.layer(batch).sum() * 0 + 1.5
            loss.register_hook(lambda gradient: clock.advance(3))
            return loss

        def on_train_batch_end(self, *details):
            clock.advance(0.25)  # such as logging, which is no wait for data

        def validation_step(self, batch, index):
            clock.advance(6)
            self.log("error", 1.0)

        def on_save_checkpoint(self, checkpoint):
            clock.advance(7)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    return Model()


@pytest.fixture
def reports():
    return []


@pytest.fixture
def callback(clock, reports):
    return ProfilekitCallback(clock=clock, outputs=[reports.append], every_steps=1)


@pytest.fixture
def make_trainer(tmp_path, callback):
    def make(*callbacks, package=lightning, **settings):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        settings = {**quiet, "num_sanity_val_steps": 0, "callbacks": [callback, *callbacks], **settings}
        return package.Trainer(accelerator="cpu", default_root_dir=tmp_path, **settings)

    return make


@pytest.fixture
def fit(clock, make_trainer, capsys):
    def fit(*callbacks, model=None, kind=SizedBatches, checkpoint=None, warns="", **settings):
        trainer = make_trainer(*callbacks, **settings)
        data = kind(clock, 8, seconds=1), kind(clock, 2, seconds=4)
        trainer.fit(model or model_for(clock), *data, ckpt_path=checkpoint)
        errors = capsys.readouterr().err
        assert warns in errors if warns else "profilekit:" not in errors
        return profilekit.snapshot()

    return fit


def sections(run):
    return {"/".join(key.label for key in path): (one.count, one.total) for path, one in run.sections.items()}


def test_planted_delays(fit):
    run = fit(max_epochs=2, num_sanity_val_steps=1)
    assert sections(run) == {
        "Sanity check": (1, 11),
        "Sanity check/Data load": (1, 4),
        "Data load": (16, 17),
        "Train step": (16, 80),
        "Train step/Backward": (16, 48),
        "Eval": (2, 41),
        "Eval/Data load": (4, 17),
        "Checkpoint": (2, 14),
    }
    assert (run.step, run.total_steps, run.steps_per_epoch, run.untracked) == (16, 16, 8, 4.5)
    assert (run.values[Stat.LOSS].count, run.values[Stat.LOSS].mean) == (16, 1.5)
    assert run.ending.reason == "finished"


def test_accumulation_counts_optimizer_steps(fit):
    run = fit(max_epochs=2, accumulate_grad_batches=3)
    assert (run.step, run.total_steps, run[Stat.TRAIN_STEP].count) == (6, 6, 16)
    assert run.values[Stat.LOSS].mean == pytest.approx(1.5)


def test_the_plan_follows_a_schedule_of_accumulation(fit):
    run = fit(lightning.callbacks.GradientAccumulationScheduler({1: 4}), max_epochs=3)
    assert (run.step, run.total_steps) == (12, 12)


def test_checkpoints_and_validations_within_an_epoch(fit):
    saver = lightning.callbacks.ModelCheckpoint(every_n_train_steps=2)
    found = sections(fit(saver, max_steps=6, val_check_interval=3))
    assert (found["Data load"], found["Checkpoint"], found["Eval"]) == ((6, 7), (3, 21), (2, 41))


def test_a_loader_with_no_length_gets_a_plan_after_one_epoch(fit, reports):
    run = fit(kind=Batches, max_epochs=3)
    assert [report.total_steps for report in reports if report.step in (4, 12)] == [None, 24]
    assert (run.step, run[Stat.TRAIN_STEP].total, run[Stat.EVAL].count) == (24, 120, 3)


def test_early_stopping(fit):
    run = fit(lightning.callbacks.EarlyStopping("error", patience=1), max_epochs=10)
    assert (run.step, run.total_steps, run.ending.reason) == (16, 80, "finished")


@pytest.mark.parametrize(("limit", "steps"), [({"max_epochs": 2}, 16), ({"max_steps": 12}, 6)])
def test_two_optimizers_share_a_step(fit, clock, limit, steps):
    class Gan(type(model_for(clock))):
        automatic_optimization = False

        def training_step(self, batch, index):
            for optimizer in self.optimizers():
                self.manual_backward(self.layer(batch).sum())
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([parameter]) for parameter in self.parameters()]

    run = fit(model=Gan(), **limit)
    assert (run.step, run.total_steps) == (steps, steps)


def test_the_modules_own_sections_join_the_report(fit, clock):
    def in_step(model):
        with track("augment"):
            clock.advance(1)
        profilekit.step()

    run = fit(model=model_for(clock, in_step=in_step), max_epochs=1)
    assert (run.step, run[Stat.TRAIN_STEP, "augment"].total) == (8, 8)


def test_a_plan_in_the_options_stands(fit):
    run = fit(callbacks=[ProfilekitCallback(total_steps=50, outputs=[])], max_epochs=1)
    assert (run.step, run.total_steps) == (8, 50)


@pytest.mark.parametrize("saving", [{}, {"every_n_train_steps": 5}], ids=["at an epoch's end", "within one"])
def test_totals_survive_a_resume(fit, clock, reports, tmp_path, saving):
    fit(lightning.callbacks.ModelCheckpoint(**saving), max_epochs=2)
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    torch.load(checkpoint, weights_only=True)
    clock.advance(10_000)
    reports.clear()
    run = fit(max_epochs=4, checkpoint=checkpoint, enable_checkpointing=False)
    assert reports[0].total_steps == 32
    assert (run.step, run.total_steps) == (32, 32)
    assert (run[Stat.TRAIN_STEP].count, run[Stat.TRAIN_STEP].total) == (32, 160)
    assert run.elapsed < 500


@pytest.mark.parametrize(("state", "warning"), [(None, ""), ({"run": {"version": "x"}}, "start afresh")])
def test_a_resume_without_a_usable_state(fit, tmp_path, state, warning):
    fit(max_epochs=1)
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    saved = torch.load(checkpoint)
    saved["callbacks"]["ProfilekitCallback"] = state
    torch.save(saved, checkpoint)
    run = fit(max_epochs=2, checkpoint=checkpoint, warns=warning)
    assert (run.start_step, run.step, run[Stat.TRAIN_STEP].count) == (8, 16, 8)


def test_a_second_fit_is_a_run_of_its_own(make_trainer, clock, reports):
    trainer, model, data = make_trainer(max_epochs=1), model_for(clock), SizedBatches(clock, 4, 1)
    trainer.fit(model, data)
    trainer.validate(model, data, verbose=False)
    trainer.fit_loop.max_epochs = 3
    trainer.fit(model, data)
    totals = [(run.step, run.total_steps, run[Stat.TRAIN_STEP].count) for run in reports if run.ending]
    assert totals == [(4, 4, 4), (12, 12, 8)]


def test_a_failure_names_its_section(make_trainer, clock):
    class Broken(SizedBatches):
        def items(self):
            yield torch.ones(1, 2)
            raise OSError("disk")

    with pytest.raises(OSError, match="disk"):
        make_trainer(max_epochs=1).fit(model_for(clock), Broken(clock, 4, 1))
    ending = profilekit.snapshot().ending
    assert (ending.reason, [key.label for key in ending.place.path]) == ("OSError", ["Data load"])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_lightning_still_handles_sigterm(fit, clock, reports, tmp_path):
    def in_step(model):
        if model.global_step == 2:
            signal.raise_signal(signal.SIGTERM)

    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit):
        saver = lightning.callbacks.OnExceptionCheckpoint(tmp_path, "last")
        fit(saver, model=model_for(clock, in_step=in_step), max_epochs=2)
    assert [(run.ending.reason, run.step) for run in reports if run.ending] == [("SIGTERM", 3)]
    assert signal.getsignal(signal.SIGTERM) == before
    assert fit(max_epochs=2, checkpoint=tmp_path / "last.ckpt")[Stat.TRAIN_STEP].count == 16


def test_lightnings_own_profiler_goes_on_working(fit):
    theirs = lightning.profilers.SimpleProfiler()
    fit(max_epochs=1, profiler=theirs)
    assert len(theirs.recorded_durations["[_TrainingEpochLoop].train_dataloader_next"]) == 8
    assert theirs.start.__self__ is theirs


def test_it_can_be_copied_at_any_time(fit, clock):
    callback, copies = ProfilekitCallback(outputs=[], total_steps=9), []

    def in_step(model):
        pickle.dumps(model.trainer.profiler.start)
        copies.append(copy.deepcopy(callback))

    fit(model=model_for(clock, in_step=in_step), callbacks=[callback], max_epochs=1)
    assert fit(callbacks=copies[:1], max_epochs=1).total_steps == 9


def test_the_tuner_is_left_alone(make_trainer, clock, reports):
    trainer, model, data = make_trainer(max_epochs=1), model_for(clock), SizedBatches(clock, 4, 1)
    with contextlib.suppress(RuntimeError):  # a constant loss suggests no rate
        lightning.tuner.Tuner(trainer).lr_find(model, data, num_training=3, update_attr=False)
    trainer.fit(model, data)
    assert [run[Stat.TRAIN_STEP].count for run in reports if run.ending] == [trainer.global_step]


def test_the_trainer_of_pytorch_lightning(fit, clock):
    package = pytest.importorskip("pytorch_lightning")
    run = fit(package=package, model=model_for(clock, package.LightningModule), max_epochs=1)
    assert (run.step, run[Stat.DATA_LOAD].total, run[Stat.CHECKPOINT].total) == (8, 9, 7)


def test_switched_off(fit, reports, monkeypatch):
    monkeypatch.setenv("PROFILEKIT_DISABLE", "1")
    fit(max_epochs=1)
    assert reports == []


def test_options_are_checked_at_once():
    with pytest.raises(TypeError, match="every_steps"):
        ProfilekitCallback(every_step=5)


def test_the_example(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().err.count("profilekit: finished at step 150/150") == 1


@pytest.mark.skipif(os.name != "posix", reason="needs gloo")
@pytest.mark.slow
def test_ddp_spawn(programs):
    result = programs.run("""
        import lightning, torch
        from profilekit.integrations.lightning import ProfilekitCallback

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def training_step(self, batch, index):
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        if __name__ == "__main__":
            trainer = lightning.Trainer(
                accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=1, logger=False,
                callbacks=[ProfilekitCallback()],
            )
            trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(10, 2)))
    """)
    assert result.returncode == 0, result.stderr
    (headline,) = (line for line in result.stderr.splitlines() if "profilekit: finished" in line)
    assert "step 5/5" in headline


def test_the_plan_follows_a_short_stream_and_max_time(clock):
    seen = {}

    class Short(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(torch.ones(30, 2))

    class Counted(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, x, index):
            clock.advance(1)
            seen[self.global_step] = profilekit.snapshot()
            return self.layer(x).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def fit(**limits):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(
            callbacks=[ProfilekitCallback(clock=clock, outputs=[])], **quiet, **limits
        )
        trainer.fit(Counted(), torch.utils.data.DataLoader(Short()))

    fit(max_epochs=6, limit_train_batches=100)
    assert seen[20].eta_range[1] > 3 * seen[20].eta_range[0]
    assert (seen[70].total_steps, seen[70].epoch, seen[70].eta) == (180, 3, pytest.approx(109, rel=0.02))

    # Lightning's timer reads the real clock, so it never stops these.
    fit(max_steps=150, max_time={"seconds": 100})
    assert (seen[40].total_steps, seen[40].eta) == (pytest.approx(100, abs=2), pytest.approx(59, abs=2))
    fit(max_steps=50, max_time={"seconds": 100})
    assert (seen[40].total_steps, seen[40].eta) == (50, pytest.approx(9, abs=1))
