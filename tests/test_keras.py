"""The Keras callback, against the real `fit` and on a fake clock.

Keras takes one backend for each process, so this file runs itself once for each, with all the cases.
"""

import contextlib
import copy
import importlib.util
import io
import json
import os
import pickle
import runpy
import subprocess
import sys
import threading
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest

import profilekit
from profilekit import Stat, _default
from profilekit.integrations._training import ATTACHED

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="keras is not installed"),
]
EXAMPLE = Path(__file__).parents[1] / "examples" / "keras_callback.py"
X, Y = np.ones((4, 3), "float32"), np.ones((4, 1), "float32")
CASES = {}

if __name__ == "__main__":
    import keras
    from conftest import Clock

    from profilekit.integrations.keras import ProfilekitCallback

    IS_JAX = keras.backend.backend() == "jax"
    clock, reports = Clock(), []

    class Batches(keras.utils.PyDataset):
        def __init__(self, length=4, seconds=1, batch=(X, Y)):
            super().__init__()
            self.length, self.seconds, self.batch, self.fails = length, seconds, batch, False

        def __len__(self):
            return self.length

        def __getitem__(self, index):
            if self.fails:
                raise OSError("bad disk")
            clock.advance(self.seconds)
            return self.batch

    @keras.saving.register_keras_serializable()
    class Model(keras.Sequential):
        """A step takes 2 seconds, and a save 7."""

        def make_train_function(self, force=False):
            if self.train_function is None or force:
                super().make_train_function(force)
                self.plain_function = self.train_function
                self.train_function = self.timed_function

        def timed_function(self, *args):
            result = self.plain_function(*args)
            clock.advance(2)
            return result

        def save(self, *args, **kwargs):
            clock.advance(7)
            super().save(*args, **kwargs)

        def save_weights(self, *args, **kwargs):
            clock.advance(7)
            super().save_weights(*args, **kwargs)


def case(function):
    CASES[function.__name__] = function
    return function


def make_model(*layers, **settings):
    keras.utils.set_random_seed(0)
    model = Model([keras.Input((3,)), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.125), "mse", **settings)
    return model


def ours(**options):
    return ProfilekitCallback(clock=clock, outputs=[reports.append], **options)


def on(**hooks):
    """Unlike `LambdaCallback`, it overrides only these hooks on every release of Keras."""
    methods = {f"on_{name}": staticmethod(lambda *args, f=f, **_: f(*args[:1])) for name, f in hooks.items()}
    return type("On", (keras.callbacks.Callback,), methods)()


def fit(*callbacks, model=None, data=None, **settings):
    settings = {"epochs": 2, "verbose": 0, "callbacks": list(callbacks) or [ours()], **settings}
    (model or make_model()).fit(Batches() if data is None else data, **settings)
    return profilekit.snapshot()


def top_level(run):
    return {path[0].label: (one.count, one.total) for path, one in run.sections.items() if len(path) == 1}


def plans():
    return [(report.step, report.total_steps) for report in reports if not report.final]


def endings():
    return [report.ending.reason for report in reports if report.final]


def is_unwrapped(model):
    return not any(hasattr(value, "profilekit_fit") for value in vars(model).values())


@case
def planted_delays_wherever_the_callback_stands():
    for place in (0, 3):
        model = make_model()
        callbacks = [
            keras.callbacks.ModelCheckpoint("model.keras"),
            keras.callbacks.BackupAndRestore("backup"),
            on(
                train_batch_begin=lambda _: clock.advance(0.25),
                train_batch_end=lambda _: clock.advance(0.5),
                train_end=lambda _, model=model: model.save_weights("last.weights.h5"),
            ),
        ]
        callbacks.insert(place, ours())
        run = fit(*callbacks, model=model, validation_data=Batches(2, seconds=4))
        assert top_level(run) == {
            "Data load": (8, 8),
            "Train step": (8, 16),
            "Eval": (2, 16),
            "Checkpoint": (5, 35),
        }
        assert (run.step, run.total_steps, run.steps_per_epoch, run.untracked) == (8, 8, 4, 6)
        assert (run.values[Stat.LOSS].count, dict(run.units)) == (8, {"samples": 32})
        assert run.values[Stat.LOSS].last == pytest.approx(model.history.history["loss"][-1])
        assert (run.config["epochs"], run.config["optimizer"]["learning_rate"]) == (2, 0.125)
        assert is_unwrapped(model)
    assert endings() == ["finished", "finished"]


