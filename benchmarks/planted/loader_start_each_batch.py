"""A new iterator, with a new worker, for every batch."""

from common import FAULT, Batches, mlp, timed, update
from torch.utils.data import DataLoader

model, optimizer = mlp(1024)
loader = DataLoader(Batches(1000), batch_size=None, num_workers=1)
batches = iter(loader)
with timed():
    for _ in range(80):
        x = next(iter(loader) if FAULT else batches)  # cause: loader_start
        update(model, optimizer, x)
