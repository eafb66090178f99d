import enum
import itertools
import json
import random

import pytest
from test_saved_support import HOSTILE, cells, cli, spend, train

from profilekit import Stat


@pytest.fixture
def saved(make, clock, tmp_path):
    """Saves a run in which each section takes the seconds given, or what a function of the step says."""
    names = itertools.count()

    def run(sections, steps=100, **options):
        folder = tmp_path / str(next(names))
        with make(dir=folder, **options) as profiler:
            for step in range(steps):
                for key, seconds in sections.items():
                    spend(profiler, clock, key, seconds(step) if callable(seconds) else seconds)
        return folder

    return run


def test_runs_of_different_lengths_with_new_and_vanished_sections(saved):
    a = saved({Stat.DATA_LOAD: 0.03, "Logging": 0.01, Stat.TRAIN_STEP: 0.06}, config={"lr": 1, "seed": 0})
    b = saved({Stat.DATA_LOAD: 0.06, "EMA": 0.005, Stat.TRAIN_STEP: 0.06}, 700, config={"lr": 2, "seed": 0})
    status, out, _ = cli("compare", a, b)
    assert status == 0
    assert " ".join(cells(out, "Data load")) == "30.0 ms 60.0 ms +30.0 ms +100.0%"
    assert " ".join(cells(out, "Logging")) == "10.0 ms - -10.0 ms gone"
    assert " ".join(cells(out, "EMA")) == "- 5.00 ms +5.00 ms new"
    assert " ".join(cells(out, "Whole step")) == "100 ms 125 ms +25.0 ms +25.0%"
    assert cells(out, "lr") == ["1", "2"] and "seed" not in out
    assert out.endswith("B takes 25.0% more time per step.\n")


@pytest.mark.parametrize(("seconds", "status"), [(0.05, 0), (0.109, 0), (0.11, 0), (0.111, 1)])
def test_fail_above(saved, seconds, status):
    a, b = saved({Stat.TRAIN_STEP: 0.1}), saved({Stat.TRAIN_STEP: seconds})
    result = cli("compare", a, b, "--fail-above", "10%")
    assert result.status == status
    assert result.out.endswith(f"{'over' if status else 'within'} the limit of 10%.\n")


def test_untracked_time_counts(saved, make, clock, tmp_path):
    a = saved({Stat.TRAIN_STEP: 0.1})
    with make(dir=tmp_path / "b") as profiler:
        for _ in range(100):
            clock.advance(0.05)
            train(profiler, clock, steps=1, data=0, step=0.1)
    status, out, _ = cli("compare", a, tmp_path / "b", "--fail-above", "10%")
    assert (status, " ".join(cells(out, "Untracked"))) == (1, "0 s 50.0 ms +50.0 ms")


def test_noise_is_marked(saved):
    def jittery(mean, seed):
        rolls = random.Random(seed)
        return lambda _: rolls.expovariate(1 / mean)

    a = saved({Stat.DATA_LOAD: jittery(0.1, 1), Stat.TRAIN_STEP: 0.100})
    b = saved({Stat.DATA_LOAD: jittery(0.1, 2), Stat.TRAIN_STEP: 0.105})
    c = saved({Stat.DATA_LOAD: jittery(0.3, 3), Stat.TRAIN_STEP: 0.101})
    same, slower = cli("compare", a, b).out, cli("compare", a, c).out
    assert (cells(same, "Data load")[-1], cells(same, "Train step")[-1]) == ("noise", "+5.0%")
    assert cells(slower, "Data load")[-1].endswith("%") and cells(slower, "Train step")[-1] == "noise"


def test_warm_up_does_not_count_against_the_shorter_run(saved):
    sections = {
        Stat.DATA_LOAD: lambda step: 0.52 if step == 30 else 0.02,
        Stat.TRAIN_STEP: lambda step: 0.1 if step else 30.1,
    }
    status, out, _ = cli("compare", saved(sections, 1000), saved(sections, 500), "--fail-above", "1%")
    assert status == 0
    assert cells(out, "Train step")[:4] == ["100", "ms", "100", "ms"]
    assert cells(out, "Data load")[:4] == ["20.5", "ms", "21.0", "ms"]
    assert "30.0 s of A, 30.0 s of B" in out


