"""What `profilekit run` and `traceml run` add to each step of a script; and what the samplers cost.

    pip install . torch traceml-ai
    python benchmarks/launchers.py [steps] [samplers]

`steps` times a tiny model, so that the difference stands out. `samplers` lets a loop grow a minute old, with
no workers and with 64, and then reads the CPU time of profilekit's hidden threads for 100 s.
"""

import pathlib
import statistics
import subprocess
import sys
import tempfile

from diagnosis import WITH_TRACEML, run

ROUNDS = 3
SCRIPT = """
import time, torch
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
optimizer, batch = torch.optim.SGD(model.parameters(), 1e-4), torch.ones(8, 16)
for step, x in enumerate(torch.utils.data.DataLoader(range(51_000), collate_fn=lambda _: batch)):
    if step == 1000:
        began = time.perf_counter()
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
open("result", "w").write(str((time.perf_counter() - began) / 50_000))
"""
SAMPLED = """
import multiprocessing, sys, time, torch, profilekit
for _ in range(int(sys.argv[1])):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(999,), daemon=True).start()

def hidden_share(seconds):
    began, others = time.perf_counter(), time.process_time() - time.thread_time()
    while time.perf_counter() - began < seconds:
        with profilekit.track(profilekit.Stat.TRAIN_STEP):
            time.sleep(0.005)
    return (time.process_time() - time.thread_time() - others) / seconds

profilekit.start(outputs=[], signals=[])
first, _, late = map(hidden_share, (5, 55, 100))
print(f"{sys.argv[1]} workers: {first:.1%} of a core in the first 5 s, {late:.3%} after the first minute")
"""


def steps():
    traceml = pathlib.Path(sys.executable).with_name("traceml")
    commands = {
        "python": [sys.executable, "job.py"],
        "profilekit run": [sys.executable, "-m", "profilekit", "run", "job.py"],
        "traceml run": [traceml, "run", "--logs-dir", "logs", "launch.py"],
    }
    paces = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "job.py").write_text(SCRIPT)
        (folder / "launch.py").write_text(WITH_TRACEML)
        for _ in range(ROUNDS):
            for launcher, command in commands.items():
                run(*command, folder=folder, SCRIPT=str(folder / "job.py"))
                paces[launcher].append(float((folder / "result").read_text()) * 1e6)
    bare, ours, peer = map(statistics.median, paces.values())
    print(
        f"A step of {bare:.0f} us: profilekit run adds {ours - bare:.0f} us, traceml run {peer - bare:.0f} us"
    )
    print(f"Ratio: {(ours - bare) / (peer - bare):.2f}")


def samplers():
    for process in [subprocess.Popen([sys.executable, "-c", SAMPLED, workers]) for workers in ("0", "64")]:
        process.wait()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["steps", "samplers"]:
        {"steps": steps, "samplers": samplers}[part]()
