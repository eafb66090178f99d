"""Real training with one cause planted, so large that a busy machine cannot hide it."""

import re
import time

import pytest
from test_verdict import quoted

import profilekit
from profilekit import Stat

torch = pytest.importorskip("torch")


class Samples(torch.utils.data.Dataset):
    def __init__(self, length, delay):
        self.length, self.delay = length, delay

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.full((8,), index / self.length)


def slow_start(worker):
    time.sleep(1.5)


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("cause", "statement"),
    [
        ("data", "Data load is"),
        ("epoch start", "Waiting at epoch starts is"),
        ("checkpoint", "Checkpoints are"),
        ("validation data", "Validation is"),
        ("warm-up", r"The model's own work is .* Paid once: 4\.\d+ s of warm-up"),
        ("slowdown", "Steps slowed"),
        ("logging", r"\d+% of the loop is untracked"),
    ],
)
def test_the_planted_cause_comes_first(cause, statement, tmp_path, one_thread):
    def planted(name, seconds):
        return seconds if name == cause else 0

    workers = {"num_workers": 1, "worker_init_fn": slow_start} if cause == "epoch start" else {}
    loader = torch.utils.data.DataLoader(Samples(80, planted("data", 0.015)), batch_size=4, **workers)
    validation = torch.utils.data.DataLoader(Samples(8, planted("validation data", 0.15)), batch_size=4)
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    with profilekit.Profiler(dir=tmp_path, outputs=[]) as profiler:
        step = 0
        for _ in range(3):
            for batch in profiler.iterate(loader):
                with profiler.track(Stat.TRAIN_STEP):
                    optimizer.zero_grad()
                    (model(batch) - batch).square().mean().backward()
                    optimizer.step()
                    time.sleep(
                        0.015 + planted("slowdown", step**2 / 15_000) + planted("warm-up", 4 * (not step))
                    )
                time.sleep(planted("logging", 0.06))
                step += 1
            with profiler.track(Stat.EVAL), torch.no_grad():
                for batch in profiler.iterate(validation):
                    model(batch)
            with profiler.track(Stat.CHECKPOINT):
                torch.save(model.state_dict(), tmp_path / "model.pt")
                time.sleep(planted("checkpoint", 1.2))
    assert re.match(statement, " ".join(quoted(tmp_path)))