@case
def only_real_saves_and_validations_count():
    never = keras.callbacks.ModelCheckpoint("best.keras", "loss", save_best_only=True, mode="min")
    never.best = -1
    often = keras.callbacks.ModelCheckpoint("often.weights.h5", save_weights_only=True, save_freq=3)
    run = fit(ours(), never, often, validation_data=Batches(1), validation_freq=2)
    assert top_level(run) == {
        "Data load": (8, 8),
        "Train step": (8, 16),
        "Eval": (1, 1),
        "Checkpoint": (2, 14),
    }


@case
def a_generator_with_steps_per_epoch():
    def batches():
        while True:
            clock.advance(1)
            yield X, Y

    run = fit(data=batches(), steps_per_epoch=5)
    # Keras has read the first two before the fit.
    assert (top_level(run)["Data load"], run.step, run.total_steps) == ((10, 8), 10, 10)


@case
def a_stream_has_a_plan_from_its_second_epoch():
    import torch

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            for _ in range(2):
                clock.advance(1)
                yield X, Y

    run = fit(ours(every_steps=1), data=torch.utils.data.DataLoader(Stream(), batch_size=None), epochs=3)
    assert plans() == [(1, None), (2, None), (3, 6), (4, 6), (5, 6), (6, 6)]
    assert top_level(run) == {"Data load": (6, 6), "Train step": (6, 12)}


@case
def an_epoch_that_outruns_the_plan_drops_it():
    run = fit(ours(every_steps=1), data=Batches(3), steps_per_epoch=2, epochs=3)  # 2, 1 and 2 batches
    assert (plans(), run.total_steps) == ([(1, 6), (2, 6), (3, 6), (4, 4), (5, None)], 5)


@case
def data_that_ends_early_shortens_the_plan():
    run = fit(steps_per_epoch=6, epochs=1)
    assert (run.step, run.total_steps) == (4, 4)


@case
def steps_per_execution_counts_batches():
    tokens = np.ones((4, 3), "int32")
    model = make_model(steps_per_execution=2)
    run = fit(model=model, data=Batches(5, batch=(tokens, tokens)))
    assert top_level(run) == {"Data load": (6, 10), "Train step": (6, 12)}
    assert (run.step, run.total_steps, dict(run.units)) == (10, 10, {"samples": 40, "tokens": 120})
    reports.clear()
    run = fit(ours(every_steps=2), model=model, data=Batches(8), steps_per_epoch=3)
    assert (run.step, {total for _, total in plans()}) == (8, {8})


@case
def a_later_first_epoch():
    run = fit(initial_epoch=1, epochs=3)
    assert (run.start_step, run.step, run.total_steps) == (4, 12, 12)
    backup = keras.callbacks.BackupAndRestore("kept", delete_checkpoint=False)
    fit(backup, ours())
    run = fit(ours(), backup, epochs=3)
    assert (run.start_step, run.step, run.total_steps) == (8, 12, 12)


@case
def stopping_early_keeps_the_plan():
    model = make_model()
    run = fit(
        ours(), on(train_batch_end=lambda batch: setattr(model, "stop_training", batch == 2)), model=model
    )
    assert (run.step, run.total_steps, endings()) == (3, 8, ["finished"])


@case
def the_same_weights_and_history():
    x = np.random.default_rng(0).normal(size=(22, 3)).astype("float32")
    results = []
    for callback in (on(), ours()):
        model = make_model(keras.layers.Dropout(0.5, seed=1))
        run = fit(callback, model=model, data=x, y=x[:, :1], batch_size=4, validation_split=0.25)
        results.append(([each.tolist() for each in model.get_weights()], model.history.history))
    assert results[0] == results[1]
    assert (run.units["samples"], run.config["batch_size"]) == (32, 4)


@case
def other_callbacks_stay_asynchronous_and_steps_stay_on_the_thread():
    theirs, steps = [], []
    for mine in (
        on(),
        ProfilekitCallback(every_steps=1, outputs=[lambda _: steps.append(threading.get_ident())]),
    ):
        threads = set()
        other = on(train_batch_end=lambda _, threads=threads: threads.add(threading.get_ident()))
        other.async_safe = True
        fit(mine, other)
        theirs.append(threading.get_ident() in threads)
    assert (theirs[0], steps) == (theirs[1], [threading.get_ident()] * 9)


@case
def an_exit_from_a_step_ends_the_fit_and_leaves_the_model_whole():
    def leave(report):
        if not report.final:
            sys.exit(0)

    model = make_model()
    with pytest.raises(SystemExit):
        fit(on(), ProfilekitCallback(every_steps=2, outputs=[reports.append, leave]), model=model)
    assert (reports[-1].step, endings(), is_unwrapped(model)) == (2, ["exit"], True)
    assert np.isfinite(model.predict(X, verbose=0)).all()


