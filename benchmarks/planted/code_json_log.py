"""C code that holds the GIL rewrites a log at every step."""

import json

import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
log = [{"step": step, "loss": step / 7} for step in range(5000)]
with timed():
    for _ in range(300):
        log[0]["loss"] = update(model, optimizer, x).item()
        if FAULT:
            text = json.dumps(log)  # cause: code
