"""A job with nothing wrong."""

from common import Batches, mlp, timed, update
from torch.utils.data import DataLoader

model, optimizer = mlp()
loader = DataLoader(Batches(200), batch_size=None)
with timed():
    for _ in range(3):
        for x in loader:
            update(model, optimizer, x)  # cause: compute, no line
