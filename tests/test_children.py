"""Forked and spawned children."""

import json
import os
import tempfile

import pytest

import profilekit

METHODS = ["fork", "spawn", "forkserver"]

WORKERS = """
    import enum, functools, json, multiprocessing, os, sys, tempfile, time
    import profilekit
    from profilekit import Stat, track

    class Part(enum.Enum):
        DECODE = "Decode"

    @track("item")
    def item(i):
        with track(Part.DECODE):
            time.sleep(0.002)
        profilekit.count(images=2)
        profilekit.record("size", float(i))
        return i

    def train(steps):
        for _ in range(steps):
            with track(Stat.DATA_LOAD):
                pass
            with track(Stat.TRAIN_STEP):
                pass

    def left_behind():
        return [name for _, _, names in os.walk(tempfile.gettempdir()) for name in names if name[0].isdigit()]

    context = multiprocessing.get_context(sys.argv[1])
"""


@pytest.fixture
def run(programs):
    """Also checks the status, and that nothing of ours is left in the temporary folder."""

    def run(source, method, *args):
        result = programs.run(WORKERS + source, method, *args, env={"TMPDIR": temporary})
        assert result.returncode == 0, result.stderr
        assert [name for name in os.listdir(temporary) if "profilekit" in name] == []
        return result

    # Not in tmp_path: a loader's socket goes there, and a socket's path has a limit.
    with tempfile.TemporaryDirectory() as temporary:
        yield run


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_terminated_workers_reach_the_parent_under_their_own_paths(run, method):
    result = run(
        """
    if __name__ == "__main__":
        descriptors = []
        for epoch in range(3):
            with track("epoch"), context.Pool(2) as pool:
                pool.map(item, range(10))
                live = profilekit.snapshot()["item"].count
            profilekit.snapshot()
            descriptors.append(len(os.listdir("/dev/fd")))
        s = profilekit.snapshot()
        decode = s.background["item", Part.DECODE]
        print(json.dumps([live, decode.count, decode.percentile(50) >= 0.002, s["item"].units["images"],
            s.values["size"].mean, len(s.foreground), descriptors[2] - descriptors[1], left_behind()]))
    """,
        method,
    )
    assert json.loads(result.stdout) == [30, 30, True, 60, 4.5, 1, 0, []]
    assert result.stderr.count("Untracked") == 1


@pytest.mark.parametrize("method", METHODS)
def test_a_parent_that_only_decorates_still_gets_its_workers_totals(run, method):
    result = run(
        """
    if __name__ == "__main__":
        with context.Pool(2) as pool:
            pool.map(item, range(10))
    """,
        method,
    )
    assert result.stderr.count("Untracked") == 1
    assert [line.split()[:3] for line in result.stderr.splitlines() if "item *" in line] == [
        ["item", "*", "10"]
    ]


