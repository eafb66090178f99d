"""Reports in files and logs, on a fake clock."""

import contextlib
import enum
import io
import logging
import pickle
import re
import threading
import time
from dataclasses import replace

import pytest
from wcwidth import wcswidth

from profilekit import Console, Log, Snapshot, Stat


@pytest.fixture
def out():
    return io.StringIO()


@pytest.fixture
def spend(clock):
    def spend(profiler, key, seconds):
        with profiler.track(key):
            clock.advance(seconds)

    return spend


@pytest.fixture
def train(spend):
    def train(profiler, steps, seconds=0.75, loss=0.5):
        for _ in range(steps):
            spend(profiler, Stat.DATA_LOAD, 0.25)
            profiler.record(Stat.LOSS, loss)
            profiler.count(samples=32)
            spend(profiler, Stat.TRAIN_STEP, seconds)

    return train


def cells(line):
    return re.split(r"  +", line.strip())


def headers(out):
    return [cells(line) for line in out.getvalue().splitlines() if line.lstrip().startswith("Step ")]


def rows(out):
    """Each row as a mapping from its header's titles."""
    found = []
    for line in out.getvalue().splitlines():
        if line.lstrip().startswith("Step "):
            titles = cells(line)
        elif re.match(r" *\d", line):
            found.append(dict(zip(titles, cells(line), strict=True)))
    return found


def test_each_row_covers_the_interval_since_the_last(make, train, out):
    profiler = make(outputs=[Console(out)], total_steps=1000, every_steps=10)
    train(profiler, 10)
    train(profiler, 10, seconds=1.75, loss=0.125)
    first, second = rows(out)
    assert first.pop("ETA").startswith("16m 30s")
    assert first == {
        "Step": "10/1,000",
        "Done": "1%",
        "Data load": "250 ms",
        "Train step": "750 ms",
        "Loss": "0.5",
        "Samples/s": "32",
    }
    assert (second["Train step"], second["Loss"], second["Samples/s"]) == ("1.75 s", "0.125", "16")


def test_rows_stay_aligned_under_one_header(make, train, out):
    train(make(outputs=[Console(out)], total_steps=2000, every_steps=40), 2000)
    assert len(headers(out)) == 1
    assert len(set(map(len, out.getvalue().splitlines()))) == 1
    assert not re.search("[\r\x1b]", out.getvalue())


def test_a_wider_figure_brings_a_new_header(make, train, out):
    profiler = make(outputs=[Console(out)], total_steps=100, every_steps=1)
    for loss in (0.5, -1.234e-10, 0.5):
        train(profiler, 1, loss=loss)
    lengths = list(map(len, out.getvalue().splitlines()))
    assert lengths[0] == lengths[1] < lengths[2] == lengths[3] == lengths[4]


def test_with_no_total_there_is_elapsed_time_and_no_eta(make, clock, out):
    profiler = make(outputs=[Console(out)], every_steps=4)
    for _ in range(4):
        clock.advance(0.5)
        profiler.count(tokens=1_250_000)
        profiler.step()
    assert rows(out) == [
        {"Step": "4", "Elapsed": "2.00 s", "Per step": "500 ms", "Tokens/s": "2.5M", "ETA": "N/A"}
    ]


def test_large_totals_read_well(make, clock, out):
    profiler = make(outputs=[Console(out)], total_steps=30e9, every_seconds=1)
    clock.advance(6840)
    profiler.step(1_200_000_000)
    (row,) = rows(out)
    assert (row["Step"], row["Done"]) == ("1.2B/30B", "4%")
    assert row["ETA"].startswith("1d 21h 36m")


def test_a_long_epoch_ends_with_a_row(make, train, out):
    train(make(outputs=[Console(out)], epochs=2, steps_per_epoch=4, every_seconds=3), 8)
    steps = [("3/8", "1/2"), ("4/8", "1/2"), ("7/8", "2/2"), ("8/8", "2/2")]
    assert [(row["Step"], row["Epoch"]) for row in rows(out)] == steps


