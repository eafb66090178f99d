"""No DataLoader: batches are built from Python lists."""

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
rows = x.tolist() * 8
with timed():
    for _ in range(300):
        batch = torch.tensor(rows)[:256] if FAULT else x  # cause: code
        update(model, optimizer, batch)
