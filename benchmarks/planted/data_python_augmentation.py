"""Each item is augmented in pure Python."""

import random

import torch
from common import FAULT, mlp, timed, update
from torch.utils.data import DataLoader


class Noisy(torch.utils.data.Dataset):
    rows = torch.randn(64, 64)

    def __len__(self):
        return 64 * 250

    def __getitem__(self, index):
        row = self.rows[index % 64]
        if FAULT:
            row = row + sum(random.gauss(0, 1) for _ in range(500))  # cause: data
        return row


model, optimizer = mlp(1024)
with timed():
    for x in DataLoader(Noisy(), batch_size=64):
        update(model, optimizer, x)
