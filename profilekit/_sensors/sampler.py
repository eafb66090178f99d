"""Sampling the foreground thread's stack without bias.

Another thread can look only once it has the GIL. Left alone it would get that where the program lets
it go, in sleeps and tensor operations, and never see the Python code between them. So the moments of
the samples are drawn ahead, and just before each, Python's switch interval is lowered to make the
program hand the GIL over at once. C code that holds the GIL makes a sample late; that sample then
stands for every moment that passed meanwhile.

The program stands still while the sampler has the GIL. So the sampler only notes what it sees, and
turns its notes into samples in batches, which is several times faster.
"""

from __future__ import annotations

import bisect
import ctypes
import itertools
import math
import operator
import os
import random
import struct
import sys
import time
from collections import deque
from types import CodeType
from typing import Any, NamedTuple

from .._data.keys import EVAL, Path
from .._errors import ignoring
from .._record.devices import jax_arrays_to_come
from .._record.registry import Registry
from .._threads import HiddenThread, native
from . import frames
from .garbage import GarbageTimer

# The gap between samples grows with the loop's age until that is a minute: first in proportion, since
# frequent samples slow torch's code more than plain Python, and later with its square.
_GAP_BY_AGE = 0.005
_SHORTEST_GAP, _LONGEST_GAP = 0.005, 1.0
_FULL_AGE = 60.0
# While it waits for the GIL the sampler wakes at each switch interval. If that is shorter than a change of
# threads takes, it keeps the program off a core that they share. Where even the first of these is too short,
# so that sampling takes over this share of a core, the second is used.
_FINE_INTERVAL, _COARSE_INTERVAL = 2e-5, 2e-4
_MOST_CPU = 0.05
# After the first minute, looking through JAX's arrays may take this share of a core.
_LATE_CPU = 0.0005
_MAX_SAMPLES = 4096
_BATCH_SECONDS = 0.25
# Library frames inside the program's innermost one are kept to this depth.
_LIBRARY_DEPTH = 40
_PR_SET_TIMERSLACK = 29
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NS = 100_000
_OPEN_PATH = operator.attrgetter("stack.top.path")

# A frame's code and line. A library's frames have line 0, and a call of a jitted function is None.
Stack = tuple[tuple[CodeType, int] | None, ...]


class Sample(NamedTuple):
    elapsed: float
    seconds: float
    """The time that it stands for."""
    gc_seconds: float
    """The part of that which the garbage collector took."""
    path: Path
    stack: Stack
    is_hidden: bool | None = None
    """Whether a device was busy with work from before, so that this time cost nothing. None if unknown."""


class SwitchInterval:
    """Lowers Python's switch interval for a moment, while the program goes on seeing and setting its own."""

    def __init__(self) -> None:
        self._get, self._set = sys.getswitchinterval, sys.setswitchinterval
        self.programs = self._get()
        self._lowered: float | None = None
        self._lock = native.RLock()
        vars(sys).update(getswitchinterval=self._get_programs, setswitchinterval=self._set_programs)

    def _get_programs(self) -> float:
        with self._lock:
            return self.programs if self._get() == self._lowered else self._get()

    def _set_programs(self, interval: float, /) -> None:
        with self._lock:
            self._set(interval)
            self.programs, self._lowered = self._get(), None

    def lower(self, interval: float) -> None:
        if self._get() == self._lowered:
            return
        with self._lock:
            self.programs = self._get_programs()
            self._set(min(interval, self.programs))
            self._lowered = self._get()

    def restore(self) -> None:
        with self._lock:
            if self._get() == self._lowered:
                self._set(self.programs + 1e-7)  # Python rounds it down to whole microseconds
            self._lowered = None

    def remove(self) -> None:
        self._lock = native.RLock()  # in a forked child, the sampler may have held it
        self.restore()
        if sys.getswitchinterval == self._get_programs:
            vars(sys).update(getswitchinterval=self._get, setswitchinterval=self._set)


