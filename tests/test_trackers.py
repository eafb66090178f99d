"""The W&B and MLflow outputs, in real processes: W&B offline, and MLflow on a local store."""

import importlib.util
import json
import os
import signal
import struct
import textwrap
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.slow

PRELUDE = """
import copy, os, pickle, signal, subprocess, sys, time
import profilekit
from profilekit import Stat

now = 0.0
LABELS = ["a", "a/b", "a.b", "données 損失", "50% (top-k)?*", "..", "損" * 200, "x" * 300]

def start(output, **options):
    profilekit.start(outputs=[output], every_steps=2, clock=lambda: now, **options)

def train(seconds=(1, 1, 3, 3), log=lambda step: None):
    global now
    for step, each in enumerate(seconds, 1):
        with profilekit.track(Stat.TRAIN_STEP):
            now += each
            log(step)

def use_labels(step):
    for label in LABELS:
        with profilekit.track(label), profilekit.track("b"):
            profilekit.record(label, step)

def die():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)
"""
CURVE, TOTAL = "profilekit/time/Train step", "profilekit_totals/time/Train step"
# Train step, and each label with a section inside it.
SECTIONS = 1 + 2 * 8


@pytest.fixture(autouse=True)
def local_only(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("WANDB_", "MLFLOW_")):
            monkeypatch.delenv(name)
    settings = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
        **{f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def execute(programs, imports, source, status, warning=None):
    result = programs.run(PRELUDE + imports + textwrap.dedent(source), timeout=60)
    assert result.returncode == status, result.stderr
    complaints = [line for line in result.stderr.splitlines() if "INFO" not in line]
    assert len(complaints) == bool(warning), result.stderr
    assert (warning or "") in result.stderr


def count(names, prefix):
    return sum(name.startswith(prefix) for name in names)


# Weights & Biases


def records_in(path):
    """A run's file is a LevelDB log: blocks of 32 KiB, which hold records in one or more pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) < 7:
            at += left
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(record)
            record = b""


def read_wandb(path):
    def plain(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    run = SimpleNamespace(rows=[], summary={}, axes={}, status=None)
    for record in records_in(path):
        run.summary.update(plain(record.summary.update))
        if record.HasField("history"):
            run.rows.append(plain(record.history.item))
        elif record.HasField("metric"):
            run.axes[record.metric.name] = record.metric.step_metric
        elif record.HasField("exit"):
            run.status = record.exit.exit_code
    run.curve = [(row["profilekit/step"], row[CURVE]) for row in run.rows if CURVE in row]
    run.own = [(row["_step"], row["loss"]) for row in run.rows if "loss" in row]
    return run


@pytest.fixture
def with_wandb(programs):
    """Runs a program, and returns its W&B runs by id."""
    pytest.importorskip("wandb.proto.wandb_internal_pb2")

    def run(source, status=0):
        execute(programs, "import wandb\nfrom profilekit.integrations.wandb import WandB\n", source, status)
        files = programs.folder.glob("wandb/offline-run-*/*.wandb")
        return {path.stem.removeprefix("run-"): read_wandb(path) for path in files}

    return run


def test_wandb_keeps_the_programs_rows_and_steps(with_wandb):
    runs = with_wandb("""
        def log_twice(step):
            wandb.log({"accuracy": 1}, step=step)
            wandb.log({"loss": step}, step=step)

        for name, log in {
            "plain": lambda step: wandb.log({"loss": step}),
            "stepped": log_twice,
            "committed": lambda step: wandb.log({"loss": step}, step=step, commit=True),
            "labels": use_labels,
        }.items():
            start(WandB())
            with wandb.init(id=name):
                train(log=log)
                profilekit.finish()

        start(WandB())
        train()
        assert wandb.run is None

        start(WandB(), rank=1)
        with wandb.init(id="other-rank"):
            train()
            profilekit.finish()

        start(WandB(wandb.init(mode="disabled")))
        train()
    """)
    assert sorted(runs) == ["committed", "labels", "other-rank", "plain", "stepped"]
    assert runs["plain"].own == [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert runs["stepped"].own == runs["committed"].own == [(1, 1), (2, 2), (3, 3), (4, 4)]
    for run in (runs["plain"], runs["stepped"], runs["committed"]):
        assert run.curve == [(2, 1), (4, 3)]
        assert run.axes[CURVE] == "profilekit/step"
        assert run.summary[TOTAL] == 2
        assert not any(count(row, "profilekit_totals") for row in run.rows)
    labels = runs["labels"]
    assert count(labels.rows[-1], "profilekit/time/") == count(labels.axes, "profilekit/time/") == SECTIONS
    assert count(labels.summary, "profilekit_totals/time/") == SECTIONS
    assert not runs["other-rank"].rows and TOTAL not in runs["other-rank"].summary


def test_wandb_runs_that_end_first_hold_the_totals_of_the_last_report(with_wandb):
    runs = with_wandb("""
        for name in ("active", "given", "torn-down"):
            run = wandb.init(id=name)
            start(WandB(run if name == "given" else None))
            train()
            wandb.teardown() if name == "torn-down" else wandb.finish()
            train()
            profilekit.finish()

        start(WandB())
        wandb.init(id="left-open")  # its exit hook is the later one, and runs first
        train()
    """)
    assert len(runs) == 4
    for run in runs.values():
        assert (run.summary[TOTAL], run.summary["profilekit_totals/step"]) == (2, 4)


def test_wandb_gets_the_totals_on_sigterm(with_wandb):
    source = """
        start(WandB())
        wandb.init(id="killed")
        train((1, 1, 3, 3, 7), lambda step: wandb.log({"loss": step}, step=step))
        die()
    """
    (run,) = with_wandb(source, -signal.SIGTERM).values()
    assert (run.summary[TOTAL], run.status) == (3, 128 + signal.SIGTERM)
    assert (len(run.own), run.curve) == (5, [(2, 1), (4, 3)])


def test_wandb_copies_and_a_child_that_is_killed(with_wandb):
    runs = with_wandb("""
        if sys.argv[1:]:
            start(pickle.load(sys.stdin.buffer))
            train((5,))
            die()

        try:
            WandB("project")
        except TypeError:
            pickle.loads(pickle.dumps(WandB()))
            run = wandb.init(id="shared")
        output = pickle.loads(pickle.dumps(copy.deepcopy(WandB(run))))
        child = subprocess.run([sys.executable, __file__, "child"], input=pickle.dumps(output))
        assert child.returncode == -signal.SIGTERM
        assert run.summary["profilekit_totals/time/Train step"] == 5
        start(output)
        train(log=lambda step: run.log({"loss": step}))
    """)
    assert (runs["shared"].curve, runs["shared"].status) == ([(2, 1), (4, 3)], 0)


# MLflow


@pytest.fixture
def with_mlflow(programs):
    """Runs a program, and returns its MLflow runs by name."""
    mlflow = pytest.importorskip("mlflow")

    def run(source, status=0, warning=None):
        imports = "import mlflow\nfrom profilekit.integrations.mlflow import MLflow\n"
        execute(programs, imports, source, status, warning)
        client = mlflow.MlflowClient(os.environ["MLFLOW_TRACKING_URI"])

        def read(run):
            histories = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
            metrics = {name: [(one.step, one.value) for one in each] for name, each in histories.items()}
            return SimpleNamespace(metrics=metrics, status=run.info.status)

        return {run.info.run_name: read(run) for run in client.search_runs(["0"])}

    return run


@pytest.fixture
def database(monkeypatch, tmp_path):
    """A store that is written from a thread, as a server is."""
    if not all(map(importlib.util.find_spec, ("sqlalchemy", "alembic"))):
        pytest.skip("MLflow's SQLite store needs sqlalchemy and alembic")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.chdir(tmp_path)


def test_mlflow_follows_the_programs_runs_and_makes_none(with_mlflow):
    runs = with_mlflow("""
        start(MLflow())
        with mlflow.start_run(run_name="labels"):
            train(log=lambda step: (use_labels(step), mlflow.log_metric("loss", step, step=10 * step)))
            profilekit.finish()

        start(MLflow())  # the run above ended too early to get any of this
        train()

        start(MLflow())
        with mlflow.start_run(run_name="no-report"):
            train((5,))

        start(MLflow(), rank=1)
        with mlflow.start_run(run_name="other-rank"):
            train()

        start(pickle.loads(pickle.dumps(MLflow(mlflow.MlflowClient().create_run("0", run_name="given")))))
        train()

        try:
            MLflow(mlflow.MlflowClient())
        except TypeError:
            start(output := MLflow())
        with mlflow.start_run(run_name="ended"):
            train()
            pickle.dumps(output)
        train((5, 5))
    """)
    assert sorted(runs) == ["ended", "given", "labels", "no-report", "other-rank"]
    labels = runs["labels"].metrics
    assert labels["loss"] == [(10, 1), (20, 2), (30, 3), (40, 4)]
    assert count(labels, "profilekit/time/") == count(labels, "profilekit_totals/time/") == SECTIONS
    assert labels["profilekit/value/données 損失"] == [(2, 1.5), (4, 3.5)]
    assert "profilekit/time/Train step.a.b" in labels
    for name in ("labels", "given", "ended"):
        assert runs[name].metrics[CURVE] == [(2, 1), (4, 3)]
    assert labels[TOTAL] == runs["given"].metrics[TOTAL] == [(4, 2)]
    assert runs["no-report"].metrics[TOTAL] == [(1, 5)]
    assert (runs["ended"].metrics[TOTAL], runs["ended"].status) == ([(6, 3)], "FINISHED")
    assert not runs["other-rank"].metrics


def test_mlflow_with_a_slow_store_and_on_sigterm(database, with_mlflow):
    source = """
        import sqlite3

        start(MLflow())
        with mlflow.start_run(run_name="slow"):
            lock = sqlite3.connect("mlflow.db")
            lock.execute("BEGIN EXCLUSIVE")
            began = time.monotonic()
            train()
            assert time.monotonic() - began < 2
            profilekit.finish()
            assert time.monotonic() - began < 8
            lock.close()

        start(MLflow())
        with mlflow.start_run(run_name="killed") as run:
            client = mlflow.MlflowClient()
            slow = client.search_runs(["0"], "run_name = 'slow'")[0].info.run_id
            while "profilekit_totals/elapsed" not in client.get_run(slow).data.metrics:
                time.sleep(0.05)
            train((5,))
            die()
    """
    runs = with_mlflow(source, -signal.SIGTERM, warning="MLflow did not answer in 4 s")
    assert sorted(runs) == ["killed", "slow"]
    assert (runs["slow"].metrics[CURVE], runs["slow"].metrics[TOTAL]) == ([(2, 1), (4, 3)], [(4, 2)])
    assert runs["killed"].metrics[TOTAL] == [(1, 5)]
