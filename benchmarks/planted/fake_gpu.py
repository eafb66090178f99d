"""The tests' fake CUDA device, in real time, in the place of torch and NVML."""

import os
import sys
import time

# Under this name, profilekit takes its code for a library's.
_PATH = os.path.join(os.path.dirname(__file__), "..", "..", "tests", "fake_cuda.py")
_fake = {}
with open(_PATH) as file:
    exec(compile(file.read(), "/site-packages/torch/cuda/fake.py", "exec"), _fake)


class Clock:
    __call__, advance = staticmethod(time.perf_counter), staticmethod(time.sleep)


cuda = _fake["FakeCuda"](Clock(), queue=8)
sys.modules.update(torch=cuda.as_torch(), pynvml=cuda.as_nvml())


def backlog():
    return max(0.0, cuda.current_stream().busy_until - time.perf_counter())


class Batch:
    """Its `to` blocks for the seconds that it is given. Like torch's, it has no Python frame."""

    to = staticmethod(time.sleep)