@pytest.mark.parametrize("options", [{}, {"every_seconds": 60}, {"every_steps": 60}])
def test_short_epochs_do_not_flood_the_log(make, train, out, options):
    train(make(outputs=[Console(out)], epochs=900, steps_per_epoch=2, **options), 1800)
    assert 25 <= len(rows(out)) <= 45 and len(headers(out)) <= 2


def test_rows_in_a_file_stay_within_120_columns_unless_columns_are_picked(make, spend, out):
    wide = io.StringIO()
    profiler = make(outputs=[Console(out), Console(wide, show="part*")], every_steps=1, total_steps=50)
    for _ in range(50):
        for index in range(30):
            spend(profiler, f"part {index}", 1 + index)
        profiler.step()
    assert max(map(len, out.getvalue().splitlines())) <= 120 and len(headers(out)) <= 2
    assert "part 29" in out.getvalue() and "part 0" in wide.getvalue()


def test_a_row_says_which_times_are_per_call_under_accumulation(make, spend, out):
    profiler = make(outputs=[Console(out)], every_steps=1)
    for _ in range(3):
        for _ in range(4):
            spend(profiler, Stat.FORWARD, 1)
        spend(profiler, Stat.OPTIMIZER, 2)
        profiler.step()
    assert [(row["Forward/call"], row["Optimizer"]) for row in rows(out)] == [("1.00 s", "2.00 s")] * 3


def test_a_run_that_passes_its_plan_says_so_once(make, train, out):
    profiler = make(outputs=[Console(out)], total_steps=10)
    train(profiler, 10)
    assert "plan" not in out.getvalue()
    train(profiler, 30)
    assert out.getvalue().count("profilekit: the run has passed its plan of 10 steps") == 1


@pytest.mark.parametrize("key", [Stat.EVAL, "sample images"])
def test_an_occasional_section_keeps_its_column(make, train, spend, out, key):
    profiler = make(outputs=[Console(out)], every_steps=1)
    for _ in range(4):
        train(profiler, 20)
        spend(profiler, key, 3)
    label = getattr(key, "value", key)
    assert len(headers(out)) == 2
    assert [row[label] for row in rows(out)[20:22]] == ["3.00 s", "-"]


def test_a_set_up_section_gives_its_column_up(make, train, spend, out):
    profiler = make(outputs=[Console(out)], every_steps=1)
    spend(profiler, "build model", 3)
    train(profiler, 20)
    assert ["build model" in header for header in headers(out)] == [True, False]


def test_equal_labels_are_told_apart_and_background_is_marked(make, train, spend, out):
    phase = enum.Enum("Phase", {"LOAD": "Data load"})
    profiler = make(outputs=[Console(out, show="?*")], every_steps=1)
    with profiler.track(Stat.EVAL):
        spend(profiler, Stat.DATA_LOAD, 2)
    spend(profiler, phase.LOAD, 3)
    spend(profiler, Stat.LOSS, 4)
    profiler.add_time("upload", 5)
    train(profiler, 1)
    expected = {
        "Eval > Data load": "2.00 s",
        "Data load (Phase)": "3.00 s",
        "Data load (Stat)": "250 ms",
        "Loss": "4.00 s",
        "Loss #2": "0.5",
        "upload *": "5.00 s",
    }
    assert expected.items() <= rows(out)[0].items()


def test_a_file_keeps_every_column_that_is_picked(make, spend, out):
    profiler = make(outputs=[Console(out, show="layer *")], every_steps=1)
    for index in range(500):
        spend(profiler, f"layer {index}", 0.001)
    profiler.step()
    (row,) = rows(out)
    assert [row[f"layer {index}"] for index in range(500)] == ["1.00 ms"] * 500


def test_device_time_is_beside_wall_time(make, train, out):
    reports = []
    train(make(outputs=[reports.append], every_steps=2), 2)
    interval = reports[0].interval
    laps = type(interval.sections)(
        {path: replace(lap, device_total=3.0) for path, lap in interval.sections.items()}
    )
    Console(out)(replace(reports[0], interval=replace(interval, sections=laps)))
    assert rows(out)[0]["Train step"] == "750 ms (device 1.50 s)"


