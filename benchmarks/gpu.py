"""Device times from events beside a sync at each section: how true they are, and what they cost.

    python benchmarks/gpu.py

Needs a CUDA device. Each step is about 10 ms of matrix products, in five sections.
"""

import statistics
import sys
import time

import torch
from tabulate import tabulate

from profilekit import Profiler

STEPS, ROUNDS, STEP_SECONDS = 100, 9, 0.010
SHARES = {"embed": 0.1, "forward": 0.25, "loss": 0.1, "backward": 0.4, "update": 0.15}
MODES = {"bare": {"enabled": False}, "events": {}, "sync": {"sync": True, "device": False}}


def timed(work):
    torch.cuda.synchronize()
    began = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def main():
    if not torch.cuda.is_available():
        return "This benchmark needs a CUDA device."
    x = torch.randn(2048, 2048, device="cuda")
    out = torch.empty_like(x)

    def multiply(times):
        for _ in range(times):
            torch.mm(x, x, out=out)

    multiply(100)
    one_product = timed(lambda: multiply(200)) / 200
    products = {name: max(1, round(share * STEP_SECONDS / one_product)) for name, share in SHARES.items()}

    def train(profiler):
        for _ in range(STEPS):
            for name, times in products.items():
                with profiler.track(name):
                    multiply(times)
            profiler.step()

    walls, snapshots = {mode: [] for mode in MODES}, {mode: [] for mode in MODES}
    for _ in range(ROUNDS):
        for mode, options in MODES.items():
            profiler = Profiler(outputs=[], **options)
            walls[mode].append(timed(lambda profiler=profiler: train(profiler)) / STEPS)
            snapshots[mode].append(profiler.finish())

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    rows = []
    for name in products:
        by_events = statistics.median(snapshot[name].device_total for snapshot in snapshots["events"]) / STEPS
        by_sync = statistics.median(snapshot[name].mean for snapshot in snapshots["sync"])
        rows.append([name, by_events * 1e3, by_sync * 1e3, f"{by_events / by_sync - 1:+.1%}"])
    print(tabulate(rows, ["Section", "Events, ms", "Synchronised, ms", "Difference"], floatfmt=".3f"), "\n")
    step = {mode: statistics.median(seconds) for mode, seconds in walls.items()}
    rows = [[mode, seconds * 1e3, f"{seconds / step['bare'] - 1:+.2%}"] for mode, seconds in step.items()]
    print(tabulate(rows, ["Mode", "Step, ms", "Slowdown"], floatfmt=".3f"))


if __name__ == "__main__":
    sys.exit(main())
