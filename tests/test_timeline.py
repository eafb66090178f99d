import json
import os
import threading
import time

import pytest
from test_saved_support import cli, spend, train

import profilekit
from profilekit import Stat


def tracks(folder):
    """Each track's name, with the label, start and length of its events, in seconds from the first."""
    (file,) = folder.glob("*.trace.json")
    events = json.loads(file.read_bytes())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = [event for event in events if event["ph"] == "X"]
    found = {name: [] for name in names.values()}
    for event in slices:
        start = round((event["ts"] - slices[0]["ts"]) / 1e6, 3)
        state = event.get("args", {}).values()
        found[names[event["tid"]]].append((event["name"], start, round(event["dur"] / 1e6, 3), *state))
    return found


def test_a_track_for_each_thread(make, clock, tmp_path):
    profiler = make(dir=tmp_path, trace=True)
    with profiler.track(Stat.TRAIN_STEP):
        spend(profiler, clock, Stat.FORWARD, 1)
        spend(profiler, clock, Stat.BACKWARD, 2)
    thread = threading.Thread(target=spend, args=(profiler, clock, "Upload", 4), name="uploader")
    thread.start()
    thread.join()
    profiler.add_time("Kernel", 0.5)
    profiler.finish()
    assert tracks(tmp_path) == {
        "MainThread": [("Train step", 0, 3), ("Forward", 0, 1), ("Backward", 1, 2)],
        "uploader": [("Upload", 3, 4)],
        "add_time": [("Kernel", 6.5, 0.5)],
    }
    assert profilekit.load(tmp_path).step == 1


def test_overlapping_failed_and_open_sections(make, clock, tmp_path):
    profiler = make(dir=tmp_path, trace=True)
    for verb, key in [(profiler.tic, "a"), (profiler.tic, "b"), (profiler.toc, "a"), (profiler.toc, "b")]:
        verb(key)
        clock.advance(1)
    with pytest.raises(KeyError), profiler.track("lookup"):
        clock.advance(1)
        raise KeyError
    profiler.tic(Stat.CHECKPOINT)
    clock.advance(9)
    profiler.finish()
    assert tracks(tmp_path) == {
        "MainThread": [("a", 0, 2), ("lookup", 4, 1, "failed"), ("Checkpoint", 5, 9, "open")],
        "MainThread (overlap)": [("b", 1, 2)],
    }


def test_only_the_latest_sections_are_kept(make, clock, tmp_path):
    profiler = make(dir=tmp_path, trace=True)
    spend(profiler, clock, "first", 1)
    train(profiler, clock, steps=11_000)
    spend(profiler, clock, "last", 1)
    assert profiler.finish()[Stat.TRAIN_STEP].count == 11_000
    labels = [event[0] for event in tracks(tmp_path)["MainThread"]]
    assert (len(labels), labels[-1], "first" in labels) == (20_000, "last", False)


def test_without_a_folder_it_says_where_the_file_will_be(make, clock, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    profiler = make(trace=True)
    assert capsys.readouterr().err.endswith(f"the timeline will be written to {tmp_path}\n")
    train(profiler, clock, steps=1).finish()
    assert len(os.listdir()) == 1 and len(tracks(tmp_path)["MainThread"]) == 2


def test_a_run_without_a_timeline(make, clock, tmp_path):
    train(make(dir=tmp_path), clock).finish()
    status, _, err = cli("timeline", tmp_path)
    assert status == 2 and "trace=True" in err


def test_the_ranks_join_on_unix_time(make, clock, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        train(make(dir=tmp_path, trace=True), clock, steps=3).finish()
    events = json.loads(cli("timeline", tmp_path).out)["traceEvents"]
    processes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    steps = [event for event in events if event["name"] == "Train step"]
    assert sorted(processes[event["pid"]] for event in steps) == ["rank 0"] * 3 + ["rank 1"] * 3
    assert steps[0]["ts"] / 1e6 == pytest.approx(time.time(), abs=3600)
