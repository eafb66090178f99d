"""Files of format version 1 must go on loading."""

import json
import pathlib
import pickle

import pytest
from test_saved_support import cli

import profilekit
from profilekit import Stat

FIXTURES = pathlib.Path(__file__).with_name("fixtures")


def test_a_version_1_dump():
    saved = profilekit.load(FIXTURES / "dump-v1.json")
    assert (saved.step, saved.total_steps, saved.elapsed, saved.ending.reason) == (30, 100, 36, "finished")
    assert saved[Stat.TRAIN_STEP, Stat.BACKWARD].percentile(50) == 0.75
    assert (saved[Stat.EVAL].count, saved.background["Upload"].total) == (3, 5)
    assert (saved.values[Stat.LOSS].max, saved.units["samples"], saved.config["lr"]) == (1, 240, 0.001)
    assert saved.ranks.sections[Stat.DATA_LOAD].max == 0.75
    assert (saved.history[0].step, saved.history[0].elapsed) == (1, 1)


def test_files_from_before_about_say_nothing_of_what_ran():
    dump = FIXTURES / "dump-v1.json"
    pickled = pickle.loads((FIXTURES / "objects-e3f3a2d.pickle").read_bytes())["snapshot"]
    for about in (profilekit.load(dump).about, pickled.about):
        assert (about.script, about.arguments, about.versions, about.commit) == ("", (), {}, "")
    for form in ("text", "markdown"):
        shown = cli("show", dump, "--format", form).out
        assert "Untracked" in shown and "Command" not in shown and "What ran" not in shown
    assert "What ran" not in cli("compare", dump, dump).out


def test_a_version_1_state_resumes(make):
    profiler = make()
    profiler.load_state_dict(json.loads((FIXTURES / "state-v1.json").read_bytes()))
    resumed = profiler.snapshot()
    assert (resumed.step, resumed.elapsed, resumed[Stat.DATA_LOAD].total) == (30, 36, 7.5)
    assert resumed.eta == pytest.approx(70 + 6 * 2, rel=0.05)


def test_a_state_can_be_shown_like_a_dump():
    assert "step 30/100" in cli("show", FIXTURES / "state-v1.json").out


def test_unknown_fields_are_ignored_and_absent_ones_take_defaults(tmp_path):
    least = {"format": "profilekit", "version": 1, "step": 4, "elapsed": 2, "foreground": [], "later": {}}
    (tmp_path / "least.json").write_text(json.dumps(least))
    saved = profilekit.load(tmp_path / "least.json")
    assert (saved.step_time, saved.untracked, saved.eta) == (0.5, 2, None)


def test_pickles_of_the_first_release_open(clock, capsys):
    profiler = profilekit.start(clock=clock, outputs=[])
    held = pickle.loads((FIXTURES / "objects-e3f3a2d.pickle").read_bytes())
    saved = held["snapshot"]
    assert (held["stat"], held["default profiler"], held["track"]) == (Stat.EVAL, profiler, profilekit.track)
    assert (saved.step, saved[Stat.DATA_LOAD].percentile(50), saved.ending.reason) == (30, 0.25, "finished")
    assert "Train step" in saved.table()
    assert saved.to_dict()["units"] == {"samples": 240}
    assert pickle.loads(pickle.dumps(saved)) == saved
    assert (held["callable"](2), held["own callable"](3), held["waiting decorator"](abs)(-1)) == (4, 6, 1)
    assert (list(held["iterable"]), list(held["iterator"])) == ([1, 2, 3], [1, 2, 3])
    with held["block"], held["own profiler"].track("elsewhere"):
        pass
    counts = {path[0].label: section.count for path, section in profiler.snapshot().sections.items()}
    assert counts == {"double": 1, "waited": 1, "Data load": 3, "next": 3, "Forward": 1}
    held["log"](saved)
    held["console"](saved)
    assert "finished at step 30/100" in capsys.readouterr().out