class Sampler:
    """Keeps a bounded list of samples, taken on a hidden thread. Raises RuntimeError if that cannot start."""

    def __init__(self, registry: Registry, garbage: GarbageTimer) -> None:
        self._registry, self._garbage = registry, garbage
        self._random = random.Random()
        self._samples: list[Sample] = []
        # The seconds and the result of each look that is not among the samples yet.
        self._notes: deque[tuple[Any, ...]] = deque()
        # Each distinct stack is stored once.
        self._stacks: dict[Stack, Stack] = {}
        self._lock = native.RLock()
        self.taken = 0
        self.has_seen_jax_busy = False
        self._least_gap = _SHORTEST_GAP
        self._young_since = time.perf_counter()
        self._stopped = False
        self._wakeup = native.allocate_lock()
        self._wakeup.acquire()
        self._interval = SwitchInterval()
        try:
            self._thread = HiddenThread(self._run)
        except RuntimeError:
            self._interval.remove()
            raise

    def samples(self) -> list[Sample]:
        with self._lock:
            self._store_notes()
            return self._samples[:]

    def clear(self, since: float = -math.inf) -> None:
        with self._lock:
            self._store_notes()
            self._samples = [sample for sample in self._samples if sample.elapsed < since]

    def sample_often(self) -> None:
        """Start again from the shortest gap, as the loop has only now begun."""
        self._young_since = time.perf_counter()
        self._wake()

    def stop(self, wait: bool = True) -> None:
        """Without `wait`, for a forked child, which does not have the thread."""
        self._stopped = True
        self._wake()
        if wait:
            self._thread.join(0.2)
        self._interval.remove()

    def _wake(self) -> None:
        with ignoring(RuntimeError):  # it has been woken already
            self._wakeup.release()

    def _gap(self) -> float:
        """A fixed period could lock on to the loop's own."""
        age = min(1.0, (time.perf_counter() - self._young_since) / _FULL_AGE)
        return max(
            self._least_gap, _GAP_BY_AGE * _FULL_AGE * age, _LONGEST_GAP * age**2
        ) * self._random.uniform(0.5, 1.5)

    def _run(self) -> None:
        _ask_to_wake_on_time()
        interval = _FINE_INTERVAL
        try:
            while not self._stopped:
                began, cpu = time.perf_counter(), time.thread_time()
                self._look_until(began + _BATCH_SECONDS, interval)
                self._interval.restore()
                self._store_notes()
                is_costly = time.thread_time() - cpu > _MOST_CPU * (time.perf_counter() - began)
                interval = _COARSE_INTERVAL if is_costly else _FINE_INTERVAL
        finally:
            self._interval.restore()

    def _look_until(self, end: float, interval: float) -> None:
        gap = self._gap()
        now = time.perf_counter()
        moment = now + gap
        while now < end and not self._stopped:
            # Getting the GIL back takes up to one of the program's own intervals.
            rest = moment - time.perf_counter() - self._interval.programs - 0.002
            if rest > 0:
                self._interval.restore()
                if self._wakeup.acquire(timeout=rest):
                    return
            self._interval.lower(interval)
            seen = self._look_at(moment)
            now, seconds = seen[0], 0.0
            while moment <= now:
                seconds, gap = seconds + gap, self._gap()
                moment += gap
            if seconds:
                self._notes.append((seconds, *seen))
                self.taken += 1

    def _look_at(self, moment: float) -> tuple[Any, ...]:
        """Wait for the moment, and return the time and what was seen."""
        registry, thread = self._registry, self._registry.stacks.foreground
        # Until the first section or step, the main thread is the one that imports and builds.
        ident = thread.ident if thread else vars(sys.modules["threading"])["_main_thread"].ident
        collected, _ = self._garbage.so_far()
        _, now, reading, path, stack = frames.capture(
            ident,
            frames.call(self._wakeup.acquire, True, max(0.0, moment - time.perf_counter())),
            frames.call(time.perf_counter),
            frames.call(registry.clock),
            frames.call(_OPEN_PATH, thread) if thread else iter([()]),
        )
        total, ended = self._garbage.so_far()
        in_gc = min(1.0, (total - collected) / (now - moment)) if now > moment and ended >= moment else 0.0
        elapsed = reading - (now - moment) / 2 - registry.progress.origin
        return now, elapsed, in_gc, path, stack, self._is_jax_busy() if "jax" in sys.modules else None

    def _is_jax_busy(self) -> bool | None:
        """True if it is computing the model's work, False if only other work, and None if nothing."""
        self._interval.restore()  # or the program would run on between the arrays
        began, registry = time.thread_time(), self._registry
        to_come: set[int] = set()
        with ignoring(Exception):  # JAX is being imported, or shut down
            to_come = set(map(id, jax_arrays_to_come()))
        is_busy = bool(to_come)
        if (backlog := registry.jax_backlog) and backlog[0] == registry.progress.count:
            backlog[1].intersection_update(to_come)  # a new array may get the id of one that is gone
            to_come = backlog[1]
        self.has_seen_jax_busy |= is_busy
        self._least_gap = max(_SHORTEST_GAP, (time.thread_time() - began) / self._share_for_jax())
        return bool(to_come) if is_busy else None

    def _share_for_jax(self) -> float:
        is_young = time.perf_counter() - self._young_since < _FULL_AGE
        return _MOST_CPU if is_young else _LATE_CPU

    def _mark_hidden(self) -> None:
        """Follow CUDA's events, which say afterwards whether the GPU was busy at each sample."""
        queue = self._registry.device_spans
        spans, samples = [queue.popleft() for _ in range(len(queue))], self._samples
        first = bisect.bisect(samples, spans[0][0], key=operator.itemgetter(0)) if spans else len(samples)
        for index in range(first, len(samples)):
            when = samples[index].elapsed
            _, hidden_until, end = spans[bisect.bisect(spans, when, key=operator.itemgetter(0)) - 1]
            if when <= end:
                samples[index] = samples[index]._replace(is_hidden=when < hidden_until)

    def _store_notes(self) -> None:
        with self._lock:
            while self._notes:
                seconds, _, elapsed, in_gc, path, raw, is_hidden = self._notes.popleft()
                stack = _stored(frames.read(raw))
                stack = self._stacks.setdefault(stack, stack)
                self._samples.append(Sample(elapsed, seconds, seconds * in_gc, path, stack, is_hidden))
            self._move_to_validation()
            self._mark_hidden()
            if len(self._samples) >= _MAX_SAMPLES:
                self._samples = self._resampled(_MAX_SAMPLES // 2)
                self._stacks = {each.stack: each.stack for each in self._samples}

    def _resampled(self, count: int) -> list[Sample]:
        """At most this many samples, picked at even intervals of the time that they stand for."""
        step = sum(sample.seconds for sample in self._samples) / count
        kept, position = [], self._random.uniform(0, step)
        for sample in self._samples:
            picks, position = divmod(position + sample.seconds, step)
            if picks:
                scale = picks * step / sample.seconds
                kept.append(sample._replace(seconds=picks * step, gc_seconds=sample.gc_seconds * scale))
        return kept

    def _move_to_validation(self) -> None:
        """Follow an adapter that has found, after the fact, that some time was part of a validation."""
        moved, samples, when = self._registry.found_to_be_validation, self._samples, operator.itemgetter(0)
        while moved:
            start, end, around = moved.popleft()
            depth = len(around)
            for index in range(
                bisect.bisect(samples, start, key=when), bisect.bisect(samples, end, key=when)
            ):
                path = samples[index].path
                is_part = len(path) == depth or path[depth].origin.startswith("profilekit:")
                if path[:depth] == around and EVAL not in path and is_part:
                    samples[index] = samples[index]._replace(path=(*around, EVAL, *path[depth:]))


def _ask_to_wake_on_time() -> None:
    """For this thread alone. A sample that waits for a core is taken where the program gives one up."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)  # or each wait lasts at least 50 microseconds
    # From Linux 6.12, a thread that asks for a short time slice runs as soon as it wakes.
    if (number := _SCHED_SETATTR.get(os.uname().machine)) and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        libc.syscall(number, 0, struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, _SLICE_NS, 0, 0), 0)


def _stored(stack: list[frames.Frame]) -> Stack:
    """The stack without its globals, and without lines that would only tell equal stacks apart."""
    if stack and stack[-1].is_starting and stack[-1].code.co_name[0] != "<":
        stack = stack[:-1]  # the time before was its caller's
    own = frames.innermost_own([frame.code for frame in stack])
    if own is None:
        return ()
    kept = itertools.islice(stack, own + 1 + _LIBRARY_DEPTH)
    stored = tuple((frame.code, frame.line if frames.is_own(frame.code) else 0) for frame in kept)
    is_in_tracked_c = stack[-1].code.co_filename.startswith("<profilekit")
    is_jitted = "jax" in sys.modules and (is_in_tracked_c or frames.calls_jitted_function(stack[own]))
    return (*stored, None) if is_jitted else stored
