"""`profilekit run` as a command: the script must not be able to tell, and the options must work."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import profilekit
from profilekit import Stat

EXAMPLES = Path(__file__).parent.parent / "examples"
RUN = ("-m", "profilekit", "run")

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals")

TORCH = """
import os, signal, sys, time
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 2))
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, env=None):
        command = [sys.executable, *map(str, arguments)]
        # On a busy machine torch's threads spend far longer waiting for each other than working.
        environment = {**os.environ, "OMP_NUM_THREADS": "1", **(env or {})}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def before_totals(stderr):
    return stderr.split("profilekit: ")[0]


@pytest.mark.parametrize("target", [["job/train.py"], ["-m", "job.train"], ["job"]], ids=" ".join)
def test_the_script_sees_what_python_would_show_it(python, tmp_path, target):
    (tmp_path / "job").mkdir()
    for name in ("train.py", "__main__.py"):
        (tmp_path / "job" / name).write_text(
            "import sys, __main__\n"
            "print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)\n"
            "print(sorted(globals()), vars(__main__) is globals(), type(__loader__), type(__builtins__))\n"
        )
    arguments = [*target, "--epochs", "5", "-m", "--", "-h", "two words"]
    alone, timed = python(*arguments), python(*RUN, "--total-steps", 9, *arguments)
    assert (timed.returncode, timed.stdout) == (0, alone.stdout)
    assert "at step 0/9" in timed.stderr


