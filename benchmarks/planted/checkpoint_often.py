"""A large checkpoint every ten steps."""

import tempfile

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
history = {str(i): torch.randn(100) for i in range(3000)}
with tempfile.TemporaryDirectory() as folder, timed():
    for step in range(400):
        update(model, optimizer, x)
        if FAULT and step % 10 == 0:
            torch.save({**model.state_dict(), **history}, f"{folder}/last.pt")  # cause: checkpoint
