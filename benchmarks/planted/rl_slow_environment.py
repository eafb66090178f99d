"""Policy gradient with a slow simulator."""

import math

import torch
from common import FAULT, mlp, timed, update


class Environment:
    def step(self, action):
        if FAULT:
            action += sum(math.sin(i) for i in range(6000))  # cause: code
        return torch.full((1, 64), math.tanh(action))


model, optimizer = mlp(512)
environment, state = Environment(), torch.zeros(1, 64)
with timed():
    for _ in range(150):
        states = []
        for _ in range(32):
            with torch.no_grad():
                action = model(state).argmax().item()
            state = environment.step(action)
            states.append(state)
        update(model, optimizer, torch.cat(states * 8))