@case
def a_failure_in_a_step_gives_the_totals():
    model = make_model()
    model.train_function = lambda *args: 1 / 0
    with pytest.raises(ZeroDivisionError):
        fit(model=model)
    ending = reports[-1].ending
    assert (ending.reason, ending.place.path[0].label) == ("ZeroDivisionError", "Train step")
    assert is_unwrapped(model)


@case
def a_failure_in_a_fetch_leaves_nothing_harmful():
    for fits_first in (True, False):
        model, data, callback = make_model(), Batches(), ours()
        breaks = on(train_batch_end=lambda _, data=data: setattr(data, "fails", True))
        with pytest.raises(OSError, match="bad disk"):
            fit(callback, breaks, model=model, data=data)
        assert profilekit.snapshot().step == 1
        if fits_first:
            assert top_level(fit(callback, model=model)) == {"Data load": (8, 8), "Train step": (8, 16)}
            # On torch the fetch is outside every wrapper.
            assert endings() == ["OSError" if IS_JAX else "abandoned", "finished"]
        for each in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), model):
            each.save("after.keras")
            each.evaluate(X, Y, verbose=0)
        assert is_unwrapped(model)
        assert set(top_level(profilekit.snapshot())) == {"Data load", "Train step"}


@case
def a_callback_may_copy_recompile_and_catch_a_failed_save():
    model, callback = make_model(), ProfilekitCallback(outputs=[])

    def meddle(epoch):
        copy.deepcopy(model)
        pickle.loads(pickle.dumps(callback))
        model.make_train_function(force=True)
        with pytest.raises(ValueError, match="weights"):
            model.save_weights("wrong.name")

    run = fit(callback, on(epoch_end=meddle), model=model)
    assert (run[Stat.TRAIN_STEP].count, run[Stat.CHECKPOINT].errors, run.ending.reason) == (8, 2, "finished")


@case
def evaluate_and_predict_do_nothing():
    model = make_model()
    model.evaluate(X, Y, verbose=0, callbacks=[ours()])
    model.predict(X, verbose=0, callbacks=[ours()])
    assert (reports, is_unwrapped(model)) == ([], True)


@case
def an_attached_callback_joins_the_run():
    profilekit.start(clock=clock, outputs=[reports.append])
    model = make_model()
    fit(ProfilekitCallback(**{ATTACHED: "alone"}), model=model)
    run = fit(ProfilekitCallback(**{ATTACHED: "alone"}), model=model, initial_epoch=2, epochs=3)
    assert (run.step, run.total_steps, top_level(run)["Train step"], endings()) == (12, 12, (12, 24), [])


@case
def an_attached_callback_gives_way_to_the_scripts():
    run = fit(ours(), ProfilekitCallback(**{ATTACHED: "alone"}))
    assert (top_level(run), endings()) == ({"Data load": (8, 8), "Train step": (8, 16)}, ["finished"])


@case
def switched_off():
    fit(ours(enabled=False), validation_data=Batches(1))
    assert reports == []


@case
def options_are_checked_at_once():
    with pytest.raises(ValueError, match="total_steps"):
        ProfilekitCallback(total_steps=0)


@case
def the_example():
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert errors.getvalue().count("profilekit: finished at step 150/150") == 1


@pytest.fixture(scope="module", params=["torch", "jax"])
def failures(request, tmp_path_factory):
    if not importlib.util.find_spec(request.param):
        pytest.skip(f"{request.param} is not installed")
    folder = tmp_path_factory.mktemp(request.param)
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PROFILEKIT_")},
        "KERAS_BACKEND": request.param,
        "KERAS_HOME": str(folder),
        "OMP_NUM_THREADS": "1",
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, __file__]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads((folder / "failures.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_keras(failures, name):
    if "stream" in name and not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    assert not failures[name], failures[name]


def failure_of(function):
    reports.clear()
    try:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            function()
        assert "callback" not in errors.getvalue(), errors.getvalue()
    except BaseException:
        return f"{traceback.format_exc()}\nlast report: {reports and top_level(reports[-1])}, {plans()}"
    finally:
        _default.reset()
    return ""


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if IS_JAX:  # or whether a fetch overlaps a step would be a race
        sys.modules["jax"].config.update("jax_cpu_enable_async_dispatch", False)
    Path("failures.json").write_text(json.dumps({name: failure_of(each) for name, each in CASES.items()}))