@pytest.mark.parametrize(
    ("show", "titles"),
    [
        ("LOSS", ["Loss"]),
        (["train*", "samples"], ["Train step", "Samples/s"]),
        ("*/s", ["Samples/s"]),
        (Stat.DATA_LOAD, ["Data load"]),
        ("acc[5]", ["acc[5]"]),
        ([], []),
    ],
)
def test_show_picks_columns_but_not_totals(make, train, out, show, titles):
    profiler = make(outputs=[Console(out, show=show)], total_steps=10, every_steps=1)
    profiler.record("acc[5]", 1)
    train(profiler, 1)
    assert headers(out) == [["Step", "Done", *titles, "ETA"]]
    totals = profiler.finish().table()
    assert out.getvalue().endswith(totals + "\n")


def test_wide_characters_stay_aligned(make, spend, out):
    profiler = make(outputs=[Console(out)], every_steps=1)
    spend(profiler, "データの読み込み", 1)
    profiler.record("损失", 1)
    profiler.step()
    header, row = out.getvalue().splitlines()
    assert "データの読み込み" in header
    assert wcswidth(header) == wcswidth(row)


@pytest.mark.parametrize("style", ["rows", "table", "line", "bar"])
def test_an_ascii_file_gets_plain_lines_with_no_control_codes(make, train, spend, tmp_path, capsys, style):
    with open(tmp_path / "log", "w", encoding="ascii") as file:
        console = Console(file, style=style, history=2)
        profiler = make(outputs=[console], total_steps=1000, every_steps=5, config={"né\r": "\x1b[2J"})
        spend(profiler, "读\x1b[31m\n", 1)
        train(profiler, 15)
        text = (tmp_path / "log").read_bytes().decode("ascii")  # before closing: it is flushed
    assert re.findall(r"(\d+)/1,000", text) == ["5", "10", "15"]
    assert text.replace("\n", "").isprintable()
    assert text.endswith("\n")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("eta", "margin", "encoding", "text"),
    [
        (582, 25, "utf-8", "9m 42s ± 25s"),
        (582, 25, "ascii", "9m 42s +/- 25s"),
        (582, 0.1, "utf-8", "9m 42s"),
        (3000, 200, "utf-8", "50m 00s ± 3m"),
        (164_160, 7300, "utf-8", "1d 21h 36m ± 2h"),
    ],
)
def test_the_eta_has_its_range(eta, margin, encoding, text):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    Console(stream)(Snapshot(step=1, total_steps=9, eta=eta, eta_range=(eta - margin, eta + margin)))
    assert cells(stream.buffer.getvalue().decode(encoding).splitlines()[1])[-1] == text


@pytest.mark.parametrize(
    ("hours", "ending"),
    [
        (0.9, "ETA 54m 00s"),
        (2.5, "Ends 11:30"),
        (24, "Ends Tue 09:00"),
        (240, "Ends Jan 15 09:00"),
        (1e12, "m"),
    ],
)
def test_long_runs_show_the_finish_time(hours, ending):
    monday_morning = time.mktime((2026, 1, 5, 9, 0, 0, 0, 0, -1))
    assert Snapshot(step=1, total_steps=9, eta=hours * 3600, taken_at=monday_morning).line().endswith(ending)


def test_the_line(make, train, out):
    profiler = make(outputs=[Console(out, style="line")], epochs=2, steps_per_epoch=10, every_steps=10)
    assert profiler.snapshot().line() == "Step 0/20 | 0% | Epoch 1/2 | ETA N/A"
    train(profiler, 20)
    assert out.getvalue().splitlines()[1] == "Step 20/20 | 100% | Epoch 2/2 | 1.00 s/step | ETA 0s"
    endless = make()
    train(endless, 3)
    assert endless.snapshot().line() == "Step 3 | Elapsed 3.00 s | 1.00 s/step | ETA N/A"


