"""A buffer is concatenated again at every step."""

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
kept = x
with timed():
    for _ in range(450):
        update(model, optimizer, x)
        kept = torch.cat([kept if FAULT else x, x])  # cause: slowdown
