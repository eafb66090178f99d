"""Distributed jobs: simulated ones for the arithmetic, and real ones under torchrun."""

import json
import os
import random
import re
import socket
import subprocess
import sys

import pytest
from pytest import approx

import profilekit
from profilekit import Profiler, Stat


@pytest.mark.parametrize(
    ("environment", "options", "prints"),
    [
        ("", {}, True),
        ("RANK=0 LOCAL_RANK=0 WORLD_SIZE=8 SLURM_PROCID=1", {}, True),
        ("RANK=4 LOCAL_RANK=0 WORLD_SIZE=8 SLURM_PROCID=0", {}, False),
        ("NODE_RANK=1 LOCAL_RANK=0", {}, False),
        ("NODE_RANK=1", {}, False),
        ("NODE_RANK=0 LOCAL_RANK=2", {}, False),
        ("NODE_RANK=0 LOCAL_RANK=0", {}, True),
        ("OMPI_COMM_WORLD_RANK=3", {}, False),
        ("PMI_RANK=1", {}, False),
        ("SLURM_PROCID=2", {}, False),
        ("SLURM_PROCID=2", {"rank": 0}, True),
        ("SLURM_PROCID=2 PROFILEKIT_RANK=0", {}, True),
        ("PROFILEKIT_RANK=0", {"rank": 1}, False),
        ("RANK=high", {}, True),
        ("RANK=16", {}, True),
        ("RANK=16 WORLD_SIZE=1", {}, True),
        ("LOCAL_RANK=1", {}, True),
        ("RANK=16 LOCAL_RANK=0 WORLD_SIZE=2", {}, True),
        ("LOCAL_RANK=1 WORLD_SIZE=2", {}, False),
    ],
)
def test_only_global_rank_zero_prints_and_every_rank_records(
    monkeypatch, capsys, environment, options, prints
):
    for setting in environment.split():
        monkeypatch.setenv(*setting.split("="))
    profiler = Profiler(every_steps=1, **options)
    profiler.step()
    assert profiler.finish().step == 1
    assert capsys.readouterr().err.count("Untracked") == prints


def test_another_rank_speaks_in_one_line_when_it_fails(clock, capsys):
    with pytest.raises(MemoryError), Profiler(rank=5, clock=clock) as profiler, profiler.track(Stat.FORWARD):
        clock.advance(2)
        raise MemoryError
    assert capsys.readouterr().err == "profilekit: rank 5: MemoryError after 2.00 s, 2.00 s into Forward\n"


@pytest.fixture
def job(make, clock, monkeypatch, tmp_path):
    """Plays a synchronous job rank by rank. `extra(rank, step)` gives seconds by section."""

    def play(extra, world=4, waits_in=Stat.BACKWARD, keys=(Stat.FORWARD, Stat.BACKWARD), dead=(), state=None):
        rng = random.Random(0)
        parts = [Stat.DATA_LOAD, *keys, None]
        costs = [
            [
                {key: rng.uniform(0.015, 0.025) + extra(rank, step).get(key, 0) for key in parts}
                for rank in range(world)
            ]
            for step in range(100)
        ]
        monkeypatch.setenv("WORLD_SIZE", str(world))
        monkeypatch.setenv("SLURM_JOB_ID", tmp_path.name)
        profilers = []
        for rank in range(world):
            monkeypatch.setenv("RANK", str(rank))
            profilers.append(
                None if rank in dead else make(dir=tmp_path, every_steps=1000, clock=type(clock)())
            )
        for rank, profiler in enumerate(profilers):
            monkeypatch.setenv("RANK", str(rank))
            if state:
                profiler.load_state_dict(state)
            for ranks in costs if profiler else ():
                waiting = max(sum(each.values()) for each in ranks) - sum(ranks[rank].values())
                for key, seconds in ranks[rank].items():
                    if key:
                        profiler.tic(key)
                    profiler._run.settings.clock.advance(seconds + (waiting if key == waits_in else 0))
                    if key:
                        profiler.toc(key)
                profiler.count(samples=10)
                profiler.step()
            if profiler:
                profiler.finish()
        return profilekit.load(tmp_path)

    return play


@pytest.mark.parametrize("world", [2, 8])
@pytest.mark.parametrize(
    ("cause", "name"), [(Stat.DATA_LOAD, "Data load"), (Stat.FORWARD, "Forward"), (None, "untracked code")]
)
def test_the_straggler_is_named_and_not_the_ranks_that_wait(job, world, cause, name):
    merged = job(lambda rank, step: {cause: 0.038 if rank == 1 else 0}, world)
    (excess,) = re.findall(
        rf"^rank 1 is the straggler: \+([\d.]+) ms per step in {name}$", merged.table(), re.M
    )
    assert float(excess) == approx(38, abs=2)
    assert merged.ranks.rates["samples"] == approx(world * merged.rates["samples"])
    finding = merged.findings[0]
    assert finding.text.startswith("Waiting for rank 1 is") and f"{name} on rank 1" in finding.text
    # Without it, ranks still wait for whichever is slowest by chance.
    assert finding.speedup == approx(merged.step_time / job(lambda *_: {}, world).step_time, rel=0.15)


