import codecs
import enum
import json
import math
import os
import re
import signal
import stat
import sys

import pytest
from test_saved_support import spend, train

import profilekit
from profilekit import Stat

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def test_the_last_dump_equals_the_last_snapshot(make, clock, tmp_path):
    profiler = make(
        dir=tmp_path / "new" / "run", total_steps=200, config={"shift": -1.5, "net": {"depth": 3}}
    )
    final = train(profiler, clock).finish()
    (file,) = (tmp_path / "new" / "run").iterdir()
    assert profilekit.load(file) == profilekit.load(str(file.parent)) == final
    assert final.config["shift"] == -1.5
    assert profilekit.load(file)[Stat.DATA_LOAD].total == pytest.approx(3)


def test_each_report_replaces_the_dump(make, clock, tmp_path):
    train(make(dir=tmp_path, every_steps=10), clock, steps=25)
    saved = profilekit.load(tmp_path)
    assert (saved.step, saved.final, len(os.listdir(tmp_path))) == (20, False, 1)


def test_nothing_is_written_unless_asked(make, clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(make(), clock).finish()
    assert os.listdir() == []


def test_a_later_start_keeps_the_file_of_the_first_use(clock, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFILEKIT_DIR", str(tmp_path))
    monkeypatch.setenv("PROFILEKIT_EVERY", "1 step")
    profilekit.step()
    assert profilekit.load(tmp_path).step == 1
    profilekit.start(outputs=[], rank=3)
    profilekit.step()
    profilekit.finish()
    (name,) = os.listdir(tmp_path)
    assert name.endswith("-rank3.json")
    assert profilekit.load(tmp_path).step == 2


def test_a_second_run_neither_replaces_nor_joins_the_first(make, clock, tmp_path):
    for steps in (30, 20, 10):
        train(make(dir=tmp_path), clock, steps).finish()
    assert [profilekit.load(file).step for file in sorted(tmp_path.iterdir())] == [30, 20, 10]
    assert profilekit.load(tmp_path)[Stat.TRAIN_STEP].count == 10


def test_dumps_are_strict_json(make, clock, tmp_path):
    profiler = make(dir=tmp_path)
    profiler.record("diverged", math.nan)
    profiler.record("reward", -3)
    spend(profiler, clock, "lone \ud800 surrogate", 0)
    profiler.finish()
    (file,) = tmp_path.iterdir()
    assert json.loads(file.read_bytes(), parse_constant=pytest.fail)["version"] == 1
    saved = profilekit.load(file)
    assert math.isnan(saved.values["diverged"].last)
    assert saved.values["reward"].mean == -3
    assert saved["lone \ud800 surrogate"].count == 1


def test_a_clock_that_steps_back_still_gives_a_readable_dump(make, clock, tmp_path):
    profiler = make(dir=tmp_path)
    spend(profiler, clock, Stat.TRAIN_STEP, -5)
    profiler.finish()
    assert profilekit.load(tmp_path)[Stat.TRAIN_STEP].total == 0


def test_loading_needs_no_enum(programs, tmp_path):
    programs.run(
        """
        import enum, profilekit
        Phase = enum.Enum("Phase", {"RENDER": "Render rays"})
        with profilekit.track(Phase.RENDER), profilekit.track(profilekit.Stat.FORWARD):
            pass
        """,
        env={"PROFILEKIT_DIR": "out"},
    )
    assert profilekit.load(tmp_path / "out")["Render rays", Stat.FORWARD].count == 1


def test_a_dump_stops_growing(make, clock, tmp_path):
    profiler = train(make(dir=tmp_path, every_steps=5000), clock, steps=20_000)
    assert 50 < len(profiler.finish().history) <= 200
    assert next(tmp_path.iterdir()).stat().st_size < 30_000


@posix
def test_dumps_get_the_umasks_permissions(make, tmp_path):
    before = os.umask(0o027)
    try:
        make(dir=tmp_path).finish()
    finally:
        os.umask(before)
    assert stat.S_IMODE(next(tmp_path.iterdir()).stat().st_mode) == 0o640


@posix
def test_the_dump_opens_at_any_moment_and_after_sigkill(programs, tmp_path):
    process = programs.start(
        """
        import profilekit
        profilekit.start(dir="out", every_steps=1, outputs=[], config={"pad": ["x" * 1000] * 100})
        profilekit.step()
        print(flush=True)
        while True:
            profilekit.step()
        """
    )
    process.stdout.readline()
    seen = set()
    while len(seen) < 50:
        seen.add(profilekit.load(tmp_path / "out").step)
    process.kill()
    process.wait()
    assert profilekit.load(tmp_path / "out").step >= max(seen)


@posix
def test_sigterm_leaves_the_totals(programs, tmp_path):
    result = programs.run(
        """
        import os, signal, time, profilekit
        profilekit.start(dir="out", outputs=[])
        profilekit.step(7)
        with profilekit.track("Upload"):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
        """
    )
    saved = profilekit.load(tmp_path / "out")
    assert result.returncode == -signal.SIGTERM
    assert (saved.step, saved.ending.reason, saved.ending.place.path[0].label) == (7, "SIGTERM", "Upload")


@posix
def test_a_disk_that_is_full_for_a_while(programs, tmp_path):
    result = programs.run(
        """
        import resource, profilekit
        profilekit.start(dir="out", every_steps=1, outputs=[])
        profilekit.step()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        for _ in range(5):
            profilekit.step()
        print(profilekit.load("out").step)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        """
    )
    assert (result.returncode, result.stdout) == (0, "1\n")
    assert re.fullmatch(r"profilekit: cannot write .* \(File too large\); will keep trying\n", result.stderr)
    saved = profilekit.load(tmp_path / "out")
    assert (saved.step, saved.final, len(os.listdir(tmp_path / "out"))) == (6, True, 1)


def test_nothing_is_first_imported_by_a_dump(programs):
    result = programs.run(
        """
        import sys, profilekit
        profilekit.start(dir="out", trace=True, every_steps=5, outputs=[])
        with profilekit.track(profilekit.Stat.TRAIN_STEP):
            pass
        before = set(sys.modules)
        for _ in range(20):
            with profilekit.track(profilekit.Stat.TRAIN_STEP):
                pass
        profilekit.finish()
        print(sorted(set(sys.modules) - before))
        """
    )
    assert result.stdout == "[]\n"


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_dump_saved_again_by_an_editor(make, clock, tmp_path, mark, encoding):
    final = train(make(config={"note": "größe"}), clock).finish()
    text = json.dumps(final.to_dict(), indent=2, ensure_ascii=False, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "copy.json").write_bytes(mark + text.encode(encoding))
    assert profilekit.load(tmp_path / "copy.json") == final


def test_scalars_give_the_interval_and_then_the_whole_run(make, clock):
    logged = []
    profiler = make(outputs=[lambda snapshot: logged.append(snapshot.scalars())], every_steps=10)
    train(profiler, clock, steps=10, data=0.1, step=0.1)
    train(profiler, clock, steps=10, data=0.3, step=0.1).finish()
    assert logged[1] == pytest.approx(
        {
            "step": 20,
            "elapsed": 6,
            "step_time": 0.4,
            "time/Data load": 0.3,
            "time/Train step": 0.1,
            "value/Loss": 0.5,
            "rate/samples": 80,
        }
    )
    assert logged[2] == pytest.approx(
        {**logged[1], "step_time": 0.3, "time/Data load": 0.2, "rate/samples": 640 / 6}
    )


def test_scalars_hold_the_plan(make, clock):
    scalars = train(make(total_steps=400), clock).snapshot().scalars()
    assert (scalars["progress"], scalars["eta"]) == (0.25, pytest.approx(30, rel=0.02))


def test_scalar_names_are_distinct_and_valid_for_mlflow(make, clock):
    other = enum.Enum("Other", {"STEP": "Train step"})
    keys = [Stat.TRAIN_STEP, other.STEP, "Train step", "a|b", "a?b", "..", "/x/", "x" * 300, "x" * 301, "\n"]
    profiler = make()
    profiler.record("nan", math.nan)
    for seconds, key in enumerate(keys, 1):
        spend(profiler, clock, key, seconds)
        profiler.record(key, seconds)
    names = profiler.finish().scalars()
    times = {name: number for name, number in names.items() if name.startswith("time/")}
    assert sorted(times.values()) == list(range(1, len(keys) + 1))
    assert times["time/Train step"] == 1
    assert "value/nan" not in names
    for name in names:
        assert re.fullmatch(r"[\w./ -]{1,250}", name) and os.path.normpath(name) == name


def test_a_long_scalar_name_fits_in_a_file_name(make):
    profiler = make()
    profiler.record("数" * 200, 1.0)
    assert max(len(name.encode()) for name in profiler.finish().scalars()) <= 250
