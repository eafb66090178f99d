"""With profilekit on, a program must have the status and output that it has with it off."""

import os
import random
import signal
import subprocess
import sys
import textwrap

import pytest

HEAD = """\
import os, signal, sys, threading, time
import profilekit
from profilekit import Stat, track
@track
def work(): return 1
def ready(): print("ready", flush=True)
def kill_self(): os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.fixture
def outcome(programs):
    """Runs a program, and gives its status and streams. One that says `ready` is sent SIGTERM."""

    def run(source, disabled=False, **env):
        env = {"PROFILEKIT_DISABLE": "1" if disabled else "", "PYTHONWARNINGS": "always", **env}
        process = programs.start(HEAD + textwrap.dedent(source), env=env, start_new_session=True)
        try:
            if "ready()" in source:
                assert process.stdout.readline() == "ready\n", process.stderr.read()
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.1)
                process.terminate()
            stdout, stderr = process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        return process.returncode, stdout, stderr

    return run


@pytest.fixture
def same(outcome):
    """Checks a program against itself with profilekit off, and gives what profilekit added."""

    def check(source, **env):
        status, stdout, stderr = outcome(source, **env)
        own, mark, ours = stderr.partition("profilekit: ")
        assert (status, stdout, own) == outcome(source, disabled=True, **env), stderr
        assert "Warning" not in ours and "Traceback" not in ours
        return mark + ours

    return check


SIGNALLED = {
    "a handler chains to the one before": """
        work()
        def save(number, frame):
            print("saved", flush=True)
            if callable(previous): previous(number, frame)
            else: signal.signal(number, signal.SIG_DFL); kill_self()
        previous = signal.signal(signal.SIGTERM, save)
        ready()
        while True: work(); time.sleep(0.01)""",
    "a handler goes only over the default": """
        work(); stop = []
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda *a: stop.append(1))
        ready()
        while not stop: work(); time.sleep(0.01)
        print("saved")""",
    "the signal is blocked around a save": """
        work(); signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        ready(); time.sleep(0.6); print("saved", signal.sigpending(), flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM}); print("too late", flush=True)""",
    "the program waits for the signal": """
        work(); signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        ready(); time.sleep(0.3); print(signal.sigwait({signal.SIGTERM}))""",
    "it is stuck in C after an asyncio loop": """
        import asyncio, hashlib
        work()
        async def main(): asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)
        asyncio.run(main())
        ready(); hashlib.pbkdf2_hmac("sha256", b"a", b"b", 10**9)""",
    "descriptors are closed and reused": """
        work(); os.closerange(3, 4096)
        files = [open(f"data{i}", "wb", buffering=0) for i in range(4)]
        signal.signal(signal.SIGHUP, lambda *a: None); os.kill(os.getpid(), signal.SIGHUP)
        assert not any(os.path.getsize(file.name) for file in files)
        ready(); time.sleep(50)""",
    "nothing runs after the signal": """
        work(); kill_self(); print("too late", flush=True)""",
    "the signal lands on a thread of C's": """
        import ctypes
        work(); libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        libc.pthread_create(ctypes.byref(thread), None, libc.sleep, ctypes.c_void_p(100))
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        ready(); time.sleep(50)""",
    "the first use is in another thread": """
        thread = threading.Thread(target=work); thread.start(); thread.join()
        ready(); time.sleep(50)""",
    "it has used faulthandler for the signal": """
        import faulthandler
        work(); faulthandler.register(signal.SIGTERM, os.open(os.devnull, os.O_WRONLY))
        kill_self(); print("alive", faulthandler.unregister(signal.SIGTERM), flush=True)
        print(faulthandler.unregister(signal.SIGTERM), flush=True); kill_self()""",
    "another thread has tried to set a handler": """
        def attempt():
            try: signal.signal(signal.SIGTERM, print)
            except ValueError: pass
        work(); thread = threading.Thread(target=attempt); thread.start(); thread.join()
        kill_self(); print("too late", flush=True)""",
    "it has forked": """
        work()
        if os.fork() == 0: os._exit(0)
        os.wait(); ready(); time.sleep(50)""",
}


@pytest.mark.parametrize("name", SIGNALLED)
@pytest.mark.slow
def test_signals_act_as_without_us_and_the_totals_come_once(same, name):
    assert same(SIGNALLED[name]).count("Untracked") == 1


def test_a_timeout_that_comes_during_a_fork_is_not_lost_in_the_fork_hooks(outcome):
    status, stdout, _ = outcome("""
        import ctypes, functools
        def alarm(*a): raise TimeoutError
        signal.signal(signal.SIGALRM, alarm)
        os.register_at_fork(before=functools.partial(ctypes.PyDLL(None)["raise"], int(signal.SIGALRM)))
        work()
        try:
            if os.fork() == 0: os._exit(0)
            time.sleep(5)
        except TimeoutError: print("timed out", signal.pthread_sigmask(signal.SIG_BLOCK, []))""")
    assert (status, stdout) == (0, "timed out set()\n")


ORDINARY = {
    "it waits for all threads": """
        work(); threading.Thread(target=work).start()
        while threading.active_count() > 1: time.sleep(0.05)""",
    "it waits for all threads after a logged stall": """
        import logging
        profilekit.start(stall_seconds=0.05, outputs=[profilekit.Log(logging.getLogger("x"))])
        logging.getLogger("x").addHandler(logging.NullHandler())
        profilekit.step(); time.sleep(0.4); print(threading.active_count())""",
    "a pool ends a worker that holds the GIL": """
        import multiprocessing
        def trial():
            with track(Stat.TRAIN_STEP): pass
            sum(range(10**11))
        work()
        with multiprocessing.get_context("fork").Pool(1) as pool: pool.apply_async(trial).wait(0.5)""",
    "no file can be written": """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); print(work())""",
    "no file can be opened": """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); print(work())""",
    "TMPDIR is set later": """
        import tempfile
        work(); os.makedirs("scratch", exist_ok=True); os.environ["TMPDIR"] = os.path.abspath("scratch")
        print(tempfile.gettempdir().endswith("scratch"))""",
    "the first use is at shutdown": """
        class File:
            @track
            def close(self): print("closed")
            def __del__(self):
                self.close(); profilekit.add_time("a", 1); profilekit.count(files=1); profilekit.step()
                print(list(profilekit.iterate([1])), track(lambda: 2)())
        file = File()""",
    "the first use is in an exit hook": """
        import atexit
        atexit.register(lambda: print(work()))""",
    "trio runs": """
        import trio
        work(); trio.run(trio.sleep, 0)""",
    "gevent patches first": """
        from gevent import monkey; monkey.patch_all()
        import gevent
        @track("task")
        def task(): gevent.sleep(0); return work()
        for _ in range(3): print(sum(each.get() for each in [gevent.spawn(task) for _ in range(100)]))
        assert os.environ["PROFILEKIT_DISABLE"] or profilekit.snapshot()["task", "work"].count == 300""",
    "it forks with a thread of its own": """
        work(); done = threading.Event(); threading.Thread(target=done.wait).start()
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            if os.fork() == 0: os._exit(0)
        done.set(); print(len(caught))""",
}


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.slow
def test_a_program_acts_as_without_us(same, name):
    for library in ("trio", "gevent"):
        if f"import {library}" in ORDINARY[name]:
            pytest.importorskip(library)
    same(ORDINARY[name])


# Each prints what it can see. A seeded program is a few of them, in any order.
PIECES = [
    "print(work())",
    "print([x for x in profilekit.iterate(range(3))])",
    "with track(Stat.TRAIN_STEP): profilekit.count(samples=2); profilekit.record(Stat.LOSS, 0.5)",
    "profilekit.start(total_steps=100, every_steps=1, outputs=[lambda report: None])",
    "profilekit.start(outputs=[], dir='runs', dump_signal=signal.SIGUSR1); profilekit.step()",
    "profilekit.start(outputs=[]); profilekit.load_state_dict(profilekit.state_dict())",
    "print([signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)])",
    "print(signal.signal(signal.SIGHUP, signal.SIG_IGN), signal.signal(signal.SIGHUP, signal.SIG_DFL))",
    "print(signal.set_wakeup_fd(-1), signal.pthread_sigmask(signal.SIG_BLOCK, []))",
    "print(threading.active_count(), [thread.name for thread in threading.enumerate()])",
    "print(sorted(os.listdir('/dev/fd')), os.open(os.devnull, os.O_RDONLY))",
    "import tempfile; print(tempfile.tempdir, os.listdir(os.environ['TMPDIR']))",
    "print(sorted(set(os.environ) - {'PROFILEKIT_DISABLE'}), sys.getswitchinterval(), sys.excepthook)",
    "print(len(sys.meta_path), len(sys.path_hooks))",
    "import random; random.seed(1); work(); print(random.random())",
    "import logging; print(logging.root.handlers, sys.gettrace(), sys.getprofile())",
    "import multiprocessing as mp; print(mp.get_start_method(allow_none=True), mp.active_children())",
    "import asyncio; print(asyncio.run(track('task')(asyncio.sleep)(0, 'woken')))",
    "thread = threading.Thread(target=work); thread.start(); thread.join(); time.sleep(0.02)",
    "sys.stdout.flush(); pid = os.fork() or os._exit(3); print(os.waitpid(pid, 0)[1])",
    "sys.stdout.flush(); pid = os.fork() or kill_self(); print(os.waitpid(pid, 0)[1])",
    "import subprocess; print(subprocess.run(['grep', 'Sig[BI]', '/proc/self/status'], stdout=-1).stdout)",
    "try: track('fails')(lambda: 1 / 0)()\nexcept ZeroDivisionError as error: print(repr(error.__context__))",
]
ENDINGS = [
    "",
    "sys.exit(3)",
    "kill_self(); print('too late', flush=True)",
    "os._exit(4)",
    "sys.exit('no data')",
]


@pytest.mark.parametrize("seed", range(12))
def test_seeded_programs_cannot_tell(outcome, tmp_path, seed):
    rng = random.Random(seed)
    lines = [PIECES[0], *rng.sample(PIECES, 14), "sys.stdout.flush()", rng.choice(ENDINGS)]
    (tmp_path / "tmp").mkdir()
    on, off = (
        outcome("\n".join(lines), disabled, TMPDIR=str(tmp_path / "tmp")) for disabled in (False, True)
    )
    assert on[:2] == off[:2], on[2]
    assert off[2] in on[2] and "Warning" not in on[2]


ALARM = """
    import functools
    fired = []
    def plain(number, frame):
        fired.append(1); raise TimeoutError
    def forgetful(number, frame):
        del number, frame
        fired.append(1); raise ValueError
    def once(extra, *arguments):
        signal.signal(signal.SIGALRM, signal.SIG_IGN); fired.append(1); raise RuntimeError
    handlers = [plain, forgetful, functools.partial(once, 1)]

    @track(Stat.TRAIN_STEP)
    def decorated(): sum(range(200))
    def block():
        with track(Stat.TRAIN_STEP), track("inner"): sum(range(200))
    def fetches():
        for _ in profilekit.iterate(range(20)): pass
    @track("items")
    def items(): yield from range(20)
    def generator(): sum(items())
    def repeat(call):
        while not fired: call()

    console = profilekit.Console(open(os.devnull, "w"))
    profilekit.start(total_steps=10**7, every_seconds=0.002, dir="runs", outputs=[console])
    lost = left_open = 0
    for i in range(1500):
        fired.clear(); signal.signal(signal.SIGALRM, handlers[i % 3])
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-4 + i % 17 * 5e-5)
            repeat({})
            lost += 1
        except (TimeoutError, ValueError, RuntimeError): pass
        left_open += profilekit.snapshot().place is not None
    print(lost, left_open)
