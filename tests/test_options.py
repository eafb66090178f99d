import argparse
import dataclasses
import datetime
import json
import pathlib
import signal

import pytest
from pytest import approx

import profilekit
from profilekit import Console, Profiler, Stat


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"total_step": 5}, "unknown option 'total_step'; did you mean 'total_steps'"),
        ({"total_steps": -1}, "total_steps must be at least 1"),
        ({"total_steps": 1.5}, "total_steps must be a whole number"),
        ({"total_steps": "10"}, "total_steps must be a whole number"),
        ({"start_step": -1}, "start_step"),
        ({"every_steps": 0}, "every_steps"),
        ({"every_seconds": -1}, "every_seconds"),
        ({"every_seconds": float("nan")}, "every_seconds"),
        ({"epochs": 3}, "epochs needs steps_per_epoch"),
        ({"epochs": 3, "steps_per_epoch": 10, "total_steps": 31}, "epochs=3.*contradicts total_steps=31"),
        ({"step_on": 3}, "enum member or a string"),
        ({"outputs": ["stdout"]}, "outputs must be callable"),
        ({"outputs": [Console]}, r"write Console\(...\)"),
        ({"on_progress": 1}, "on_progress"),
        ({"config": [1]}, "config must be a mapping"),
        ({"clock": lambda: "now"}, "clock must return seconds"),
        ({"enabled": "no"}, "enabled must be True or False"),
        ({"dir": __file__}, "is a file"),
        ({"signals": []}, r"start\(\) only"),
    ],
)
def test_a_bad_option_raises_at_once_and_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Profiler(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"signals": [signal.SIGKILL]},
        {"signals": [signal.SIGCHLD]},
        {"dump_signal": 999},
        {"stall_seconds": -1},
    ],
)
def test_a_bad_start_leaves_the_run_before_it_alone(options):
    first = profilekit.start(outputs=[])
    with pytest.raises(ValueError, match=next(iter(options))):
        profilekit.start(**options)
    profilekit.step()
    assert (first.snapshot().step, first.snapshot().ending) == (1, None)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        (90, 90),
        (" 90 ", 90),
        ("30s", 30),
        ("5 min", 300),
        ("1h30m", 5400),
        ("1 hour, 30 minutes", 5400),
        ("4H", 14400),
        ("1.5h", 5400),
        ("500ms", 0.5),
        ("2\N{NO-BREAK SPACE}days", 172800),
        ("1-12:00:00", 129600),
        ("1-12", 129600),
        ("2-00:30", 174600),
        ("48:00:00", 172800),
        ("1 day, 0:00:05", 86405),
        (datetime.timedelta(hours=2), 7200),
    ],
)
def test_durations_are_read_as_people_type_them(make, typed, seconds):
    assert make(time_limit=typed).snapshot().deadline.seconds_left == approx(seconds)


@pytest.mark.parametrize(
    "typed", ["12:30", "soon", "1h30", "5 months", "-5s", "1,5h", "", "1h1h", "1:75:00", "1s" * 9999]
)
def test_a_bad_or_ambiguous_duration_is_named(make, typed):
    with pytest.raises(ValueError, match="time_limit") as caught:
        make(time_limit=typed)
    assert typed[:20] in str(caught.value)
    assert ("ambiguous" in str(caught.value)) == (typed == "12:30")


def reported_steps(make, clock, **options):
    reports = []
    profiler = make(outputs=[reports.append], **options)
    for _ in range(12):
        clock.advance(1)
        profiler.step()
    return [report.step for report in reports]


def test_the_environment_sets_the_gap_unless_the_code_does(make, clock, monkeypatch):
    monkeypatch.setenv("PROFILEKIT_EVERY", "5s")
    assert reported_steps(make, clock) == [5, 10]
    assert reported_steps(make, clock, every_steps=6) == [6, 12]
    monkeypatch.setenv("PROFILEKIT_EVERY", "4 steps")
    assert reported_steps(make, clock) == [4, 8, 12]


def test_a_bad_setting_in_the_environment_is_named_and_ignored(make, clock, monkeypatch, capsys):
    monkeypatch.setenv("PROFILEKIT_EVERY", "often")
    assert reported_steps(make, clock) == [2, 5, 10]
    assert "PROFILEKIT_EVERY='often'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("value", "steps"), [("1", 0), ("TRUE", 0), ("0", 1), ("false", 1), ("False ", 1), ("", 1)]
)
def test_the_off_switch_wins_over_the_code(make, monkeypatch, value, steps):
    monkeypatch.setenv("PROFILEKIT_DISABLE", value)
    profiler = make(enabled=True)
    profiler.step()
    assert profiler.snapshot().step == steps


def test_disabled_every_call_still_works(capsys):
    with Profiler(enabled=False, total_steps=5) as profiler:
        assert [profiler.track(Stat.TRAIN_STEP)(abs)(x) for x in profiler.iterate([-1, -2])] == [1, 2]
        profiler.tic("a")
        profiler.record("x", 1)
        profiler.count(samples=1)
        profiler.add_time("x", 1)
        profiler.expect(Stat.EVAL, every_steps=2)
        profiler.load_state_dict(profiler.state_dict())
        assert profiler.toc("a") > 0  # the program may divide by it
    assert (profiler.finish().step, len(profiler.snapshot().sections)) == (0, 0)
    assert "Untracked" in profiler.snapshot().table()
    assert capsys.readouterr() == ("", "")


@dataclasses.dataclass
class Config:
    lr: float = 0.1
    out: pathlib.Path = pathlib.Path("runs")


@pytest.mark.parametrize("config", [Config(), argparse.Namespace(**vars(Config())), vars(Config())])
def test_config_comes_from_a_dataclass_a_namespace_or_a_mapping(make, config):
    assert make(config=config).snapshot().config == {"lr": 0.1, "out": "runs"}


@pytest.mark.parametrize(
    "name",
    "password DB_PASSWORD client_secret api_key apiKey WANDB_API_KEY access_token hf_token hub_token token "  # noqa: SIM905
    "accessToken aws_secret_access_key private-key credentials Authorization".split(),
)
def test_secrets_are_masked_at_any_depth(make, name):
    snapshot = make(config={name: "hunter2", "nested": [{name: {"inner": "hunter2"}}]}).snapshot()
    assert snapshot.config == {name: "***", "nested": [{name: "***"}]}


@pytest.mark.parametrize(
    "name", ["max_tokens", "tokenizer", "eos_token", "pad_token_id", "key_dim", "author", "passes"]
)
def test_other_names_are_not_masked(make, name):
    assert make(config={name: "shown"}).snapshot().config == {name: "shown"}


def test_secrets_inside_text_and_objects_do_not_leak(make):
    class Client:
        def __repr__(self):
            return "Client(hunter2)"

    config = {
        "db": "postgres://me:hunter2@host/db",
        "url": "https://host/?token=hunter2&a=1",
        "client": Client(),
    }
    config["argv"] = ["train.py", "--api-key", "hunter2", "--password=hunter2", "--lr", "0.1"]
    config["nan"], config["itself"] = float("nan"), config
    text = json.dumps(make(config=config).snapshot().to_dict(), allow_nan=False)
    assert "hunter2" not in text
    assert "postgres://me:***@host/db" in text
    assert '"--lr", "0.1"' in text
