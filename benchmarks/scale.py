"""What grows with the number of sections, what must not grow with the run, and the worst stall.

python benchmarks/scale.py
"""

import dataclasses
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout

import numpy as np
from tabulate import tabulate

import profilekit
from profilekit import Console, Profiler, Stat
from profilekit._analysis.ranks import merge
from profilekit._cli import main as command_line

NOWHERE = open(os.devnull, "w")  # noqa: SIM115


def play(profiler, sections, calls):
    keys = [f"layer {i}" for i in range(sections - 1)]
    for _ in range(calls // sections):
        with profiler.track(Stat.TRAIN_STEP):
            for key in keys:
                with profiler.track(key):
                    pass


def milliseconds(action, before=lambda: None):
    times = []
    for _ in range(7):
        before()
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times) * 1e3:.2f}"


def reading_costs(sections, calls):
    """Each reading finds new samples in every section."""
    with tempfile.TemporaryDirectory() as folder:
        settings = [{"outputs": []}, {"outputs": [Console(NOWHERE)]}, {"outputs": [], "dir": folder}]
        costs = []
        for options in settings:
            profiler = Profiler(total_steps=10**12, every_steps=10**9, step_on=None, **options)
            play(profiler, sections, calls)
            # A step that reaches `every_steps` makes a report.
            read = profiler.snapshot if options is settings[0] else lambda p=profiler: p.step(10**9)
            costs.append(milliseconds(read, before=lambda p=profiler: play(p, sections, 2 * sections)))
        costs.append(milliseconds(lambda: profilekit.load(folder)))
        with redirect_stdout(NOWHERE):
            costs.append(milliseconds(lambda: command_line(["compare", folder, folder])))
    return [sections, f"{calls:,}", *costs]


def worst_stall(sections, steps):
    """The longest calls in a tight loop with no report due. The same loop bare shows the machine's own."""
    worst = {}
    gc.disable()  # a full collection takes longer, and lands on whichever call allocates next
    for name, enabled in (("disabled", False), ("enabled", True)):
        profiler = Profiler(total_steps=10**12, outputs=[], enabled=enabled)
        calls = [
            profiler.track(key)(lambda: None) for key in (*map(str, range(sections - 1)), Stat.TRAIN_STEP)
        ]
        times, clock = np.empty(steps * sections), time.thread_time
        for i in range(len(times)):
            began = clock()
            calls[i % sections]()
            times[i] = clock() - began
        worst[name] = f"{times.max() * 1e3:.2f} ms"
    gc.enable()
    title = f"Longest of {steps * sections:,} calls in {sections} sections"
    return f"{title}: {worst['enabled']} (disabled: {worst['disabled']})"


MEMORY = """
import os, profilekit
from profilekit import Stat, track
profilekit.start(total_steps=10**7, outputs=[profilekit.Console(open(os.devnull, "w"))])
step = track(Stat.TRAIN_STEP)(lambda: profilekit.record(Stat.LOSS, 1.0))
for i in profilekit.iterate(range(1, 10**7 + 1)):
    step()
    profilekit.count(samples=1)
    if i in (10**6, 10**7):
        print(profilekit.snapshot().peak_memory)
"""
IMPORT = "import time; began = time.perf_counter(); import profilekit; print(time.perf_counter() - began)"


def in_new_process(source):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    output = subprocess.check_output([sys.executable, "-c", source], env=environment)
    return [float(number) for number in output.split()]


def merging(world_size):
    profiler = Profiler(outputs=[])
    play(profiler, 10, 20_000)
    final = profiler.finish()
    ranks = [dataclasses.replace(final, rank=rank, world_size=world_size) for rank in range(world_size)]
    return f"Merging {world_size:,} ranks of 10 sections: {milliseconds(lambda: merge(ranks).table())} ms"


def main():
    rows = [reading_costs(sections, calls) for sections in (5, 500) for calls in (10**3, 10**7)]
    headers = ["Sections", "Calls so far", "snapshot()", "Report", "Dump", "load", "compare"]
    print("Milliseconds\n", tabulate(rows, headers, tablefmt="github", disable_numparse=True), sep="\n")
    print(worst_stall(5, 400_000))
    print(worst_stall(500, 10_000))
    early, late = in_new_process(MEMORY)
    print(f"Peak memory after ten million steps, less that after one million: {(late - early) / 1e6:.2f} MB")
    print(
        f"import profilekit: {statistics.median(in_new_process(IMPORT)[0] for _ in range(15)) * 1e3:.1f} ms"
    )
    print(merging(1024))


if __name__ == "__main__":
    main()