def test_the_table_style_keeps_what_encloses_a_shown_section(make, train, spend, out):
    profiler = make(outputs=[Console(out, style="table", show=["forward", "loss"])], every_steps=2)
    with profiler.track(Stat.EVAL):
        spend(profiler, Stat.FORWARD, 2)
    train(profiler, 2)
    assert out.getvalue().splitlines() == [
        "Step 2 | Elapsed 4.00 s | 1.00 s/step | ETA N/A",
        "Section    Calls   Total  Share    Mean     p50     p99     Max",
        "Eval           1  2.00 s  50.0%  2.00 s  2.00 s  2.00 s  2.00 s",
        "  Forward      1  2.00 s  50.0%  2.00 s  2.00 s  2.00 s  2.00 s",
        "",
        "Value  Count  Last  Mean  Min  Max",
        "Loss       2   0.5   0.5  0.5  0.5",
        "",
    ]


@pytest.mark.parametrize("steps", [0, 3])
def test_config_comes_first_and_once_in_each_run(make, train, out, steps):
    console = Console(out)
    for _ in range(2):
        out.seek(out.truncate(0))
        profiler = make(outputs=[console], every_steps=1, config={"lr": 0.1, "db": {"password": "hunter2"}})
        train(profiler, steps)
        profiler.finish()
        assert out.getvalue().startswith("profilekit: config  lr=0.1  db.password=***\n")
        assert out.getvalue().count("lr=") == 1
        assert len(headers(out)) == min(1, steps)


def test_a_long_config_wraps_between_entries(make, out):
    make(outputs=[Console(out)], config={f"option_{index}": index for index in range(40)}).finish()
    assert max(map(len, out.getvalue().splitlines())) <= 80
    assert re.findall(r"option_(\d+)=\1\b", out.getvalue()) == [str(index) for index in range(40)]


@pytest.mark.parametrize(
    ("name", "redirect"), [(None, contextlib.redirect_stderr), ("stdout", contextlib.redirect_stdout)]
)
def test_a_named_stream_is_looked_up_at_each_write(make, train, out, capsys, name, redirect):
    profiler = make(outputs=[Console(name)], every_steps=1)
    train(profiler, 1)
    with redirect(out):
        train(profiler, 1)
    assert [row["Step"] for row in rows(out)] == ["2"]
    assert len("".join(capsys.readouterr()).splitlines()) == 2


def test_the_environment_gives_the_style_unless_the_code_does(make, train, out, monkeypatch, capsys):
    monkeypatch.setenv("PROFILEKIT_STYLE", "Line")
    train(make(outputs=None, every_steps=1), 1)
    assert capsys.readouterr().err.startswith("Step 1 | ")
    train(make(outputs=[Console(out, style="rows")], every_steps=1), 1)
    assert rows(out)[0]["Step"] == "1"


def test_a_bad_style_in_the_environment_is_ignored(make, train, out, monkeypatch, capsys):
    monkeypatch.setenv("PROFILEKIT_STYLE", "fancy")
    train(make(outputs=[Console(out)], every_steps=1), 1)
    assert re.fullmatch(r"profilekit: PROFILEKIT_STYLE .*'fancy'; ignored\n", capsys.readouterr().err)
    assert rows(out)[0]["Step"] == "1"


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"style": "fancy"}, ValueError, "style .*rows, table, line, bar, not 'fancy'"),
        ({"stream": "train.log"}, ValueError, "stream .*'train.log'"),
        ({"stream": 2}, TypeError, "stream .*not 2"),
        ({"stream": io.BytesIO()}, TypeError, "binary"),
        ({"history": 0}, ValueError, "history .*at least 1"),
        ({"history": "3"}, TypeError, "history"),
        ({"show": None}, TypeError, "show .*None"),
        ({"show": ["loss", 3]}, TypeError, "show .*not 3"),
    ],
)
def test_wrong_arguments_name_the_cause(options, error, cause):
    with pytest.raises(error, match=cause):
        Console(**options)


