"""What the tests of saved runs share."""

import contextlib
import io
from typing import NamedTuple

from profilekit import Stat
from profilekit._cli import main

HOSTILE = "<script>alert(1)</script> | *x* [a](b) $y$ \x1b[31m\n数据"


class Result(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments, encoding="utf-8"):
    """The command line, without the cost of a new process."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    out.flush()
    return Result(status, out.buffer.getvalue().decode(encoding), err.getvalue())


def spend(profiler, clock, key, seconds):
    with profiler.track(key):
        clock.advance(seconds)


def train(profiler, clock, steps=100, data=0.03, step=0.07):
    for _ in range(steps):
        spend(profiler, clock, Stat.DATA_LOAD, data)
        spend(profiler, clock, Stat.TRAIN_STEP, step)
        profiler.record(Stat.LOSS, 0.5)
        profiler.count(samples=32)
    return profiler


def cells(text, label):
    """The words that follow a label at the start of a line."""
    (line,) = [line for line in text.splitlines() if line.startswith(f"{label}  ")]
    return line.removeprefix(label).split()
