"""The cost of each call beside codetiming, perf-timer and tqdm, interleaved in one run.

    pip install . codetiming perf-timer torch
    python benchmarks/overhead.py [CASE ...]

profilekit runs with its defaults: reports, ETA and signal handling are on, and the time includes
folding. The cost of the same loop with no timer is subtracted from every figure.
"""

import asyncio
import enum
import multiprocessing
import os
import statistics
import subprocess
import sys
import threading
import time

import codetiming
import torch  # noqa: F401  (users have it imported)
from perf_timer import PerfTimer
from tabulate import tabulate
from tqdm import tqdm

import profilekit
from profilekit import Stat, count, iterate, record, step, tic, toc, track

CALLS, ROUNDS = 20_000, 41
WHOLE = "a program with one call"
NOWHERE = open(os.devnull, "w")  # noqa: SIM115


class Mine(enum.Enum):
    WORK = "Work"


def peer_timer():
    return codetiming.Timer("work", logger=None)


def perf_timer():
    return PerfTimer("work", log_fn=lambda text: None)


def undecorated(function):
    return function


def empty(n):
    for _ in range(n):
        pass


def block(key):
    def loop(n):
        for _ in range(n):
            with track(key):
                pass

    return loop


def peer_block(n):
    timer = codetiming.Timer
    for _ in range(n):
        with timer("work", logger=None):
            pass


