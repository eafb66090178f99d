"""A slow upload after each epoch."""

import time

from common import FAULT, Batches, mlp, timed, update
from torch.utils.data import DataLoader


def upload():
    time.sleep(0.6)  # cause: code


model, optimizer = mlp()
with timed():
    for _ in range(4):
        for x in DataLoader(Batches(100), batch_size=None):
            update(model, optimizer, x)
        if FAULT:
            upload()
