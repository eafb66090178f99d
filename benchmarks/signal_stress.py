"""Send signals at random moments to busy runs: each must give one dump and the right status.

python benchmarks/signal_stress.py --runs 1000
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

BUSY_RUN = """
import sys, threading, profilekit
from profilekit import Stat, track

every_steps, threads, prints, folder = int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
profilekit.start(total_steps=10**9, every_steps=every_steps, dir=folder or None)

def background():
    while True:
        with track("background"):
            sum(range(100))

@track(Stat.TRAIN_STEP)
def step(i):
    with track(Stat.FORWARD):
        profilekit.count(samples=8)
    profilekit.record(Stat.LOSS, 1 / (i + 1))
    if prints:
        print("step", i, file=sys.stderr)

for _ in range(threads):
    threading.Thread(target=background, daemon=True).start()
for i in profilekit.iterate(range(10**9)):
    step(i)
    if i == 0:
        print("ready", flush=True)
"""


def trial(seed):
    """The seconds that it took to die, and what went wrong, if anything."""
    rng = random.Random(seed)
    number = rng.choice([signal.SIGTERM, signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        settings = [rng.choice(values) for values in ([1, 50, 10**6], [0, 0, 2], [0, 1], ["", folder])]
        command = [sys.executable, "-c", BUSY_RUN, *map(str, settings)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
            sent = time.monotonic()
            process.send_signal(number)
            if number != signal.SIGINT and rng.random() < 0.3:
                time.sleep(rng.uniform(0, 0.01))
                process.send_signal(number)
            try:
                status = process.wait(20)
            except subprocess.TimeoutExpired:
                status = "hang"
                process.kill()
            seconds = time.monotonic() - sent
        log.seek(0)
        text = log.read()
    reason = "Ctrl-C" if number == signal.SIGINT else number.name
    outcome = (
        status,
        text.count("profilekit: "),
        text.count(f"profilekit: {reason} at"),
        text.count("\nUntracked"),
    )
    if outcome == (-number, 1, 1, 1):
        return seconds, None
    return seconds, f"seed {seed}: {number.name} with {settings} gave {outcome}\n{text[-1500:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # A shell starts background jobs with these ignored, and the runs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(trial, range(arguments.seed, arguments.seed + arguments.runs)))
    faults = [fault for _, fault in results if fault]
    times = sorted(seconds for seconds, _ in results)
    print(*faults, sep="\n")
    print(f"{len(results) - len(faults)} of {len(results)} runs gave one dump and the right status")
    print(f"signal to exit: median {times[len(times) // 2]:.2f} s, longest {times[-1]:.2f} s")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