"""


@pytest.mark.parametrize("loop", ["decorated", "block", "fetches", "generator"])
@pytest.mark.slow
def test_what_a_handler_raises_reaches_the_program_and_leaves_nothing_open(outcome, loop):
    status, stdout, stderr = outcome(ALARM.format(loop), PYTHONWARNINGS="")
    assert (status, stdout, stderr) == (0, "0 0\n", "")


@pytest.mark.parametrize(
    "statement",
    [
        "with track(Stat.TRAIN_STEP): -slow",
        "with track('outer'), track(Stat.TRAIN_STEP): -slow",
        "track(Stat.TRAIN_STEP)(lambda: -slow)()",
        "for _ in profilekit.iterate(map(operator.neg, [slow]), Stat.TRAIN_STEP): pass",
        "for _ in profilekit.iterate((-slow for _ in range(1)), Stat.TRAIN_STEP): pass",
        "for _ in track(Stat.TRAIN_STEP)(lambda: (yield -slow))(): pass",
    ],
)
def test_a_caught_ctrl_c_closes_its_section_with_its_true_time(outcome, statement):
    _, stdout, stderr = outcome(f"""
        import ctypes, operator
        class Slow:
            __neg__ = staticmethod(ctypes.CDLL(None).pause)  # until a signal comes
        slow = Slow()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with track(Stat.TRAIN_STEP): pass
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            {statement}
        except KeyboardInterrupt: pass
        s = profilekit.snapshot()
        print(s.place, s.step, max(each.max for each in s.sections.values() if each.errors) > 0.1)
    """)
    assert stdout == "None 1 True\n", stderr


def test_a_profiler_adds_no_import_hook_and_still_minds_jax(outcome):
    pytest.importorskip("jax")
    _, stdout, stderr = outcome(
        """
        finders = list(sys.meta_path)
        os.environ["PROFILEKIT_DISABLE"] = ""
        own = profilekit.Profiler(outputs=[])
        @own.track
        def double(x):
            own.record("x", x)
            return 2 * x
        print(sys.meta_path == finders)
        import jax
        print(jax.jit(double)(1.0), len(own.snapshot().values))
        """,
        disabled=True,
        PYTHONWARNINGS="",
    )
    assert stdout == "True\n2.0 0\n", stderr


@pytest.mark.skipif(sys.version_info < (3, 12), reason="earlier Pythons do not warn")
def test_a_fork_leaves_the_warning_filters_as_they_were(outcome):
    _, stdout, _ = outcome("""
        import warnings
        work(); before = list(warnings.filters)
        if os.fork() == 0: os._exit(warnings.filters != before)
        print(os.wait()[1], warnings.filters == before)
    """)
    assert stdout == "0 True\n"
