"""Workers open an index at each epoch."""

import time

from common import FAULT, Batches, mlp, timed, update
from torch.utils.data import DataLoader

model, optimizer = mlp(768)
options = {"worker_init_fn": lambda _: time.sleep(0.4 * FAULT)}  # cause: loader_start, no line
loader = DataLoader(Batches(40), batch_size=None, num_workers=1, persistent_workers=not FAULT, **options)
with timed():
    for _ in range(6):
        for x in loader:
            update(model, optimizer, x)
