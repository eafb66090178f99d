"""Each item waits for storage."""

import time

from common import FAULT, Batches, mlp, timed, update
from torch.utils.data import DataLoader


class Remote(Batches):
    def __getitem__(self, index):
        if FAULT:
            time.sleep(0.006)  # cause: data
        return super().__getitem__(index)


model, optimizer = mlp()
with timed():
    for x in DataLoader(Remote(300), batch_size=None):
        update(model, optimizer, x)
