"""The best model is copied at every step."""

import copy

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
with timed():
    for _ in range(400):
        update(model, optimizer, x)
        if FAULT:
            best = [copy.deepcopy(model) for _ in range(4)]  # cause: code
