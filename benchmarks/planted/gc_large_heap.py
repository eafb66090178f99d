"""Short-lived objects make the collector walk a large heap."""

import gc

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
index = [[i] for i in range(300_000)]
if not FAULT:
    gc.disable()
with timed():
    for _ in range(200):
        nodes = [[i] for i in range(20_000)]  # cause: gc, no line
        update(model, optimizer, x)
