"""A long set-up, a slow first step and a slow ending, around a sound loop."""

import time

import torch
from common import mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
time.sleep(2)
with timed():
    for step in range(500):
        time.sleep(2 * (step == 1))
        update(model, optimizer, x)  # cause: compute, no line
time.sleep(2)
