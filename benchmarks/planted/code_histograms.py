"""An inner loop logs statistics of each parameter."""

import numpy as np
import torch
from common import FAULT, mlp, timed, update

model, optimizer = mlp()
x = torch.randn(256, 64)
log = {}
with timed():
    for _ in range(300):
        update(model, optimizer, x)
        for name, parameter in model.named_parameters() if FAULT else ():  # cause: code
            values = parameter.detach().numpy()  # cause: code
            log[name, "histogram"] = np.histogram(values, 64)  # cause: code
            log[name, "quartiles"] = np.percentile(values, [25, 75])  # cause: code
