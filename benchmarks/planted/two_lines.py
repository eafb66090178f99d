"""Two slow lines, one after the other."""

import time

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
with timed():
    for _ in range(250):
        update(model, optimizer, x)
        time.sleep(0.003)
        checksum = sum(i * i for i in range(200_000 * FAULT))  # cause: code