def test_a_resumed_run_counts_only_its_own_steps(saved):
    out = cli("compare", saved({Stat.TRAIN_STEP: 0.1}), saved({Stat.TRAIN_STEP: 0.1}, start_step=900)).out
    assert out.endswith("B takes the same time per step as A.\n")


def test_an_enum_that_moved_to_another_module(saved):
    old, new = (enum.Enum("Moved", {"RAYS": "Rays"}, module=module) for module in ("train", "nerf.keys"))
    out = cli(
        "compare", saved({old.RAYS: 1, Stat.TRAIN_STEP: 1}), saved({new.RAYS: 2, Stat.TRAIN_STEP: 1})
    ).out
    assert cells(out, "Rays")[-1] == "+100.0%"


def test_labels_stay_text(saved):
    a, b = saved({Stat.TRAIN_STEP: 1}), saved({HOSTILE: 1, Stat.TRAIN_STEP: 1}, config={"x": HOSTILE})
    status, out, _ = cli("compare", a, b, encoding="ascii")
    assert status == 0 and "\x1b" not in out


def test_bad_input_is_status_2_and_never_1(saved, tmp_path):
    good, stepless = saved({Stat.TRAIN_STEP: 1}), saved({"Setup": 1})
    for arguments, cause in [
        ([good, stepless], f"{stepless}: the run has no steps"),
        ([tmp_path / "absent", good], "absent: No such file"),
        ([good, good, "--fail-above", "0.1"], "with its % sign"),
    ]:
        status, out, err = cli("compare", *arguments)
        assert (status, out) == (2, "") and cause in err


@pytest.fixture
def counted(make, clock, tmp_path):
    def run(name, steps, seconds, closing_save=0, **units):
        with make(dir=tmp_path / name) as profiler:
            for _ in range(steps):
                spend(profiler, clock, Stat.TRAIN_STEP, seconds)
                profiler.count(**units)
            spend(profiler, clock, Stat.CHECKPOINT, closing_save)
        return tmp_path / name

    return run


def test_work_per_second_decides_when_both_runs_count_the_same_unit(counted):
    small, large = counted("a", 200, 0.1, samples=8), counted("b", 50, 0.2, samples=32)
    status, out, _ = cli("compare", small, large, "--fail-above", "10%")
    assert status == 0 and "B is 2.0x faster than A, in samples per second" in out
    assert cells(out, "samples/s") == ["80", "160", "+100.0%"]
    assert cli("compare", large, small, "--fail-above", "10%").status == 1
    status, out, _ = cli("compare", small, counted("c", 50, 0.2, tokens=32), "--fail-above", "10%")
    assert status == 1 and "B is 2.0x slower than A, per step" in out


def test_a_closing_save_is_left_out(counted):
    status, out, _ = cli(
        "compare", counted("a", 300, 0.01, 1), counted("b", 100, 0.01, 1), "--fail-above", "1%"
    )
    assert status == 0 and "B takes the same time per step as A" in out
    assert "Paid once, and left out: 1.00 s of A, 1.00 s of B." in out


def test_more_than_two_runs_are_each_judged_against_the_first(saved):
    runs = [saved({Stat.DATA_LOAD: seconds, Stat.TRAIN_STEP: 0.1}) for seconds in (0.1, 0, 0.3)]
    status, out, _ = cli("compare", *runs, "--fail-above", "10%")
    assert status == 1 and " ".join(cells(out, "Whole step")) == "200 ms 100 ms 400 ms"
    assert "B is 2.0x faster than A" in out and "C is 2.0x slower than A" in out
    assert "In A: Data load is 50% of the loop" in out and "In B: The model's own work" in out


