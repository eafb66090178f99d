"""A running median over all losses so far."""

import statistics

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
losses = []
with timed():
    for _ in range(400):
        losses += (torch.rand(200) + update(model, optimizer, x).item()).tolist()
        typical = statistics.median(losses if FAULT else losses[-200:])  # cause: slowdown
