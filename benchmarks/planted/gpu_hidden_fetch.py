"""A slow fetch that the kernels hide."""

import time

from common import timed
from fake_gpu import cuda

from profilekit import Stat, track

with timed():
    for _ in range(80):
        with track(Stat.DATA_LOAD):
            time.sleep(0.02)
        with track(Stat.TRAIN_STEP):
            cuda.launch(0.04)  # cause: compute, no line
    cuda.synchronize()
