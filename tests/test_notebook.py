"""What a person sees in a real Jupyter kernel."""

import re
import textwrap
import time

import pytest

pytest.importorskip("ipykernel")
manager = pytest.importorskip("jupyter_client.manager")

SET_UP = """
import sys
sys.modules["ipywidgets"] = None  # as if it were not installed
import profilekit
from profilekit import Console, Stat, track

now = 0.0

def steps(count, seconds=1.0):
    global now
    for _ in range(count):
        profilekit.record(Stat.LOSS, 0.5)
        with track(Stat.TRAIN_STEP):
            now += seconds

def start(console, **options):
    profilekit.start(clock=lambda: now, outputs=[console], **options)
"""


class Cell:
    """A cell's outputs, put together as a front end does it."""

    def __init__(self):
        self.messages = 0
        self.printed = {"stdout": "", "stderr": ""}
        self.displays = {}
        self.drawn = []

    def take(self, message):
        kind, content = message["msg_type"], message["content"]
        assert kind != "error", content
        if kind == "stream":
            self.printed[content["name"]] += content["text"]
        elif kind in ("display_data", "update_display_data"):
            name = content["transient"]["display_id"]
            assert (name in self.displays) == (kind == "update_display_data")
            self.displays[name] = content["data"]["text/plain"]
            self.drawn.append(self.displays[name])
        else:
            return
        self.messages += 1


@pytest.fixture(scope="module")
def run_cell():
    kernel, client = manager.start_new_kernel(startup_timeout=120)

    def run(source):
        cell = Cell()
        client.execute_interactive(textwrap.dedent(source), output_hook=cell.take, timeout=120)
        return cell

    try:
        run(SET_UP)
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_the_bar_is_redrawn_in_place_apart_from_prints(run_cell):
    cell = run_cell("""
        start(Console(style="bar"), epochs=2, steps_per_epoch=10)
        for epoch in range(2):
            steps(10)
            print("epoch", epoch)
            with track(Stat.EVAL):
                for batch in profilekit.iterate(range(4)):
                    now += 1
        profilekit.finish();
    """)
    first, second = filter(None, cell.displays.values())
    assert re.fullmatch(r"Epoch 1/2: 100%\|█+\| 10/10, ETA 10s.*, Loss 0.5, .*", first)
    assert second.startswith("Epoch 2/2: 100%|")
    assert any(text.startswith("Epoch 1/2:  50%|") for text in cell.drawn)
    assert any(text.startswith("Eval:  75%|") for text in cell.drawn)
    assert cell.printed["stdout"] == "epoch 0\nepoch 1\n"
    assert cell.printed["stderr"].startswith("profilekit: finished at step 20/20")


def test_the_bar_follows_the_loop_into_a_later_cell(run_cell):
    run_cell("start(Console(style='bar'), total_steps=20); steps(5)")
    (bar,) = run_cell("steps(15); profilekit.finish();").displays.values()
    assert re.match(r"100%\|█+\| 20/20, ETA 0s", bar)


@pytest.mark.parametrize("style", ["rows", "bar"])
def test_a_fast_loop_makes_a_handful_of_writes(run_cell, style):
    source = (
        f"start(Console(style={style!r}), total_steps=100_000); steps(100_000, 2e-5); profilekit.finish();"
    )
    for _ in range(2):
        cell = run_cell(source)
        assert cell.messages <= 10
        assert cell.printed["stderr"].count("profilekit: finished at step 100,000/100,000") == 1


def test_history_appends_plain_rows(run_cell):
    cell = run_cell(
        "start(Console(history=1), total_steps=30, every_steps=10); steps(30); profilekit.finish();"
    )
    text = cell.printed["stderr"]
    assert [line.split()[0] for line in text.splitlines()[:4]] == ["Step", "10/30", "20/30", "30/30"]
    assert not re.search("[\r\x1b]", text)


def test_the_totals_come_with_the_cell_that_completes_the_plan(run_cell):
    assert "profilekit:" not in run_cell("start(Console(), total_steps=20); steps(12)").printed["stderr"]
    last = run_cell("steps(8)\nwith track(Stat.EVAL): now += 3").printed["stderr"]
    assert "profilekit: finished at step 20/20 after 23.0 s" in last and "Eval" in last
    assert run_cell("profilekit.finish();").printed["stderr"] == ""


def test_time_between_cells_is_not_the_loops(run_cell):
    run_cell("start(Console(), total_steps=100); steps(20)")
    run_cell("now += 500  # a cell that records nothing")
    cell = run_cell("steps(20); run = profilekit.finish(); print(run.elapsed, run.step_time, round(run.eta))")
    assert cell.printed["stdout"] == "40.0 1.0 60\n"


def test_waiting_for_the_next_cell_is_left_out_of_real_time_too(run_cell):
    run_cell("import time; profilekit.start(outputs=[]); steps(5); began = time.perf_counter()")
    time.sleep(0.5)
    cell = run_cell("steps(5); print(time.perf_counter() - began - profilekit.finish().elapsed)")
    assert float(cell.printed["stdout"]) > 0.3


def test_a_section_left_open_keeps_the_time_between_cells(run_cell):
    run_cell("start(Console()); steps(2); profilekit.tic('thinking')")
    run_cell("now += 7")
    assert (
        run_cell("print(profilekit.toc('thinking'), profilekit.finish().elapsed)").printed["stdout"]
        == "7.0 9.0\n"
    )
