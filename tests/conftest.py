import os
import signal
import subprocess
import sys
import textwrap

import pytest

import profilekit
from profilekit import _default


def pytest_configure():
    """`nohup` and a shell's `&` ignore these signals, and the tests' programs would inherit that."""
    for number, default in ((signal.SIGHUP, signal.SIG_DFL), (signal.SIGINT, signal.default_int_handler)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, default)


class Clock:
    """A clock that moves only when told to."""

    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make(clock):
    """Makes profilers on the fake clock, silent unless given `outputs`."""
    return lambda **options: profilekit.Profiler(**{"clock": clock, "outputs": [], **options})


@pytest.fixture(autouse=True)
def fresh_default(monkeypatch):
    """Each test meets the library as a new program would."""
    for name in list(os.environ):
        # Unbuffered streams hide faults in signal handlers and at exit.
        if name.startswith(("PROFILEKIT_", "SLURM_")) or name in ("PYTHONUNBUFFERED", "RANK"):
            monkeypatch.delenv(name)
    yield
    _default.reset()


class Programs:
    """Runs source text as a real child process, in the test's own folder."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def write(self, source, name="program.py"):
        path = self.folder / name
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return path

    def start(self, source, *args, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", **options}
        command = [sys.executable, str(self.write(source)), *map(str, args)]
        process = subprocess.Popen(command, cwd=self.folder, env={**os.environ, **(env or {})}, **options)
        self.started.append(process)
        return process

    def run(self, source, *args, timeout=240, **options):
        process = self.start(source, *args, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@pytest.fixture
def programs(tmp_path):
    programs = Programs(tmp_path)
    yield programs
    for process in programs.started:
        with process:
            process.kill()
