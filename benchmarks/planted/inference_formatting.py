"""Inference whose results are formatted number by number."""

import torch
from common import FAULT, Batches, mlp, timed
from torch.utils.data import DataLoader

model = mlp(1024, outputs=100)[0].eval()
with timed(), torch.no_grad():
    for x in DataLoader(Batches(250), batch_size=None):
        scores = model(x)
        if FAULT:
            text = [",".join(f"{score:.4f}" for score in row) for row in scores.tolist()]  # cause: code
