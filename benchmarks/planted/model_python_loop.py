"""A model that does a matrix product row by row."""

import torch
from common import timed, update


class Rows(torch.nn.Linear):
    def forward(self, x):
        with torch.no_grad():
            scales = [float(row.abs().max()) for row in x]  # cause: compute
        return super().forward(x) * max(scales)


model = Rows(64, 64)
optimizer, x = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(1024, 64)
with timed():
    for _ in range(400):
        update(model, optimizer, x)
