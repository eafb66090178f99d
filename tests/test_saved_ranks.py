"""Which dumps in a folder make up its latest run."""

import dataclasses
import json
import os
import time

import pytest
from test_saved_support import cli, train

import profilekit
from profilekit import Stat


@pytest.fixture
def rank(make, clock, tmp_path, monkeypatch):
    """Saves one rank that ran between two Unix times. Its step count marks the launch that it is of."""

    def save(number, size, start, end, steps, data=0.03, **options):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: 1.8e9 + start)
            profiler = make(dir=tmp_path, rank=number)
            patch.setattr(time, "time", lambda: 1.8e9 + end)
            before = set(tmp_path.iterdir())
            final = train(profiler, clock, steps, data).finish()
        (file,) = set(tmp_path.iterdir()) - before
        if size is not None:
            known = dataclasses.replace(final, **{"world_size": size, "job": "#1", **options})
            file.write_text(json.dumps(known.to_dict()))
        return file

    return save


def steps_by_rank(folder):
    rows = [line.split(",") for line in cli("show", folder, "--format", "csv").out.splitlines()]
    return {int(row[0]): int(row[4]) for row in rows if row[1] == "run"}


def test_ranks_are_merged_in_every_format(rank, tmp_path):
    files = [rank(number, 4, 3 - number, 100, 20, data=0.5 if number == 2 else 0.1) for number in range(3)]
    merged = profilekit.load(tmp_path)
    assert (merged.rank, merged.ranks.missing) == (0, (3,))
    assert merged.ranks.sections[Stat.DATA_LOAD].max == pytest.approx(0.5)
    assert profilekit.load(files[1]).ranks is None
    for form in ("text", "markdown", "html"):
        report = cli("show", tmp_path, "--format", form).out
        assert "4 ranks, per step" in report and "rank 3 is missing" in report
    cli("show", tmp_path, "-o", tmp_path / "merged.json")
    assert profilekit.load(tmp_path / "merged.json") == merged


@pytest.mark.parametrize("job", ["#1", None])
@pytest.mark.parametrize(
    ("dumps", "latest"),
    [
        ([(0, 2, 0, 0.2, 1), (1, 2, 0.1, 0.2, 1), (1, 2, 0.3, 0.5, 2), (0, 2, 0.4, 0.5, 2)], {0: 2, 1: 2}),
        (
            [(0, 3, 0, 9, 1), (1, 3, 0, 9, 1), (2, 3, 0, 9, 1), (0, 2, 10, 19, 2), (1, 2, 10, 19, 2)],
            {0: 2, 1: 2},
        ),
        ([(0, 2, 0, 9, 1), (1, 2, 1, 9, 1), (0, 1, 10, 19, 2)], {0: 2}),
        ([(0, 2, 0, 9, 1), (1, 2, 1, 9, 1), (0, 2, 10, 19, 2)], {0: 2}),
        ([(0, 2, 0, 9, 1), (1, 2, 10, 19, 2), (0, 2, 11, 19, 2)], {0: 2, 1: 2}),
        ([(1, 2, 0, 9, 1), (0, 2, 30, 39, 2)], {0: 2}),
        ([(0, 2, 0, 9, 1), (1, 2, 0, 12, 1), (0, 2, 9, 19, 2), (1, 2, 12, 19, 2)], {0: 2, 1: 2}),
        ([(0, 2, 0, 0.1, 2), (1, 2, 1, 1.1, 2)], {0: 2, 1: 2}),
        ([(0, 2, 0, 9000, 2), (1, 2, 600, 9000, 2)], {0: 2, 1: 2}),
    ],
    ids=[
        "two launches in one second",
        "fewer ranks",
        "one process after two",
        "a rank of the new launch died",
        "a rank of the old launch died",
        "each launch lost a rank",
        "two stages of one program",
        "brief ranks that never met",
        "a late starter",
    ],
)
def test_launches_are_never_mixed(rank, tmp_path, dumps, latest, job):
    for dump in dumps:
        rank(*dump, job=job)
    assert steps_by_rank(tmp_path) == latest


def test_jobs_that_ran_at_once(rank, tmp_path):
    for start, (number, steps) in enumerate([(0, 1), (0, 2), (1, 1), (1, 2)]):
        rank(number, 2, start, 100, steps, job=f"job {steps}")
    assert steps_by_rank(tmp_path) == {0: 2, 1: 2}


def test_nameless_jobs_that_ran_at_once_are_refused(rank, tmp_path):
    for start, (number, steps) in enumerate([(0, 1), (0, 2), (1, 1), (1, 2)]):
        rank(number, 2, start, 100, steps)
    with pytest.raises(ValueError, match="give each run its own folder"):
        profilekit.load(tmp_path)


def test_ranks_given_by_hand(rank, tmp_path):
    for start, number in enumerate([2, 1, 0]):
        rank(number, None, start, 100, 5)
    assert profilekit.load(tmp_path).ranks.world_size == 3


def test_a_damaged_rank_is_named_and_missing(rank, tmp_path, capsys):
    damaged = rank(1, 2, 0, 100, 5)
    rank(0, 2, 1, 100, 5)
    os.truncate(damaged, 100)
    assert profilekit.load(tmp_path).ranks.missing == (1,)
    assert f"skipped {damaged}: not JSON" in capsys.readouterr().err


def test_rank_0_keeps_what_it_heard_from_nodes_with_other_disks(rank, tmp_path):
    lead, other = rank(0, 2, 0, 100, 5), rank(1, 2, 0, 100, 5)
    merged = profilekit.load(tmp_path)
    lead.write_text(json.dumps(merged.to_dict()))
    other.unlink()
    assert profilekit.load(tmp_path).ranks == merged.ranks


def test_real_ranks_with_a_late_process_group(programs, tmp_path):
    pytest.importorskip("torch")
    source = """
        import pathlib, sys, profilekit, torch.distributed as dist
        profilekit.start(dir="out", every_steps=1, outputs=[])
        profilekit.step()
        meeting = pathlib.Path("meeting").absolute().as_uri()
        dist.init_process_group("gloo", init_method=meeting, rank=int(sys.argv[1]), world_size=2)
        profilekit.step()
        dist.barrier()
        profilekit.finish()
        dist.destroy_process_group()
        """
    processes = [programs.start(source, number) for number in range(2)]
    assert [process.wait(240) for process in processes] == [0, 0]
    assert sorted(name[-10:] for name in os.listdir(tmp_path / "out")) == ["rank0.json", "rank1.json"]
    assert steps_by_rank(tmp_path / "out") == {0: 2, 1: 2}
