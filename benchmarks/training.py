"""What profilekit adds to real training steps of about 5 ms, through each way of using it.

    pip install ".[lightning,transformers]"
    python benchmarks/training.py [loop] [run] [lightning] [transformers]

The difference is far below a machine's drift, so short stretches with and without profilekit take
turns in one process, and the result is the mean over the pairs, without the 2% at each extreme.
"""

import itertools
import os
import statistics
import sys
import tempfile
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

import profilekit
from profilekit import Stat, track

PAIRS, STRETCH = 1200, 4
OUTPUTS = [profilekit.Console(open(os.devnull, "w"))]  # noqa: SIM115
torch.set_num_threads(1)
BATCH = torch.randn(152, 512)


def network():
    return nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1))


def loader():
    return DataLoader(range(10**7), collate_fn=lambda _: BATCH)


class Turns:
    """Call `tick` between steps. `switch(on)` is called before each stretch."""

    def __init__(self, switch):
        self.switch, self.ticks, self.times = switch, 0, {False: [], True: []}
        self.order = itertools.cycle([False, True, True, False])
        self.on = self.began = None
        self.steps = 2 * PAIRS * (STRETCH + 1) + 1

    def tick(self):
        now, phase = time.perf_counter(), self.ticks % (STRETCH + 1)
        self.ticks += 1
        if phase == 0:
            if self.began:
                self.times[self.on].append((now - self.began) / STRETCH)
            self.on = next(self.order)
            self.switch(self.on)
        elif phase == 1:  # the first step after a switch is left out
            self.began = now

    def report(self, name):
        extra = sorted(on - off for off, on in zip(self.times[False], self.times[True], strict=False))
        extra = extra[len(extra) // 50 : -len(extra) // 50]
        step, mean = statistics.median(self.times[False]), statistics.mean(extra)
        error = 2 * statistics.stdev(extra) / len(extra) ** 0.5
        share = f"{mean / step:+.2%} ± {error / step:.2%}"
        print(f"{name}: {step * 1e3:.1f} ms a step, {mean * 1e6:+.0f} us, {share}")


def plain_step():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)

    def step(x):
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step, optimizer


def loop(with_values):
    """`iterate` and a decorated step; and with `record` and `count` too, as in the README."""
    (step, _), batches = plain_step(), iter(loader())
    tracked_step, tracked_batches = track(Stat.TRAIN_STEP)(step), profilekit.iterate(batches)
    turns = Turns(lambda on: None)
    with profilekit.start(total_steps=10**6, outputs=OUTPUTS):
        for _ in range(turns.steps):
            turns.tick()
            if not turns.on:
                loss = step(x := next(batches))
                continue
            loss = tracked_step(x := next(tracked_batches))
            if with_values:
                profilekit.record(Stat.LOSS, loss)
                profilekit.count(samples=len(x))
    turns.report(
        "iterate, a decorated step, record and count" if with_values else "iterate and a decorated step"
    )


def run():
    """The patches of `profilekit run`, put in and taken out again."""
    from profilekit.integrations._script.instruments import Instruments, Request

    Instruments(Request({"total_steps": 10**6, "outputs": OUTPUTS}, None, [], None, None, [])).start()
    (step, optimizer), batches = plain_step(), iter(loader())
    places = [
        (nn.Module, "__call__"),
        (torch.autograd, "backward"),
        (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
        (type(optimizer), "step"),
    ]
    patched = {place: getattr(*place) for place in places}

    def switch(on):
        for place, wrapper in patched.items():
            setattr(*place, wrapper if on else wrapper.__wrapped__)

    turns = Turns(switch)
    for _ in range(turns.steps):
        turns.tick()
        step(next(batches))
    profilekit.finish()
    switch(False)
    turns.report("profilekit run")


def switched(callbacks, ours, empty, on):
    """A framework spends time on any callback, so the turns without ours have an empty one."""
    callbacks[:] = [*(other for other in callbacks if other not in (ours, empty)), ours if on else empty]


def lightning():
    import lightning.pytorch as pl

    from profilekit.integrations.lightning import ProfilekitCallback

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def training_step(self, x):
            return self.model(x).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

        def on_train_batch_end(self, *_):
            turns.tick()

    def switch(on):
        switched(trainer.callbacks, ours, empty, on)
        for name in ("start", "stop"):
            vars(trainer.profiler).pop(name, None)
            if on:
                setattr(trainer.profiler, name, getattr(ours._spans, name))

    ours, empty, turns = ProfilekitCallback(outputs=OUTPUTS), pl.Callback(), Turns(switch)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = pl.Trainer(max_steps=turns.steps, callbacks=[ours], **quiet)
    trainer.fit(Module(), loader())
    profilekit.finish()
    turns.report("Lightning callback")


def transformers():
    from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

    from profilekit.integrations.transformers import ProfilekitCallback

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = network()

        def forward(self, x):
            return {"loss": self.model(x).square().mean()}

    class Ticker(TrainerCallback):
        def on_step_end(self, *_, **__):
            turns.tick()

    ours, empty = ProfilekitCallback(outputs=OUTPUTS), TrainerCallback()
    turns = Turns(lambda on: switched(trainer.callback_handler.callbacks, ours, empty, on))
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": [], "disable_tqdm": True}
        arguments = TrainingArguments(folder, max_steps=turns.steps, optim="sgd", use_cpu=True, **quiet)
        trainer = Trainer(
            Model(), arguments, lambda _: {"x": BATCH}, range(10**6), callbacks=[Ticker(), ours]
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    profilekit.finish()
    turns.report("transformers callback")


CASES = {
    "loop": lambda: (loop(with_values=False), loop(with_values=True)),
    "lightning": lightning,
    "transformers": transformers,
    "run": run,  # last, as it patches torch
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
