"""A stand-in for `torch.cuda` that keeps to CUDA's documented rules, on the tests' clock.

Work is queued on a stream and runs later, in order. An event completes when the work before it
has. `query` is true of an event that was never recorded; `elapsed_time` is in milliseconds, and
raises unless both events are complete. An event belongs to the device that first records it.
Recording or querying during a graph capture spoils the capture. A launch waits while the queue is full,
and a copy from pageable memory waits for the stream and then for itself.
"""

import os
import threading
import types
from collections import deque


class Stream:
    def __init__(self, device):
        self.device, self.busy_until = device, 0.0
        # When each queued kernel ends; and when each recent one began and ended.
        self.queue, self.kernels = deque(), deque(maxlen=20_000)


class FakeCuda:
    def __init__(self, clock, queue=None):
        """The clock has `advance`. `queue` is how many launches may wait."""
        self.clock, self.queue = clock, queue
        self.allocated = 3 * 2**30
        self.records = 0
        self.initialised = True
        self.capturing = self.broken = False
        self.device = 0
        self.contexts = {0}
        self.streams = {0: Stream(0), 1: Stream(1)}
        self.events = self.waits = 0
        self.violations = []
        self.threads = set()
        self.pid = os.getpid()

    def launch(self, seconds, device=None):
        stream = self.streams[self.device if device is None else device]
        self.contexts.add(stream.device)
        while stream.queue and (stream.queue[0] <= self.clock() or len(stream.queue) == self.queue):
            self.wait_until(stream.queue.popleft())
        start = max(stream.busy_until, self.clock())
        stream.busy_until = start + seconds
        stream.queue.append(stream.busy_until)
        stream.kernels.append((start, stream.busy_until))

    def copy(self, seconds, non_blocking=False):
        """From pinned memory on a stream of its own, it costs nothing."""
        if not non_blocking:
            self.wait_until(max(self.clock(), self.current_stream().busy_until) + seconds)

    def wait_until(self, moment):
        if moment > self.clock():
            self.clock.advance(moment - self.clock())

    def busy(self, period=0.25):
        """The share of the last period in which a kernel ran."""
        now, seconds = self.clock(), 0.0
        for start, end in reversed(self.current_stream().kernels.copy()):
            if end < now - period:
                break
            seconds += max(0.0, min(end, now) - max(start, now - period))
        return seconds / period

    def as_torch(self):
        private = types.SimpleNamespace(_cuda_hasPrimaryContext=self.contexts.__contains__)
        return types.SimpleNamespace(cuda=self, _C=private, Tensor=Tensor)

    def as_nvml(self, processes=1):
        handles = {f"GPU-card-{device}": device for device in self.streams}
        return types.SimpleNamespace(
            nvmlInit=lambda: None,
            nvmlDeviceGetHandleByUUID=handles.__getitem__,
            nvmlDeviceGetComputeRunningProcesses=lambda handle: [object()] * processes,
            nvmlDeviceGetUtilizationRates=lambda handle: types.SimpleNamespace(gpu=round(100 * self.busy())),
        )

    def get_device_properties(self, device):
        return types.SimpleNamespace(uuid=f"card-{device}", total_memory=80 * 2**30)

    def memory_allocated(self, device=None):
        return self.allocated

    def call(self, what):
        self.threads.add(threading.current_thread())
        if self.capturing or not self.initialised or os.getpid() != self.pid:
            self.violations.append(what)
        if self.broken:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def is_initialized(self):
        return self.initialised and os.getpid() == self.pid

    def is_current_stream_capturing(self):
        return self.capturing

    def device_count(self):
        return 2

    def current_device(self):
        return self.device

    def current_stream(self, device=None):
        return self.streams[self.device if device is None else device]

    def max_memory_allocated(self, device=None):
        return self.allocated

    def synchronize(self, device=None):
        self.call("synchronize")
        self.waits += 1
        self.wait_until(self.current_stream(device).busy_until)

    def Event(self, enable_timing=False):
        assert enable_timing
        self.events += 1
        return Event(self)


class Event:
    def __init__(self, cuda):
        self.cuda, self.device, self.at = cuda, None, None

    def record(self, stream):
        self.cuda.call("record")
        self.cuda.records += 1
        self.cuda.contexts.add(stream.device)
        if self.device not in (None, stream.device):
            raise RuntimeError("Event device does not match recording stream's device")
        self.device, self.at = stream.device, max(stream.busy_until, self.cuda.clock())

    def query(self):
        self.cuda.call("query")
        return self.at is None or self.at <= self.cuda.clock()

    def synchronize(self):
        self.cuda.waits += 1
        self.cuda.wait_until(self.at)

    def elapsed_time(self, end):
        if self.at is None or end.at is None or not (self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time")
        return (end.at - self.at) * 1000


class Tensor:
    """One number on the device; or in pinned memory, where it is garbage until the copy has run."""

    shape = ()

    def __init__(self, cuda, value, ready_at=None):
        self.cuda, self.value, self.ready_at, self.device = cuda, value, ready_at, 0
        self.is_cpu = ready_at is not None
        self.is_cuda = not self.is_cpu

    def numel(self):
        return 1

    def is_complex(self):
        return False

    def detach(self):
        return self

    def to(self, device, non_blocking=False):
        assert device == "cpu" and non_blocking
        return Tensor(self.cuda, self.value, self.cuda.current_stream().busy_until)

    def item(self):
        if self.is_cuda:
            self.cuda.synchronize()
        return self.value if self.is_cuda or self.ready_at <= self.cuda.clock() + 1e-9 else float("nan")