@pytest.mark.parametrize(
    ("name", "start"), [("report.md", "## profilekit"), ("report.html", "<!doctype html")]
)
def test_a_report_is_written_in_the_format_that_its_name_says(saved, tmp_path, name, start):
    a, b = saved({HOSTILE: 0.1, Stat.TRAIN_STEP: 0.1}), saved({Stat.TRAIN_STEP: 0.1})
    assert cli("compare", a, b, "-o", tmp_path / name).status == 0
    report = (tmp_path / name).read_text(encoding="utf-8")
    assert report.lower().startswith(start) and "2.0x faster" in report and "<script>alert" not in report
    assert cli("compare", a, b, "--format", name.partition(".")[2]).out == report


@pytest.fixture
def described(saved):
    """A dump with these fields replaced."""

    def run(**fields):
        (file,) = saved({Stat.TRAIN_STEP: 0.1}, steps=5).iterdir()
        file.write_text(json.dumps({**json.loads(file.read_text()), **fields}))
        return file

    return run


ABOUT = {
    "script": "train.py",
    "arguments": ["data", "--seed", "0", "--workers", "5", "model.depth=3"],
    "host": "node17",
    "versions": {"python": "3.12.1", "torch": "2.4.0"},
    "device": "NVIDIA A100",
    "commit": "a" * 40,
}


def test_what_differs_in_what_ran(described, tmp_path):
    changes = {
        "arguments": ["data", "--seed=0", "--workers", "4", "--amp", "model.depth=4"],
        "versions": {"python": "3.12.1", "torch": "2.5.0"},
        "commit": "b" * 40,
    }
    a, b = described(about=ABOUT), described(about=ABOUT | changes)
    out = cli("compare", a, b).out
    assert "Both: train.py on node17, NVIDIA A100\n" in out
    assert (cells(out, "Commit"), cells(out, "torch")) == (["a" * 12, "b" * 12], ["2.4.0", "2.5.0"])
    assert (cells(out, "--workers"), cells(out, "--amp")) == (["5", "4"], ["-", "given"])
    assert cells(out, "model.depth=") == ["3", "4"]
    assert "--seed" not in out and "3.12.1" not in out and "Arguments" not in out
    for name in ("report.md", "report.html"):
        cli("compare", a, b, "-o", tmp_path / name)
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert "node17" in page and "2.5.0" in page and "--workers" in page and "--seed" not in page


def test_a_run_that_did_not_record_what_ran_differs_in_nothing(described):
    out = cli("compare", described(about={}), described(about=ABOUT)).out
    assert "What ran was not recorded for A." in out and "torch" not in out


def test_long_values_show_where_they_differ(described):
    runs = [described(config={"data": f"/{'x' * 60}/{name}/{'y' * 60}"}) for name in ("old", "new")]
    a, b = cells(cli("compare", *runs).out, "data")
    assert "old" in a and "new" in b


@pytest.mark.parametrize("count", [2, 3, 6])
def test_what_ran_stays_text_within_80_columns(described, tmp_path, count):
    abouts = (
        {"script": HOSTILE, "host": HOSTILE * number, "arguments": [f"--{'x' * 90}", HOSTILE * number]}
        for number in range(count)
    )
    runs = [described(about=about) for about in abouts]
    out = cli("compare", *runs, encoding="ascii").out
    assert "\x1b" not in out and max(map(len, out.splitlines()[count:])) <= 80
    for name in ("report.md", "report.html"):
        cli("compare", *runs, "-o", tmp_path / name)
        assert "<script>" not in (tmp_path / name).read_text(encoding="utf-8")


def test_only_the_trainers_settings_that_differ_are_listed(described, tmp_path):
    def trained(**changes):
        trainers = {f"option{number}": 0 for number in range(120)} | changes
        return described(config={**trainers, "lr": 1}, config_from_trainer=list(trainers))

    out = cli("compare", trained(), trained(option7=1)).out
    assert cells(out, "option7") == ["0", "1"] and out.count("option") == 1
    assert "option" not in cli("compare", described(config={"lr": 1}), trained()).out

    runs = trained(), trained(**{f"option{number}": 1 for number in range(50)})
    out = cli("compare", *runs).out
    assert out.count("option") == 12 and "38 more" in out
    cli("compare", *runs, "-o", tmp_path / "report.md")
    assert (tmp_path / "report.md").read_text().count("option") == 50
