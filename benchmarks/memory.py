"""Whether running out of memory is foreseen, on real jobs under a real limit, with planted leaks and without.

    pip install torch
    python benchmarks/memory.py [JOB ...]

Each job trains a small model under `profilekit run`, with a limit on its address space. A leaking job runs
until it dies, and the step that was foreseen is set against the step that it reached. A sound job must get
no such line.
"""

import os
import re
import subprocess
import sys
import tempfile

from tabulate import tabulate

JOB = """
import random, resource, sys, numpy, psutil, torch
job, MB, kept = sys.argv[1], 2**20, []
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256))
optimizer = torch.optim.Adam(model.parameters())
block = lambda size: numpy.ones(int(size), "u1")

class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 400
    def __getitem__(self, index):
        if job in ("worker leak", "worker sawtooth"):
            kept.append(block(0.5 * MB))
        return torch.randn(64, 256)

workers = {"num_workers": 1, "persistent_workers": job != "worker sawtooth"} if "worker" in job else {}
loader = torch.utils.data.DataLoader(Items(), None, **workers)
model(torch.randn(64, 256)).sum().backward()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 1500 * MB,) * 2)
step = 0
for epoch in range(20 if "leak" in job else 5):
    for x in loader:
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        step += 1
        if job == "steady leak" or (job == "late leak" and step > 600):
            kept.append(block(0.5 * MB))
        elif job == "uneven leak":
            kept.append(block(random.expovariate(1) * 0.5 * MB))
        elif job == "leak in lumps" and step % 40 == 0:
            kept.append(block(20 * MB))
        elif job == "leak of graphs":
            kept.append(model(x).sum())
        elif job == "cache" and epoch == 0:
            kept.append(block(MB))
        elif job == "cache of random items" and random.random() < 0.997**step:
            kept.append(block(MB))
        elif job == "warming up" and step < 30:
            kept.append(block(10 * MB))
        elif job == "sawtooth":
            kept.append(block(MB))
        elif job == "replay buffer":
            kept[:] = [*kept[-399:], block(0.5 * MB)]
    if job == "sawtooth":
        kept.clear()
"""
LEAKS = ["steady leak", "uneven leak", "leak in lumps", "leak of graphs", "late leak", "worker leak"]
SOUND = [
    "flat",
    "cache",
    "cache of random items",
    "warming up",
    "sawtooth",
    "worker sawtooth",
    "replay buffer",
]


def score(job):
    with tempfile.TemporaryDirectory() as folder:
        script = os.path.join(folder, "job.py")
        with open(script, "w") as file:
            file.write(JOB)
        options = ["--epochs", "20" if job in LEAKS else "5", "--every", "10 steps"]
        command = [sys.executable, "-m", "profilekit", "run", *options, script, job]
        text = subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"}
        ).stderr

    def number(pattern, within=text):
        return int(found[-1].replace(",", "")) if (found := re.findall(pattern, within, re.M)) else None

    before, is_said, line = text.partition("memory grows")
    reached, foreseen = number(r"^profilekit: .* at step ([\d,]+)"), number(r"near step ([\d,]+)")
    return {
        "Job": job,
        "Where": re.match(r"[^,]*, ([^;\n]*)", line)[1] if is_said else "no line",
        "Said at": number(r"^ *([\d,]+)/", before) if is_said else None,
        "Foreseen": foreseen,
        "Reached": reached,
        "Error": f"{foreseen / reached - 1:+.1%}" if foreseen else "",
    }


if __name__ == "__main__":
    print(tabulate(map(score, sys.argv[1:] or LEAKS + SOUND), "keys", tablefmt="github"))
