"""What the scripts share. Only those for the fake GPU know of profilekit.

Each marks its planted cause with a comment, `# cause: NAME`, on the line or lines that should be named;
`# cause: NAME, no line` if any line will do. `FIXED=1` takes that cause out, and leaves any second one.
"""

import contextlib
import os
import time

FAULT = not os.environ.get("FIXED")


@contextlib.contextmanager
def timed():
    """Prints how long the loop took, which is what a promised gain is checked against."""
    began = time.perf_counter()
    yield
    print(f"loop seconds: {time.perf_counter() - began}")


def mlp(width=384, inputs=64, outputs=10):
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.set_num_threads(1)
    layers = (
        nn.Linear(inputs, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )
    model = nn.Sequential(*layers)
    return model, torch.optim.SGD(model.parameters(), 0.01)


def update(model, optimizer, x):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss


class Batches:
    """A data set whose items are whole batches."""

    def __init__(self, length, rows=256):
        import torch

        self.length, self.batch = length, torch.randn(rows, 64)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index >= self.length:
            raise IndexError(index)
        return self.batch