@pytest.mark.parametrize("method", METHODS)
def test_an_unguarded_start_does_not_make_each_worker_a_run(run, method):
    result = run(
        """
    profiler = profilekit.start(total_steps=10)

    @profiler.track("held")
    def held(i):
        return i

    if __name__ == "__main__":
        pool = context.Pool(2)
        pool.map(held, range(10))
        pool.close()
        pool.join()
        print(profiler.snapshot()["held"].count)
    """,
        method,
    )
    assert (result.stdout, result.stderr.count("Untracked")) == ("10\n", 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_child_that_steps_or_starts_owns_a_run(run, method):
    result = run(
        """
    def started():
        profilekit.start(total_steps=9)
        train(4)
        with track("save"):
            raise MemoryError

    if __name__ == "__main__":
        train(2)
        for target, args in ((train, [3]), (started, [])):
            child = context.Process(target=target, args=args)
            child.start()
            child.join()
        print(profilekit.snapshot()[Stat.DATA_LOAD].count)
    """,
        method,
    )
    text = result.stderr.replace("exit after Memory", "Memory")  # later Pythons hide a child's exception
    headlines = [line for line in text.splitlines() if line.startswith("profilekit: ")]
    assert [line.split(" after")[0].split(",")[0] for line in headlines] == [
        "profilekit: exit at step 3",
        "profilekit: MemoryError at step 4/9",
        "profilekit: exit at step 2",
    ]
    assert result.stdout == "2\n"


def test_workers_that_outlive_a_run_feed_the_next_afresh(run):
    result = run(
        """
    if __name__ == "__main__":
        with context.Pool(1) as pool:
            for items in (3, 5):
                profilekit.start(outputs=[])
                pool.map(item, range(items))
                print(profilekit.finish()["item"].count)
                pool.map(item, range(7))
    """,
        "spawn",
    )
    assert (result.stdout, result.stderr) == ("3\n5\n", "")


def test_a_rollback_counts_no_worker_twice(run):
    result = run(
        """
    with context.Pool(1) as pool:
        pool.map(item, range(4))
        for _ in range(3):
            profilekit.load_state_dict(profilekit.state_dict())
        pool.map(item, range(1))
    print(profilekit.snapshot()["item"].count)
    """,
        "fork",
    )
    assert result.stdout == "5\n"


def test_a_forked_child_is_not_charged_for_waiting_before_its_run(run):
    result = run(
        """
    now = [0.0]
    profilekit.start(clock=lambda: now[0], outputs=[])

    def trial():
        now[0] += 100
        with profilekit.start(clock=lambda: now[0], outputs=[]) as profiler:
            now[0] += 1
        print(profiler.snapshot().elapsed)

    context.Process(target=trial).start()
    """,
        "fork",
    )
    assert result.stdout == "1.0\n"


def test_a_disabled_parent_has_disabled_workers(run):
    result = run(
        """
    if __name__ == "__main__":
        profilekit.start(enabled=False)
        with context.Pool(1) as pool:
            pool.map(item, range(4))
        print(left_behind())
    """,
        "spawn",
    )
    assert (result.stdout, result.stderr) == ("[]\n", "")


def test_a_bare_fork_neither_reports_nor_touches_the_parents_files(run, tmp_path):
    result = run(
        """
    profilekit.start(dir="runs", every_steps=1, outputs=[lambda snapshot: print(snapshot.step, flush=True)])
    own = profilekit.Profiler(every_seconds=1e-6, outputs=[lambda snapshot: print("own", flush=True)])
    train(1)
    with track("parent"):
        if os.fork() == 0:
            item(1)
            own.step()
            own.finish()
            sys.exit(0)
        os.wait()
    print(profilekit.snapshot()["item"].count, profilekit.load("runs").ending)
    """,
        "fork",
    )
    assert result.stdout == "1\n1 None\n1\n"
    assert len(list((tmp_path / "runs").rglob("*.json"))) == 1


def test_a_workers_files_are_private(run):
    result = run(
        """
    child = context.Process(target=item, args=[1])
    child.start()
    child.join()
    for folder, _, names in os.walk(tempfile.gettempdir()):
        if names:
            print(*(oct(os.stat(os.path.join(folder, name)).st_mode & 0o777) for name in ["", *names]))
    """,
        "fork",
    )
    assert result.stdout == "0o700 0o600\n"


@pytest.mark.parametrize(
    ("method", "persistent"), [("fork", 0), ("fork", 1), ("spawn", 1), ("forkserver", 1)]
)
def test_data_loader_workers_show_which_transform_is_slow(run, method, persistent):
    pytest.importorskip("torch")
    result = run(
        """
    import torch

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 12

        @track
        def __getitem__(self, i):
            return item(i)

    if __name__ == "__main__":
        loader = torch.utils.data.DataLoader(
            Images(), 4, num_workers=2, multiprocessing_context=context,
            persistent_workers=sys.argv[2] == "1", collate_fn=track("collate")(torch.tensor))
        for epoch in range(2):
            for batch in profilekit.iterate(loader):
                profilekit.step()
        s = profilekit.snapshot()
        decode = s.background["__getitem__", "item", Part.DECODE]
        print(decode.count, s["collate"].count, s[Stat.DATA_LOAD].count)
    """,
        method,
        persistent,
    )
    assert (result.stdout, result.stderr.count("Untracked")) == ("24 6 6\n", 1)


def test_more_short_lived_workers_than_descriptors(run):
    result = run(
        """
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    train(1)
    with context.Pool(2, maxtasksperchild=1) as pool:
        pool.map(track("task")(functools.partial(abs)), range(100), 1)
    print(profilekit.finish()["task"].count)
    """,
        "fork",
    )
    assert result.stdout == "100\n"


@pytest.mark.parametrize("method", METHODS)
def test_the_workers_of_a_silent_run_are_silent(run, method):
    result = run(
        """
    if __name__ == "__main__":
        profilekit.start(outputs=[])
        child = context.Process(target=train, args=[3])
        child.start()
        child.join()
    """,
        method,
    )
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.parametrize("method", METHODS)
def test_workers_reach_a_parent_that_has_moved_its_temporary_folder(run, method):
    result = run(
        """
    if __name__ == "__main__":
        train(1)
        os.environ["TMPDIR"] = os.getcwd()
        with context.Pool(1) as pool:
            pool.map(item, range(3))
        print(profilekit.snapshot()["item"].count)
    """,
        method,
    )
    assert result.stdout == "3\n"


@pytest.mark.parametrize("work", ["update", "other"])
@pytest.mark.slow
def test_a_daemon_keeps_the_runs_options_and_its_signals(run, tmp_path, work):
    result = run(
        """
    import signal
    log = profilekit.Console("stdout")
    profilekit.start(total_steps=50, step_on="update", dir="runs", config={"lr": 1}, outputs=[log])
    if os.fork():
        os._exit(0)
    os.setsid()
    if os.fork():
        os._exit(0)
    for _ in range(8):
        with track(sys.argv[2]):
            time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)
    """,
        "fork",
        work,
    )
    saved = profilekit.load(tmp_path / "runs")
    assert (saved.ending.reason, saved.total_steps, saved.config) == ("SIGTERM", 50, {"lr": 1})
    assert (saved[work].count, result.stdout.count("Untracked"), result.stderr) == (8, 1, "")


HELPERS = """
    import subprocess, sys, profilekit
    role, own_steps, helper_steps = sys.argv[1:]
    with profilekit.track(role):
        for _ in range(int(own_steps)):
            profilekit.step()
    if role == "main":
        library = profilekit.Profiler(outputs=[])
        library.step()
        library.finish()
        subprocess.run([sys.executable, __file__, "helper", helper_steps, "0"])
"""


@pytest.mark.parametrize(
    ("own_steps", "helper_steps", "latest"),
    [(20, 0, "main"), (20, 50, "main"), (0, 0, "main"), (0, 9, "helper")],
)
def test_the_folders_run_is_no_helpers_unless_that_does_the_training(
    programs, tmp_path, own_steps, helper_steps, latest
):
    programs.run(HELPERS, "main", own_steps, helper_steps, env={"PROFILEKIT_DIR": "runs"})
    assert latest in profilekit.load(tmp_path / "runs")


def test_a_later_run_with_only_its_own_profiler_is_the_folders_run(programs, tmp_path):
    for source in ("profilekit.step(5)", "with profilekit.Profiler() as own: own.step(7)"):
        programs.run(f"import profilekit\n{source}", env={"PROFILEKIT_DIR": "runs"})
    assert profilekit.load(tmp_path / "runs").step == 7


def test_a_daemons_own_forks_are_its_workers(run):
    result = run(
        """
    profilekit.start(outputs=[])
    if os.fork():
        os._exit(0)
    time.sleep(0.2)
    item(0)
    if os.fork() == 0:
        item(1), time.sleep(0.6), item(2)
        sys.exit()
    os.wait()
    print(profilekit.finish()["item"].count)
    """,
        "fork",
    )
    assert result.stdout == "3\n"


def test_a_helper_that_outlives_the_run_does_not_become_the_folders_run(programs, tmp_path):
    source = """
        import os, subprocess, sys, time, profilekit
        with profilekit.track("work"):
            if sys.argv[1:]:
                print(flush=True), time.sleep(0.5)
            else:
                profilekit.step(20)
                helper = f"{sys.executable} {__file__} helper &"
                subprocess.Popen(helper, shell=True, stdout=subprocess.PIPE).stdout.readline()
    """
    programs.run(source, env={"PROFILEKIT_DIR": "runs"})
    assert (len(os.listdir(tmp_path / "runs")), profilekit.load(tmp_path / "runs").step) == (2, 20)
