"""Everything that profilekit claims of a GPU, checked on a real one in under five minutes.

    pip install ".[lightning,transformers]"
    python benchmarks/gpu.py [--cpu] [CHECK ...]

Each check runs in a process of its own, and the exit status is 1 if any misses its limit. `--cpu` rehearses
the code on small models with no device; its figures mean nothing.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from tabulate import tabulate
from torch import nn

import profilekit
from profilekit import Stat, track

IS_REAL = "--cpu" not in sys.argv
DEVICE, SECONDS = ("cuda", 4.0) if IS_REAL else ("cpu", 0.6)


def wait():
    if IS_REAL:
        torch.cuda.synchronize()


def timed(work, times=1):
    wait()
    began = time.perf_counter()
    for _ in range(times):
        work()
    wait()
    return (time.perf_counter() - began) / times


class Job:
    """A transformer. The large one keeps a GPU busy with few launches, and the small one does not."""

    def __init__(self, is_large):
        width, layers, shape = (1024, 4, (64, 512)) if is_large and IS_REAL else (32, 6, (2, 8))
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0.0, batch_first=True)
        self.model = nn.TransformerEncoder(layer, layers).to(DEVICE)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-4)
        self.x = torch.randn(*shape, width, device=DEVICE)
        timed(self.update, 5)
        self.pace = timed(self.update, 10)

    def update(self):
        self.optimizer.zero_grad()
        loss = self.model(self.x).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss

    def graphed(self):
        """The same update as one CUDA graph."""
        if not IS_REAL:
            return self.update
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.update()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph), track("captured"):
            self.update()
        return graph.replay


def loop(update, fetch=0.0, before=lambda: None, after=lambda loss: None):
    def one_step():
        with track(Stat.DATA_LOAD):
            time.sleep(fetch)
        before()
        with track(Stat.TRAIN_STEP):
            loss = update()
        after(loss)

    return one_step


def measured(one_step, **options):
    """The totals of some seconds of a loop, and its time per step."""
    profilekit.start(enabled=False)
    steps = max(20, round(SECONDS / timed(one_step, 3)))
    with profilekit.start(outputs=[], **options):
        pace = timed(one_step, steps)
    return profilekit.snapshot(), pace


def verdict(cause, slow, fixed):
    """A host cost that the device does not wait for must be promised no gain."""
    finding = next(iter(measured(slow)[0].findings), None)
    gain = measured(slow, enabled=False)[1] / measured(fixed, enabled=False)[1]
    found, promised = (finding.cause, finding.speedup or 1.0) if finding else ("nothing", 1.0)
    is_right = found == cause and abs(promised / gain - 1) <= 0.15
    return is_right, f"{found}; promised {promised:.2f}x, measured {gain:.2f}x"


def hidden_fetch():
    job = Job(is_large=True)
    return verdict("compute", loop(job.update, fetch=job.pace / 2), loop(job.update))


def only_waiting():
    job = Job(is_large=True)
    return verdict("compute", loop(job.update, after=lambda loss: loss.item()), loop(job.update))


def launch_bound():
    job = Job(is_large=False)
    return verdict("launch", loop(job.update), loop(job.graphed()))


def starved_loader():
    job = Job(is_large=True)
    return verdict("data", loop(job.update, fetch=2.5 * job.pace), loop(job.update))


def pageable_copy():
    """The copy takes about as long as the step. Pinned, and on a stream of its own, it is hidden."""
    job, trial = Job(is_large=True), torch.ones(2**24)
    batch = torch.ones(min(2**29, round(2**24 * job.pace / timed(lambda: trial.to(DEVICE, copy=True), 3))))
    pinned, side = (batch.pin_memory(), torch.cuda.Stream()) if IS_REAL else (batch, None)
    target = torch.empty_like(batch, device=DEVICE)

    def overlapped():
        with torch.cuda.stream(side):
            target.copy_(pinned, non_blocking=True)

    return verdict(
        "code", loop(job.update, before=lambda: batch.to(DEVICE)), loop(job.update, before=overlapped)
    )


def device_time():
    job = Job(is_large=True)
    one_step = loop(job.update, fetch=job.pace / 2)
    by_events, by_sync = (measured(one_step, **each)[0][Stat.TRAIN_STEP] for each in ({}, {"sync": True}))
    error = (by_events.device_total or 0.0) / by_events.count / by_sync.mean - 1
    return abs(error) <= 0.03, f"{error:+.1%} against a synchronised measurement"


def busy_share():
    job = Job(is_large=True)
    one_step = loop(job.update, fetch=2 * job.pace)
    run, pace = measured(one_step)
    with torch.profiler.profile() as profile:
        timed(one_step, 5)
    on_device = (each for each in profile.events() if each.device_type.name == "CUDA")
    kernels = sum(each.self_device_time_total for each in on_device if not each.is_user_annotation)
    truth, busy = kernels / 5e6 / pace, run.resources.device_busy
    return busy is not None and abs(busy - truth) <= 0.1, f"{busy} by NVML, {truth:.2f} by the kernels"


def overhead():
    """Launch-bound steps of 10 ms in five sections, so that nothing that we add is hidden."""
    x = torch.ones(8, device=DEVICE)

    def launch(times):
        for _ in range(times):
            x.add_(1)

    launches = round(0.002 / timed(lambda: launch(1000), 5) * 1000)

    def one_step():
        for name in "abcde":
            with track(name):
                launch(launches)
        profilekit.step()

    ratios = []
    for _ in range(5):
        paces = []
        for enabled in (True, False):
            with profilekit.start(outputs=[], enabled=enabled, lines=False):
                timed(one_step, 450 if enabled and IS_REAL else 1)  # until only some steps get events
                paces.append(timed(one_step, round(SECONDS / 0.02)))
        ratios.append(paces[0] / paces[1] - 1)
    return statistics.median(ratios) < 0.01, f"{statistics.median(ratios):+.2%}"


def cuda_graph():
    job = Job(is_large=True)
    with profilekit.start(outputs=[lambda report: None], every_steps=1):
        loop(job.update, after=lambda loss: profilekit.record(Stat.LOSS, loss))()
        replay = job.graphed()
    step = measured(loop(replay))[0][Stat.TRAIN_STEP]
    error = (step.device_total or 0.0) / step.count / timed(replay, 10) - 1
    return abs(error) <= 0.03, f"captured; a replay's device time is {error:+.1%} off"


def judged_on_device():
    run = profilekit.snapshot()
    causes = [finding.cause for finding in run.findings]
    is_right = run.step == 60 and run[Stat.TRAIN_STEP].device_total is not None and causes[:1] == ["compute"]
    return is_right, f"{run.step} steps; {', '.join(causes) or 'no verdict'}"


def lightning_callback():
    import lightning

    from profilekit.integrations.lightning import ProfilekitCallback

    job = Job(is_large=True)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = job.model

        def training_step(self, batch, index):
            return self.model(job.x).square().mean()

        def configure_optimizers(self):
            return job.optimizer

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    callbacks = [ProfilekitCallback(outputs=[])]
    trainer = lightning.Trainer(max_epochs=1, accelerator=DEVICE, devices=1, callbacks=callbacks, **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(range(60)))
    return judged_on_device()


def transformers_callback():
    import transformers

    from profilekit.integrations.transformers import ProfilekitCallback

    width, length = (768, 512) if IS_REAL else (24, 8)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=width, n_layer=4, vocab_size=999))
    ids = torch.randint(999, (length,))
    with tempfile.TemporaryDirectory() as folder:
        settings = {"per_device_train_batch_size": 32, "save_strategy": "no", "report_to": "none"}
        arguments = transformers.TrainingArguments(folder, max_steps=60, use_cpu=not IS_REAL, **settings)
        rows, callbacks = [{"input_ids": ids, "labels": ids}] * 2000, [ProfilekitCallback(outputs=[])]
        transformers.Trainer(model, arguments, train_dataset=rows, callbacks=callbacks).train()
    return judged_on_device()


def out_of_memory():
    if IS_REAL:
        torch.cuda.set_per_process_memory_fraction(4e9 / torch.cuda.get_device_properties(0).total_memory)
    kept, size = [], 2**20 if IS_REAL else 1
    with contextlib.suppress(torch.cuda.OutOfMemoryError), profilekit.start(outputs=[]):
        for _ in range(2000 if IS_REAL else 50):
            with track(Stat.TRAIN_STEP):
                kept.append(torch.ones(size, device=DEVICE))
                time.sleep(0.005)
    run = profilekit.snapshot()
    growth = (run.resources.device_memory_growth or 0) / (4 * size)
    is_right = run.ending.reason == "OutOfMemoryError" and abs(growth - 1) <= 0.1
    return is_right, f"{run.ending.reason}; {growth:.2f} of the true growth"


def long_kernel():
    """The child of `sigterm`."""
    profilekit.start()
    torch.ones(1, device=DEVICE)
    with track(Stat.TRAIN_STEP):
        print(flush=True)
        torch.cuda._sleep(6 * 10**10) if IS_REAL else time.sleep(30)
        wait()


def sigterm():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("long_kernel"), **pipes) as process:
        process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGTERM)
        began = time.perf_counter()
        has_totals = any("SIGTERM" in line and "Train step" in line for line in process.stderr)
        seconds = time.perf_counter() - began
        process.stderr.read()
    return (
        has_totals and seconds < 5 and process.returncode == -signal.SIGTERM,
        f"totals after {seconds:.2f} s",
    )


CHECKS = [
    *(hidden_fetch, only_waiting, launch_bound, starved_loader, pageable_copy),
    *(device_time, busy_share, overhead, cuda_graph),
    *(lightning_callback, transformers_callback, out_of_memory, sigterm),
]


def command(name):
    return [sys.executable, __file__, f"--child={name}", *([] if IS_REAL else ["--cpu"])]


def main():
    if child := next((word[8:] for word in sys.argv if word.startswith("--child=")), None):
        is_right, text = globals()[child]()
        return print("\n" + json.dumps([bool(is_right), text]))
    if IS_REAL and not torch.cuda.is_available():
        return "This benchmark needs a CUDA device."
    rows = []
    for name in [word for word in sys.argv[1:] if word != "--cpu"] or [check.__name__ for check in CHECKS]:
        # This process makes no CUDA context: the card would then count as shared.
        environment = {
            **os.environ,
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        }
        done = subprocess.run(command(name), capture_output=True, text=True, env=environment)
        last = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
        is_right, text = (False, f"failed: {last}") if done.returncode else json.loads(last)
        rows.append([name, "ok" if is_right else "MISSED", text])
    print(tabulate(rows, ["Check", f"torch {torch.__version__}", "Result"], tablefmt="github"))
    return int(any(row[1] != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