@pytest.mark.parametrize(
    "source",
    [
        "import sys; sys.exit(3)",
        "import sys; sys.exit('no data')",
        "def f():\n    1 / 0\ntry:\n    f()\nexcept Exception as error:\n    raise KeyError(1) from error",
        "raise KeyboardInterrupt",
        "def broken(:",
        "import sys, traceback\nsys.excepthook = lambda *info: traceback.print_tb(info[2])\n1 / 0",
    ],
)
def test_the_same_ending(python, programs, source):
    programs.write(source)
    alone, timed = python("program.py"), python(*RUN, "program.py")
    assert (timed.returncode, before_totals(timed.stderr)) == (alone.returncode, alone.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "cannot open absent.py"),
        (["python3", "program.py"], "leave python3 out"),
        (["env", "program.py"], "a launcher comes first"),
        (["--total-steps", "1.000", "program.py"], "a whole number"),
        (["--every", "often", "program.py"], "--every"),
        (["--epochs", "0", "program.py"], "--epochs"),
        (["--total-steps", "-1", "program.py"], "--total-steps"),
        (["--time-limit", "soon", "program.py"], "--time-limit"),
        (["--dir", "program.py", "program.py"], "is a file"),
    ],
)
def test_wrong_use_is_refused_before_the_script_runs(python, programs, arguments, message):
    programs.write("print('ran')")
    result = python(*RUN, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_options_hold_where_the_scripts_own_start_gives_none(python, programs, tmp_path):
    programs.write("""
        import profilekit
        profilekit.start(epochs=2, steps_per_epoch=10, outputs=[lambda run: print(run.step, end=" ")])
        for _ in range(8):
            profilekit.step()
    """)
    options = ["--total-steps", 7, "--every", "3 steps", "--dir", "out", "--time-limit", "2h"]
    result = python(*RUN, *options, "program.py")
    assert (result.stdout, result.stderr) == ("3 6 8 ", "")
    run = profilekit.load(tmp_path / "out")
    assert run.total_steps == 20
    assert run.deadline.seconds_left == pytest.approx(7200, abs=200)


def test_the_off_switch(python, programs):
    programs.write("print('ran')")
    result = python(*RUN, "--epochs", 2, "program.py", env={"PROFILEKIT_DISABLE": "1"})
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", "")


@needs_torch
def test_the_example(python, tmp_path):
    result = python(*RUN, "--epochs", 3, "--dir", "out", EXAMPLES / "plain_pytorch.py")
    assert result.returncode == 0, result.stderr
    run = profilekit.load(tmp_path / "out")
    assert (run.step, run.total_steps, run.steps_per_epoch) == (300, 300, 100)
    assert [run[key].count for key in (Stat.FORWARD, Stat.EVAL, Stat.CHECKPOINT)] == [300, 3, 3]
    assert (run[Stat.DATA_LOAD].passes, run[Stat.EVAL, Stat.DATA_LOAD].count) == (3, 30)


@needs_torch
def test_a_failure_in_a_module_has_the_scripts_own_traceback(python, programs):
    programs.write(f"""{TORCH}
optimizer = torch.optim.SGD(model.parameters())
with torch.no_grad():
    for x in DataLoader([torch.ones(2), torch.ones(2), torch.ones(3)]):
        try:
            model(x)
        except RuntimeError as error:
            raise ValueError("bad batch") from error
""")
    alone, timed = python("program.py"), python(*RUN, "--every", "1h", "program.py")
    assert (timed.returncode, before_totals(timed.stderr)) == (1, alone.stderr)
    headline = timed.stderr[len(alone.stderr) :].splitlines()[0]
    assert "ValueError" in headline
    assert headline.endswith("Eval > Forward")


@needs_torch
@posix_only
def test_a_signal_names_the_open_section(python, programs):
    programs.write(f"""{TORCH}
class Hangs(IterableDataset):
    def __iter__(self):
        yield torch.ones(2)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(100)

optimizer = torch.optim.SGD(model.parameters())
with torch.no_grad():
    for x in DataLoader(Hangs()):
        model(x)
""")
    result = python(*RUN, "program.py")
    assert result.returncode == -signal.SIGTERM
    (headline,) = (line for line in result.stderr.splitlines() if "SIGTERM" in line)
    assert headline.endswith("Eval > Data load")


@needs_torch
@pytest.mark.parametrize(
    ("data", "plans"),
    [
        # The last two batches of each epoch make no update, which only the first epoch's end shows.
        ("[torch.ones(2)] * 14", [12] * 3 + [9] * 6),
        ("Stream()", [None] * 3 + [9] * 6),
    ],
    ids=["sized", "stream"],
)
def test_epochs_become_steps(python, programs, data, plans):
    programs.write(f"""{TORCH}
import profilekit

class Stream(IterableDataset):
    def __iter__(self):
        return iter([torch.ones(2)] * 14)

loader, optimizer, plans = DataLoader({data}), torch.optim.SGD(model.parameters()), []
for epoch in range(3):
    for index, x in enumerate(loader, 1):
        model(x).sum().backward()
        if index % 4 == 0:
            optimizer.step()
            plans.append(profilekit.snapshot().total_steps)
    with torch.no_grad():
        for x in DataLoader([torch.ones(2)] * 5):
            model(x)
print(plans)
""")
    result = python(*RUN, "--epochs", 3, "program.py")
    assert result.stdout == f"{plans}\n", result.stderr


@needs_torch
def test_compiled_code_keeps_its_graphs_and_results(python, programs, tmp_path):
    programs.write(f"""{TORCH}
from torch._dynamo.utils import counters

graphs = []
def backend(graph, inputs):
    graphs.append([node.op for node in graph.graph.nodes])
    return graph.forward

class Net(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.first, self.second, self.breaks = nn.Linear(2, 2), nn.Linear(2, 2), breaks
        self.second.register_forward_hook(lambda module, inputs, output: output * 2)
    def forward(self, x):
        x = self.first(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.second(x)

whole, broken, in_place, partly = Net(), Net(breaks=True), Net(), Net()
partly.first = torch.compiler.disable(partly.first)
in_place.compile(backend=backend)
models = [
    torch.compile(model, backend=backend, fullgraph=True),
    torch.compile(whole, backend=backend, fullgraph=True),
    torch.compile(broken, backend=backend),
    torch.compile(partly, backend=backend),
    in_place,
]
optimizer = torch.optim.SGD(nn.ModuleList(models).parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)

@torch.compile(backend=backend)
def train_step(x):
    whole(x).sum().backward()
    optimizer.step()

update = torch.compile(optimizer.step, backend=backend)
for x in DataLoader(torch.randn(3, 2)):
    sum(one(x).sum() for one in models).backward()
    update()
    train_step(x)
    schedule.step()
print(graphs, sum(counters["graph_break"].values()), [one(x).tolist() for one in models])
print(torch.fx.symbolic_trace(model).code, torch.jit.trace(model, x)(x).tolist())
""")
    alone, timed = python("program.py"), python(*RUN, "--dir", "out", "program.py")
    assert alone.returncode == 0, alone.stderr
    assert (timed.returncode, timed.stdout) == (0, alone.stdout), timed.stderr
    assert timed.stderr.count("Warning") == alone.stderr.count("Warning")
    run = profilekit.load(tmp_path / "out")
    # Five models in each of three batches and once more, and the JIT's trace.
    assert (run.step, run[Stat.BACKWARD].count, run[Stat.FORWARD].count) == (6, 6, 21)


@needs_torch
def test_planted_delays_with_spawned_workers(python, programs, tmp_path):
    programs.write(f"""{TORCH}
spent = {{"forward": 0.0, "save": 0.0}}

def sleep(name, seconds):
    start = time.perf_counter()
    time.sleep(seconds)
    spent[name] += time.perf_counter() - start

class Items(IterableDataset):
    def __iter__(self):
        return iter([1.0] * 3)

class Slow(nn.Module):
    def forward(self, x):
        sleep("forward", 0.4)
        return x

class Large:
    def __reduce__(self):
        sleep("save", 1.5)
        return int, ()

if __name__ == "__main__":
    slow, weight, waited = Slow(), torch.ones(1, requires_grad=True), 0.0
    loader = DataLoader(Items(), num_workers=1, multiprocessing_context="spawn")
    start = time.perf_counter()
    for x in loader:
        waited += time.perf_counter() - start
        slow(weight).backward()
        start = time.perf_counter()
    waited += time.perf_counter() - start
    torch.save(Large(), "large.pt")
    print(waited, *spent.values())
""")
    result = python(*RUN, "--dir", "out", "program.py")
    assert result.returncode == 0, result.stderr
    run = profilekit.load(tmp_path / "out")
    reported = [run[key].total for key in (Stat.DATA_LOAD, Stat.FORWARD, Stat.CHECKPOINT)]
    assert reported == pytest.approx([float(word) for word in result.stdout.split()], rel=0.05)
    assert run[Stat.DATA_LOAD].count == 3


@needs_torch
@posix_only
def test_under_torchrun_only_rank_0_prints(python, programs):
    programs.write(f"""{TORCH}
torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters())
for x in DataLoader(torch.ones(5, 2)):
    model(x).sum().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
""")
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    result = python(*torchrun, *RUN, "--epochs", 1, "program.py")
    assert result.returncode == 0, result.stderr
    (headline,) = (line for line in result.stderr.splitlines() if line.startswith("profilekit: exit"))
    assert "step 5/5" in headline