def test_set_up_is_no_part_of_a_ranks_time_per_step(make, clock, monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        with make(dir=tmp_path) as profiler:
            clock.advance(9)
            for _ in range(100):
                with profiler.track(Stat.TRAIN_STEP):
                    clock.advance(0.03)
                clock.advance(0.01)
    assert profilekit.load(tmp_path).ranks.untracked.max == approx(0.01)


@pytest.mark.parametrize(
    ("keys", "waits_in"),
    [((Stat.TRAIN_STEP,), Stat.TRAIN_STEP), ((Stat.FORWARD, Stat.BACKWARD), Stat.FORWARD), (("work",), None)],
)
def test_a_slow_loader_is_found_wherever_the_others_wait(job, keys, waits_in):
    merged = job(lambda rank, step: {Stat.DATA_LOAD: 0.038 if rank == 0 else 0}, 2, waits_in, keys)
    assert re.search(r"rank 0 is the straggler: .* in Data load", merged.table())


def test_a_rank_that_waits_in_an_unknown_section_is_not_blamed(job):
    merged = job(lambda rank, step: {None: 0.038 if rank == 0 else 0}, 2, waits_in="update", keys=("update",))
    assert merged.ranks.straggler is None


def test_with_no_known_collective_the_odd_one_out_is_the_straggler(job):
    merged = job(lambda rank, step: {"update": 0.038 if rank == 2 else 0}, waits_in=None, keys=("update",))
    assert (merged.ranks.straggler.rank, merged.ranks.straggler.seconds) == (2, approx(0.038, rel=0.05))


@pytest.mark.parametrize("one_off", [{}, {Stat.DATA_LOAD: 5}, {None: 5}])
def test_balanced_ranks_get_no_verdict_even_after_a_slow_start(job, one_off):
    merged = job(lambda rank, step: one_off if (rank, step) == (2, 0) else {})
    spread = merged.ranks.sections[Stat.FORWARD]
    assert spread.min <= spread.median <= spread.max == approx(0.02, rel=0.05)
    assert "straggler" not in merged.table()


def test_a_dead_rank_is_listed_and_the_table_does_not_grow(job):
    merged = job(lambda rank, step: {}, world=24, dead=range(1, 12))
    assert "ranks 1, 2, 3, 4, 5, 6, 7, 8 and 3 more are missing" in merged.table()
    assert len(merged.table().splitlines()) < 30


def test_a_straggler_shows_after_every_rank_resumes_from_rank_zeros_state(job, make, clock):
    earlier = make()
    for _ in range(10_000):
        for key in (Stat.DATA_LOAD, Stat.FORWARD, Stat.BACKWARD):
            with earlier.track(key):
                clock.advance(0.02)
        earlier.count(samples=10)
        earlier.step()
    merged = job(lambda rank, step: {Stat.DATA_LOAD: 0.03 * (rank == 1)}, state=earlier.state_dict())
    assert (merged.step, merged.ranks.straggler.rank) == (10_100, 1)
    assert merged.ranks.straggler.seconds == approx(0.03, rel=0.1)
    assert merged.ranks.rates["samples"] == approx(40 / 0.11, rel=0.05)


def test_a_dump_that_names_untracked_code_as_the_cause_opens(job, tmp_path):
    merged = job(lambda rank, step: {None: 0.038 * (rank == 1)})
    (tmp_path / "merged.json").write_text(json.dumps(merged.to_dict()))
    assert profilekit.load(tmp_path / "merged.json").ranks.straggler.path == ()


@pytest.mark.parametrize(
    ("first", "second", "is_one_job"),
    [
        ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_ID=1", False),
        ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1", "SLURM_STEP_ID=1", True),
        ("TORCHELASTIC_RESTART_COUNT=0", "TORCHELASTIC_RESTART_COUNT=1", True),
    ],
    ids=["two sruns at once", "an srun for each node", "agents that count restarts apart"],
)
def test_the_jobs_name(make, monkeypatch, first, second, is_one_job):
    names = []
    for settings in (f"SLURM_JOB_ID=7 RANK=0 WORLD_SIZE=2 {first}", second):
        for setting in settings.split():
            monkeypatch.setenv(*setting.split("="))
        names.append(make().snapshot().job)
    assert (names[0] == names[1]) == is_one_job


def test_each_of_jaxs_hosts_knows_its_rank(programs):
    pytest.importorskip("jax")
    source = """
        import sys, jax, profilekit
        profilekit.step()
        jax.distributed.initialize(f"127.0.0.1:{sys.argv[2]}", 2, int(sys.argv[1]))
        profilekit.step()
    """
    port = free_port()
    first, second = (programs.start(source, rank, port) for rank in (0, 1))
    assert [each.communicate(timeout=200)[1].count("Untracked") for each in (first, second)] == [1, 0]


RESTARTED = """
    import os, sys, time, torch.distributed as dist, profilekit
    launch = sys.argv[2]
    store = dist.TCPStore("127.0.0.1", int(sys.argv[3]), is_master=False)
    # As under torchrun, the store outlives each launch, and our keys in it have no prefix of the launch.
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{launch}", rank=int(sys.argv[1]), world_size=2)
    dist.distributed_c10d._get_default_store = lambda: store
    for _ in range(3):
        profilekit.step()
        dist.barrier()
    if launch == "third" and dist.get_rank() == 1:
        os._exit(1)
    print(profilekit.finish().ranks.missing if dist.get_rank() == 0 else "")
"""


def test_after_a_restart_healthy_ranks_are_heard_and_stale_figures_are_not(programs):
    dist = pytest.importorskip("torch.distributed")
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    missing = []
    for launch, restarts in (("first", "00"), ("second", "01"), ("third", "11")):
        shared = {"TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": "lo"}
        ranks = [
            programs.start(
                RESTARTED, rank, launch, store.port, env={**shared, "TORCHELASTIC_RESTART_COUNT": count}
            )
            for rank, count in enumerate(restarts)
        ]
        missing.append([rank.communicate(timeout=200)[0] for rank in ranks][0])  # noqa: RUF015
    assert missing == ["()\n", "()\n", "(1,)\n"]


DDP = """
    import os, signal, sys, time
    import torch, torch.distributed as dist
    import profilekit
    from profilekit import Stat, track

    profilekit.start(total_steps=40, dir=sys.argv[2] if len(sys.argv) > 2 else None)
    dist.init_process_group("gloo")
    fault = sys.argv[1] if dist.get_rank() == 1 else None
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))

    def batches():
        for i in range(40):
            time.sleep(0.05 if fault == "loader" else 0.005)
            if i == 30 and fault == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if i == 30 and fault == "hung":
                print("hung", os.getpid(), flush=True)
                time.sleep(1000)
            yield torch.ones(8, 4)

    for x in profilekit.iterate(batches()):
        with track(Stat.TRAIN_STEP):
            with track(Stat.FORWARD):
                time.sleep(0.08 if fault == "compute" else 0.04)
                loss = model(x).sum()
            with track(Stat.BACKWARD):
                loss.backward()
        profilekit.count(samples=len(x))
    dist.destroy_process_group()
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def torchrun(programs, *args):
    pytest.importorskip("torch")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    command = [*launcher, f"--master-port={free_port()}", programs.write(DDP), *args]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)


@pytest.mark.parametrize(
    ("fault", "cause"), [("loader", ["Data load"]), ("compute", ["Train step > Forward"]), ("none", [])]
)
def test_a_real_job_gets_the_right_verdict(programs, tmp_path, fault, cause):
    result = torchrun(programs, fault, tmp_path / "runs")
    assert (result.returncode, result.stderr.count("profilekit: ")) == (0, 1), result.stderr
    for text in (result.stderr, profilekit.load(tmp_path / "runs").table()):
        assert re.findall(r"^rank (\d) is the straggler: \+[\d.]+ ms per step in (.*)$", text, re.M) == [
            ("1", name) for name in cause
        ]
        assert "2 ranks, per step" in text
        assert re.search(r"^whole job: [\d.]+ samples/s$", text, re.M)
        assert "missing" not in text


def test_a_killed_rank_is_missing_and_rank_zero_still_reports(programs):
    result = torchrun(programs, "killed")
    (headline,) = re.findall("^profilekit: .*", result.stderr, re.M)
    assert "at step 30/40" in headline
    assert "rank 1 is missing" in result.stderr


def by_hand(programs, fault):
    """With no torchrun, rank 0 hosts the store."""
    pytest.importorskip("torch")
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return [programs.start(DDP, fault, env={**shared, "RANK": str(rank)}) for rank in (0, 1)]


def test_the_verdict_survives_the_store(programs):
    first, second = (process.communicate(timeout=200)[1] for process in by_hand(programs, "loader"))
    assert "rank 1 is the straggler" in first
    assert "missing" not in first
    assert "profilekit" not in second


def test_a_rank_stuck_in_a_collective_still_reports_and_dies(programs):
    first, second = by_hand(programs, "hung")
    while not second.stdout.readline().startswith("hung"):
        assert second.poll() is None
    with pytest.raises(subprocess.TimeoutExpired):
        first.wait(1)
    first.terminate()
    stderr = first.communicate(timeout=20)[1]
    assert re.search(r"^profilekit: SIGTERM at step 30/40.* into Train step > Backward$", stderr, re.M)
    assert (first.returncode, "rank 1 is missing" in stderr) == (-15, True)