def test_a_console_can_be_pickled_in_mid_run(make, train, capsys):
    console = Console("stdout", style="bar", show="loss")
    train(make(outputs=[console], every_steps=1), 1)
    train(make(outputs=[pickle.loads(pickle.dumps(console))], every_steps=1), 1)
    lines = capsys.readouterr().out.splitlines()
    assert cells(lines[0]) == ["Step", "Elapsed", "Loss", "ETA"]
    assert lines[:2] == lines[2:]


def test_a_file_that_cannot_be_written_is_refused():
    with open(__file__) as file, pytest.raises(ValueError, match="read-only"):
        Console(file)
    with pytest.raises(ValueError, match="closed"):
        Console(file)


def verdicts(out):
    return [line for line in out.getvalue().splitlines() if "time limit" in line]


def test_a_miss_is_said_once_with_the_step_it_will_reach(make, train, out):
    train(make(outputs=[Console(out)], total_steps=1000, time_limit=700.5, every_steps=10), 100)
    assert verdicts(out) == ["profilekit: will miss the time limit by 5m 00s, reaching step 700/1,000"]


def test_the_verdict_is_said_again_when_it_changes(make, train, out):
    profiler = make(outputs=[Console(out)], total_steps=1000, time_limit=1500, every_steps=10)
    train(profiler, 100)
    assert verdicts(out) == ["profilekit: will finish within the time limit, which is 24m 50s away"]
    train(profiler, 300, seconds=2.75)
    assert ["miss" in line for line in verdicts(out)] == [False, True]


@pytest.mark.parametrize(("margin", "most"), [(30, 1), (0, 5)])
def test_a_marginal_verdict_does_not_flap(make, train, out, margin, most):
    profiler = make(total_steps=1000, time_limit=1001)
    train(profiler, 1)
    report, console = profiler.snapshot(), Console(out)
    for index in range(100):
        deadline = replace(report.deadline, fits=index % 3 > 0, overrun=0 if index % 3 else 2, last_step=998)
        console(replace(report, eta_range=(report.eta - margin, report.eta + margin), deadline=deadline))
    assert 1 <= len(verdicts(out)) <= most
    assert "miss" in verdicts(out)[-1]


@pytest.mark.parametrize("logger", ["training", logging.getLogger("training")])
def test_log_gives_one_record_for_each_report(make, train, caplog, logger):
    caplog.set_level(logging.INFO)
    profiler = make(outputs=[Log(logger)], total_steps=20, every_steps=10, config={"warm-up": "5%s"})
    train(profiler, 20)
    totals = profiler.finish().table()
    assert {(record.name, record.levelname) for record in caplog.records} == {("training", "INFO")}
    config, first, second, last = caplog.messages
    assert config == "profilekit: config  warm-up=5%s"
    assert " | ETA 10s" in first
    assert second == (
        "Step 20/20 | 100% | 1.00 s/step | Data load 250 ms | Train step 750 ms | Loss 0.5"
        " | Samples/s 32 | ETA 0s"
    )
    assert last == totals


def test_log_warns_of_a_miss(make, train, caplog):
    train(make(outputs=[Log()], total_steps=100, time_limit=50, every_steps=10), 30)
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("profilekit", "WARNING")
    assert "will miss the time limit by 50s" in record.message


@pytest.mark.slow
def test_log_does_not_wait_for_ever_on_a_stuck_handler(make, out, capsys):
    logger, handler = logging.Logger("stuck"), logging.StreamHandler(out)
    logger.addHandler(handler)
    profiler = make(outputs=[Log(logger)])
    with handler.lock:
        finisher = threading.Thread(target=profiler.finish)
        finisher.start()
        finisher.join()
    assert "stuck in a log handler" in capsys.readouterr().err


def test_log_needs_a_logger():
    with pytest.raises(TypeError, match=r"logger .*not 20"):
        Log(logging.INFO)
