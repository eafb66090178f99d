"""torch.compile and jax.jit."""

import contextlib

import pytest

import profilekit
from profilekit import Stat, track


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return torch


class Graphs(list):
    """A backend that keeps the graphs that it is given."""

    def __call__(self, graph, inputs):
        self.append(graph)
        return graph.forward

    __hash__ = object.__hash__
    __bool__ = lambda self: True  # noqa: E731


@pytest.fixture(params=["default", "own"])
def profiler(request):
    if request.param == "own":
        return profilekit.Profiler(outputs=[lambda snapshot: None], every_steps=2)
    profilekit.start(outputs=[lambda snapshot: None], every_steps=2)
    return profilekit


def test_calls_inside_a_compiled_function_keep_one_graph_and_record_nothing(torch, profiler):
    graphs = Graphs()

    @profiler.track("helper")
    @torch.no_grad()
    def helper(x):
        return x.cos()

    def forward(x):
        with profiler.track(Stat.FORWARD):
            x = x.sin()
            x = x + helper(x)
        profiler.tic("a")
        for scale in profiler.iterate([2, 3]):
            x = x * scale
        profiler.toc("a")
        profiler.record(Stat.LOSS, x.sum())
        profiler.count(samples=len(x))
        profiler.add_time("x", 1.0)
        profiler.step()
        return x

    compiled = torch.compile(forward, backend=graphs, fullgraph=True)
    results = [compiled(torch.ones(3)) for _ in range(5)]
    snapshot = profiler.snapshot()
    assert (len(graphs), len(snapshot.sections), len(snapshot.values)) == (1, 0, 0)
    assert torch.equal(results[-1], forward(torch.ones(3)))
    compiled(torch.ones(3))
    assert len(graphs) == 1


def test_a_users_decorator_around_ours_is_still_compiled(torch):
    @torch.no_grad()
    @track("inner")
    def inner(x):
        return x * 2

    compiled = torch.compile(lambda x: inner(x), backend="eager", fullgraph=True)
    assert not compiled(torch.ones(1, requires_grad=True)).requires_grad


@pytest.mark.parametrize("compile_first", [True, False])
@pytest.mark.parametrize("module", [True, False])
def test_both_orders_count_and_time_steps_with_one_graph(torch, profiler, compile_first, module):
    graphs = Graphs()

    class Model(torch.nn.Module):
        def forward(self, x):
            return x.sin().cos()

    target = Model() if module else lambda x: x.sin().cos()
    decorators = [lambda f: torch.compile(f, backend=graphs, fullgraph=True), profiler.track(Stat.TRAIN_STEP)]
    step = target
    for decorate in decorators if compile_first else decorators[::-1]:
        step = decorate(step)
    for _ in range(6):
        result = step(torch.ones(3))
    snapshot = profiler.snapshot()
    assert (len(graphs), snapshot.step, snapshot[Stat.TRAIN_STEP].count) == (1, 6, 6)
    assert torch.equal(result, target(torch.ones(3)))


def test_many_decorated_functions_share_no_recompile_limit(torch, profiler):
    graphs = Graphs()
    for i in range(12):
        torch.compile(profiler.track("f")(eval(f"lambda x: x + {i}")), backend=graphs, fullgraph=True)(
            torch.ones(1)
        )
    assert (len(graphs), profiler.snapshot()["f"].count) == (12, 12)


def test_a_graph_break_inside_a_block_costs_no_more_graphs(torch, profiler):
    def graphs_with(block):
        def forward(x):
            with block(Stat.FORWARD):
                x = x.sin()
                torch._dynamo.graph_break()
                x = x.cos()
            return x + 1

        torch.compiler.reset()
        graphs = Graphs()
        compiled = torch.compile(forward, backend=graphs)
        for _ in range(3):
            compiled(torch.ones(2))
        return len(graphs)

    assert graphs_with(profiler.track) == graphs_with(lambda key: contextlib.nullcontext()) == 2


@pytest.mark.parametrize("maker", ["profilekit", "profilekit.Profiler()"])
def test_torch_may_be_imported_after_decorating(programs, maker):
    pytest.importorskip("torch")
    result = programs.run(f"""
        import profilekit
        profiler = {maker}
        step = profiler.track(profilekit.Stat.TRAIN_STEP)(lambda x: x.sin())
        import torch
        step = torch.compile(step, backend="eager", fullgraph=True)
        step(torch.ones(1)), step(torch.ones(1))
        print(profiler.snapshot().step)
    """)
    assert result.stdout == "2\n", result.stderr


def test_a_seeded_run_ends_with_the_same_weights(programs):
    pytest.importorskip("torch")
    source = """
        import hashlib, random, sys, numpy, torch
        random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(), torch.nn.Linear(16, 1))
        optimizer = torch.optim.Adam(model.parameters())
        loader = torch.utils.data.DataLoader(torch.randn(256, 8), 16, shuffle=True, num_workers=2)

        def step(x):
            loss = (model(x) * random.random() * numpy.random.rand()).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        record = lambda key, value: None
        if sys.argv[1] == "profiled":
            import profilekit
            profilekit.start(epochs=3, steps_per_epoch=len(loader), every_steps=3, dir="runs")
            step, loader = profilekit.track(profilekit.Stat.TRAIN_STEP)(step), profilekit.iterate(loader)
            record = profilekit.record
        for _ in range(3):
            for x in loader:
                record("loss", step(x))
        print(hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest())
    """
    bare, profiled = programs.run(source, "bare"), programs.run(source, "profiled")
    assert (len(bare.stdout), bare.stdout) == (65, profiled.stdout)
    assert "exit at step 48/48" in profiled.stderr


def test_jax_tracing_records_nothing_and_wait_times_the_result(programs):
    pytest.importorskip("jax")
    result = programs.run("""
        import profilekit
        from profilekit import Stat, track

        with track(Stat.TRAIN_STEP), track("inner"):
            profilekit.count(samples=1)
        import jax

        @track(Stat.TRAIN_STEP, wait=True)
        @jax.jit
        @track(Stat.TRAIN_STEP)
        def step(x):
            with track("inner"):
                profilekit.record("traced", x.sum())
                profilekit.count(samples=1)
                return {"y": jax.lax.fori_loop(0, 30, lambda i, y: jax.numpy.tanh(y @ y), x)}

        x = jax.numpy.ones((400, 400))
        ready = [step(x)["y"].is_ready() for _ in range(3)]
        profilekit.record(Stat.LOSS, step.__wrapped__(x)["y"].mean())
        s = profilekit.snapshot()
        print(ready, s.step, s[Stat.TRAIN_STEP, "inner"].count, s.units["samples"], end=" ")
        print(len(s.values), s.values[Stat.LOSS].last)
    """)
    assert result.stdout == "[True, True, True] 4 1 1 1 1.0\n", result.stderr


def test_wait_on_a_block_is_refused(make):
    with pytest.raises(TypeError, match="sync=True"), make().track("x", wait=True):
        pass


@pytest.mark.parametrize(("version", "notices"), [("2.3.1+cu121", 1), ("2.4.0", 0), ("2.13.0", 0)])
def test_a_torch_that_is_too_old_is_named_once(programs, version, notices):
    result = programs.run(f"""
        import sys, types, profilekit
        sys.modules["torch"] = types.SimpleNamespace(__version__="{version}", compile=None)
        for _ in range(2):
            profilekit.track("work")(int)()
    """)
    assert result.stderr.count(f"torch {version} is older than 2.4") == notices
