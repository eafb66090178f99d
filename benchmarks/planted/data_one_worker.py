"""One worker cannot keep up."""

import time

from common import FAULT, Batches, mlp, timed, update
from torch.utils.data import DataLoader


class Remote(Batches):
    def __getitem__(self, index):
        time.sleep(0.025 * FAULT)  # cause: data, no line
        return super().__getitem__(index)


model, optimizer = mlp(1024)
with timed():
    for x in DataLoader(Remote(120), batch_size=None, num_workers=1):
        update(model, optimizer, x)
