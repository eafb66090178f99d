"""A fetch that takes longer than the kernels."""

import time

from common import FAULT, timed
from fake_gpu import cuda

from profilekit import Stat, track

with timed():
    for _ in range(80):
        with track(Stat.DATA_LOAD):
            time.sleep(0.05 if FAULT else 0)  # cause: data
        with track(Stat.TRAIN_STEP):
            cuda.launch(0.02)
    cuda.synchronize()
