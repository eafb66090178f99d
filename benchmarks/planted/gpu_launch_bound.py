"""Each kernel is shorter than its launch."""

import time

from common import FAULT, timed
from fake_gpu import cuda

from profilekit import Stat, track


def forward():
    for _ in range(8):
        if FAULT:
            time.sleep(0.002)  # cause: launch, no line
        cuda.launch(0.0006)


with timed():
    for _ in range(200):
        with track(Stat.TRAIN_STEP):
            forward()
    cuda.synchronize()
