"""The TensorBoard output, read back with TensorBoard's own reader; and adapters that lack their library."""

import runpy
from pathlib import Path

import pytest

import profilekit
from profilekit import Stat
from profilekit.integrations.tensorboard import TensorBoard

EXAMPLE = Path(__file__).parent.parent / "examples" / "tensorboard_output.py"


@pytest.fixture
def read():
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

    def read(folder):
        events = reader.EventAccumulator(str(folder)).Reload()
        return {
            tag: [(one.step, one.value) for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]
        }

    return read


def train(profiler, clock):
    for seconds in (1, 1, 3, 3):
        with profiler.track(Stat.TRAIN_STEP):
            profiler.record(Stat.LOSS, seconds / 2)
            clock.advance(seconds)


def test_a_folder(read, make, clock, tmp_path):
    profiler = make(total_steps=8, every_steps=2, outputs=[TensorBoard(tmp_path / "board")])
    assert not (tmp_path / "board").exists()
    train(profiler, clock)
    curves = read(tmp_path / "board")
    assert curves["profilekit/time/Train step"] == [(2, 1), (4, 3)]
    assert curves["profilekit/value/Loss"] == [(2, 0.5), (4, 1.5)]
    assert curves["profilekit/progress"] == [(2, 0.25), (4, 0.5)]
    profiler.finish()
    final = read(tmp_path / "board")
    assert final["profilekit_totals/time/Train step"] == [(4, 2)]
    assert final["profilekit/time/Train step"] == curves["profilekit/time/Train step"]


def test_a_summary_writer_stays_open(read, make, clock, tmp_path):
    with pytest.importorskip("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer:
        with make(every_steps=2, outputs=[TensorBoard(writer)]) as profiler:
            train(profiler, clock)
        assert read(tmp_path)["profilekit/elapsed"] == [(2, 2), (4, 8)]
        writer.add_scalar("mine", 1, 0)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("target", "error"), [(None, TypeError), ("s3://bucket/runs", ValueError)])
def test_wrong_targets(target, error):
    with pytest.raises(error, match="SummaryWriter"):
        TensorBoard(target)


def test_the_example(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE))
    profilekit.finish()
    assert [step for step, _ in read("runs/example")["profilekit/progress"]] == [20, 40, 60, 80, 100]


def test_a_missing_library_is_named_with_its_extra(programs):
    extras = ("lightning", "transformers", "tensorboard", "wandb", "mlflow")
    source = """
        import importlib, sys

        class Absent:
            def find_spec(self, name, *details):
                if name in ("pytorch_lightning", *sys.argv[1:]):
                    raise ModuleNotFoundError(name=name)

        sys.meta_path.insert(0, Absent())
        for name in sys.argv[1:]:
            try:
                importlib.import_module(f"profilekit.integrations.{name}").TensorBoard("runs")
            except ImportError as error:
                print(error)
    """
    result = programs.run(source, *extras)
    for extra in extras:
        assert f'pip install ".[{extra}]"' in result.stdout, result.stderr