def blocks_of_500(n, keys=tuple(f"layer {i}" for i in range(500))):
    for _ in range(n // len(keys)):
        for key in keys:
            with track(key):
                pass


def nested(n, outer=Stat.FORWARD, inner=Mine.WORK):
    for _ in range(n):
        with track(outer), track(inner):
            pass


def peer_nested(n):
    timer = codetiming.Timer
    for _ in range(n):
        with timer("outer", logger=None), timer("inner", logger=None):
            pass


def function(decorator):
    call = decorator(lambda x, y: None)

    def loop(n):
        for i in range(n):
            call(i, i)

    return loop


def method(decorator):
    class Model:
        @decorator
        def forward(self, x):
            pass

    def loop(n):
        model = Model()
        for i in range(n):
            model.forward(i)

    return loop


def generator(decorator):
    @decorator
    def items(n):
        yield from range(n)

    return lambda n: sum(items(n))


def peer_generator(n):
    """Neither peer can decorate a generator, so this times each item by hand."""

    def items(timer=codetiming.Timer):
        for i in range(n):
            with timer("work", logger=None):
                pass
            yield i

    return sum(items())


def coroutine(decorator):
    @decorator
    async def call():
        pass

    async def main(n):
        for _ in range(n):
            await call()

    return lambda n: asyncio.run(main(n))


def iterated(n):
    for _ in iterate(range(n)):
        pass


def tic_toc(n, key=Mine.WORK):
    for _ in range(n):
        tic(key)
        toc(key)


def peer_tic_toc(n):
    timer = peer_timer()
    for _ in range(n):
        timer.start()
        timer.stop()


def recording(n, key=Stat.LOSS):
    for _ in range(n):
        record(key, 0.5)


def counting(n):
    for _ in range(n):
        count(samples=64)


def stepping(n):
    for _ in range(n):
        step()


def peer_stepping(n):
    with tqdm(total=n, file=NOWHERE) as bar:
        for _ in range(n):
            bar.update()


def training(n):
    train_step = track(Stat.TRAIN_STEP)(lambda x, y: None)
    for x in iterate(range(n)):
        train_step(x, x)


def peer_training(n):
    train_step, batches, timer = peer_timer()(lambda x, y: None), iter(range(n)), codetiming.Timer
    with tqdm(total=n, file=NOWHERE) as bar:
        for _ in range(n):
            with timer("load", logger=None):
                x = next(batches)
            train_step(x, x)
            bar.update()


def in_threads(loop):
    def spread(n):
        threads = [threading.Thread(target=loop, args=(n // 8,)) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return spread


def decorated(kind, key):
    peers = {"codetiming": kind(peer_timer()), "perf-timer": kind(perf_timer())}
    return kind(undecorated), kind(track(key)), peers


BY_BLOCK = {"codetiming": peer_block}
# Each case is the loop with no timer, the loop with ours, and the peers' loops.
CASES = {
    "block": (empty, block(Stat.FORWARD), BY_BLOCK),
    "block, own enum": (empty, block(Mine.WORK), BY_BLOCK),
    "block, string": (empty, block("work"), BY_BLOCK),
    "block that is a step": (empty, block(Stat.TRAIN_STEP), BY_BLOCK),
    "block, 500 keys in turn": (empty, blocks_of_500, BY_BLOCK),
    "two nested blocks": (empty, nested, {"codetiming": peer_nested}),
    "decorator": decorated(function, Stat.FORWARD),
    "decorator that is a step": decorated(function, Stat.TRAIN_STEP),
    "method": decorated(method, Stat.FORWARD),
    "generator, per item": (
        generator(undecorated),
        generator(track(Mine.WORK)),
        {"codetiming": peer_generator},
    ),
    "coroutine": (
        coroutine(undecorated),
        coroutine(track(Mine.WORK)),
        {"perf-timer": coroutine(perf_timer())},
    ),
    "iterate": (empty, iterated, BY_BLOCK),
    "tic and toc": (empty, tic_toc, {"codetiming": peer_tic_toc}),
    "record": (empty, recording, {}),
    "count": (empty, counting, {}),
    "step": (empty, stepping, {"tqdm.update": peer_stepping}),
    "iterate and a decorated step": (
        function(undecorated),
        training,
        {"codetiming twice, tqdm": peer_training},
    ),
    "block, eight threads": (
        in_threads(empty),
        in_threads(block(Mine.WORK)),
        {"codetiming": in_threads(peer_block)},
    ),
    "block, in a worker": (empty, block(Mine.WORK), BY_BLOCK),
    "block, disabled": (empty, block(Mine.WORK), BY_BLOCK),
    "decorator, disabled": decorated(function, Stat.FORWARD),
}


def measure(name):
    """A table row. Each round gives one ratio, so that a slow spell hits both sides alike."""
    bare, ours, peers = CASES[name]
    loops = {"bare": bare, "ours": ours, **peers}
    costs = {label: [] for label in loops}
    for turn in range(ROUNDS):
        for label in list(loops)[:: 1 if turn % 2 else -1]:
            began = time.perf_counter()
            loops[label](CALLS)
            costs[label].append((time.perf_counter() - began) / CALLS * 1e9)
        codetiming.Timer.timers.clear()  # it keeps every sample
    net = {
        label: [cost - base for cost, base in zip(costs[label], costs["bare"], strict=True)]
        for label in loops
    }
    row = [name, f"{statistics.median(net['ours']):,.0f} ns"]
    if peers:
        best = min(peers, key=lambda label: statistics.median(net[label]))
        ratio = statistics.median(mine / theirs for mine, theirs in zip(net["ours"], net[best], strict=True))
        row += [best, f"{statistics.median(net[best]):,.0f} ns", f"{ratio:.2f}"]
    return row


PROGRAMS = {
    "bare": "pass",
    "ours": "import profilekit\nprofilekit.track(lambda: None)()",
    "tqdm": "from tqdm import tqdm\nfor _ in tqdm(range(1)): pass",
}


def whole_program():
    """From start to exit, over bare Python: one tracked call and its totals, against one bar."""
    costs = {name: [] for name in PROGRAMS}
    for _ in range(ROUNDS):
        for name, source in PROGRAMS.items():
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", source], stderr=NOWHERE, check=True)
            costs[name].append((time.perf_counter() - began) * 1e3)
    bare, ours, peer = map(statistics.median, costs.values())
    return [
        WHOLE,
        f"{ours - bare:.0f} ms",
        "tqdm",
        f"{peer - bare:.0f} ms",
        f"{(ours - bare) / (peer - bare):.2f}",
    ]


def main():
    rows = []
    for name in sys.argv[1:] or [*CASES, WHOLE]:
        if name == WHOLE:
            rows.append(whole_program())
            continue
        with profilekit.start(
            total_steps=10**9, outputs=[profilekit.Console(NOWHERE)], enabled="disabled" not in name
        ):
            if "worker" in name:
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    rows.append(pool.apply(measure, [name]))
            else:
                rows.append(measure(name))
    headers = ["Call", "profilekit", "Fastest peer", "Its cost", "Ratio"]
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
