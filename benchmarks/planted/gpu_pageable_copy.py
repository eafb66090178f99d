"""A copy that waits for the stream, and then holds it up."""

from common import FAULT, timed
from fake_gpu import Batch, backlog, cuda

from profilekit import Stat, track

with timed():
    for _ in range(80):
        if FAULT:
            Batch.to(backlog() + 0.015)  # cause: code
        with track(Stat.TRAIN_STEP):
            cuda.launch(0.02)
    cuda.synchronize()
