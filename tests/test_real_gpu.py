"""These need a CUDA device."""

import pytest

from profilekit import Profiler, Stat

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def measure(**options):
    x = torch.randn(4096, 4096, device="cuda")
    for _ in range(20):
        x @ x
    torch.cuda.synchronize()
    profiler = Profiler(outputs=[], **options)
    for _ in range(50):
        with profiler.track(Stat.FORWARD):
            for _ in range(5):
                x @ x
    return profiler.finish()


def test_device_time_agrees_with_a_synchronised_measurement():
    by_events, by_sync = measure(), measure(sync=True, device=False)
    assert by_events[Stat.FORWARD].device_total == pytest.approx(by_sync[Stat.FORWARD].total, rel=0.1)
    assert by_events.peak_device_memory >= 4 * 4096**2


def test_recording_never_synchronises():
    loss = torch.ones((), device="cuda")
    profiler = Profiler(outputs=[])
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(20):
            with profiler.track(Stat.TRAIN_STEP):
                profiler.record(Stat.LOSS, loss.add_(1))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert profiler.finish().values[Stat.LOSS].mean == 11.5


def test_graph_capture_survives_tracking(capsys):
    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    profiler = Profiler(outputs=[lambda snapshot: None], every_steps=1)
    with profiler.track(Stat.TRAIN_STEP):
        profiler.record(Stat.LOSS, x.sum())
    with torch.cuda.graph(graph), profiler.track(Stat.TRAIN_STEP):
        x.add_(1)
    graph.replay()
    assert (x.sum().item(), capsys.readouterr().err) == (8, "")


def test_no_context_is_made_for_a_program_that_uses_none(programs):
    result = programs.run("""
        import torch, profilekit
        profilekit.start(sync=True)
        with profilekit.track("work"):
            profilekit.record("x", torch.ones(()))
        profilekit.finish()
        print(torch.cuda.is_initialized())
    """)
    assert result.stdout == "False\n"
