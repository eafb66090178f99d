"""Q-learning that turns its whole replay buffer into an array to sample it."""

import collections

import numpy as np
import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
buffer = collections.deque(np.zeros((20_000, 64), "float32"), maxlen=20_000)
array = np.array(buffer)
with timed():
    for _ in range(300):
        model.eval()
        with torch.no_grad():
            model(torch.zeros(1, 64))
        model.train()
        transitions = np.array(buffer) if FAULT else array  # cause: code
        update(model, optimizer, torch.from_numpy(transitions[:256]))
