"""Inference that waits for its data."""

import zlib

import torch
from common import FAULT, Batches, mlp, timed
from torch.utils.data import DataLoader


class Compressed(Batches):
    blob = zlib.compress(torch.randn(400_000).numpy().tobytes())

    def __getitem__(self, index):
        if FAULT:
            zlib.decompress(self.blob)  # cause: data
        return super().__getitem__(index)


model = mlp(1024)[0].eval()
with timed(), torch.no_grad():
    for x in DataLoader(Compressed(250), batch_size=None):
        model(x)
