"""Slow storage, and logging that costs half as much."""

import time

from common import FAULT, Batches, mlp, timed, update
from torch.utils.data import DataLoader


class Remote(Batches):
    def __getitem__(self, index):
        time.sleep(0.008 * FAULT)  # cause: data
        return super().__getitem__(index)


model, optimizer = mlp()
with timed():
    for x in DataLoader(Remote(200), batch_size=None):
        update(model, optimizer, x)
        time.sleep(0.004)
