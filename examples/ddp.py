"""A distributed job in which the last rank has a slow disk. Rank 0's totals name it.

torchrun --standalone --nproc-per-node 2 examples/ddp.py
"""

import time

import torch
import torch.distributed as dist
from torch import nn

import profilekit
from profilekit import Stat, track

STEPS = 100

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def batches():
    slow = dist.get_rank() == dist.get_world_size() - 1
    for _ in range(STEPS):
        time.sleep(0.04 if slow else 0.002)
        x = torch.randn(128, 64)
        yield x, x[:, :1].sin()


@track(Stat.TRAIN_STEP)
def train_step(x, y):
    with track(Stat.FORWARD):
        loss = nn.functional.mse_loss(model(x), y)
    with track(Stat.BACKWARD):  # where the healthy ranks wait: tracking it tells them from the slow one
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


with profilekit.start(total_steps=STEPS):  # on every rank; only rank 0 prints
    for x, y in profilekit.iterate(batches()):
        profilekit.record(Stat.LOSS, train_step(x, y))
        profilekit.count(samples=len(x))
dist.destroy_process_group()
