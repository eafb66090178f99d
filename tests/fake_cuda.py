"""A stand-in for `torch.cuda` that keeps to CUDA's documented rules, on the tests' clock.

Work is queued on a stream and runs later, in order. An event completes when the work before it
has. `query` is true of an event that was never recorded; `elapsed_time` is in milliseconds, and
raises unless both events are complete. An event belongs to the device that first records it.
Recording or querying during a graph capture spoils the capture.
"""

import os
import threading


class Stream:
    def __init__(self, device):
        self.device, self.busy_until = device, 0.0


class FakeCuda:
    def __init__(self, clock):
        self.clock = clock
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
        stream.busy_until = max(stream.busy_until, self.clock()) + seconds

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
        return 3 * 2**30

    def synchronize(self, device=None):
        self.call("synchronize")
        self.waits += 1
        self.clock.now = max(self.clock(), self.current_stream(device).busy_until)

    def Event(self, enable_timing=False):
        assert enable_timing
        self.events += 1
        return Event(self)


class Event:
    def __init__(self, cuda):
        self.cuda, self.device, self.at = cuda, None, None

    def record(self, stream):
        self.cuda.call("record")
        self.cuda.contexts.add(stream.device)
        if self.device not in (None, stream.device):
            raise RuntimeError("Event device does not match recording stream's device")
        self.device, self.at = stream.device, max(stream.busy_until, self.cuda.clock())

    def query(self):
        self.cuda.call("query")
        return self.at is None or self.at <= self.cuda.clock()

    def elapsed_time(self, end):
        if self.at is None or end.at is None or not (self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time")
        return (end.at - self.at) * 1000
