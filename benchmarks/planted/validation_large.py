"""A validation set five times the epoch."""

import torch
from common import FAULT, Batches, mlp, timed, update
from torch.utils.data import DataLoader

model, optimizer = mlp()
train, test = (DataLoader(Batches(length), batch_size=None) for length in (80, 400))
with timed():
    for _ in range(4):
        model.train()
        for x in train:
            update(model, optimizer, x)
        model.eval()
        with torch.no_grad():
            for x in test if FAULT else ():
                model(x).argmax(1).sum().item()  # cause: validation, no line
