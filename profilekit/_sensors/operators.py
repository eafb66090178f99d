"""Handing over to the kernel profilers: sections as named ranges, and the `operators` option."""

from __future__ import annotations

import functools
import math
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from .. import _environment
from .._data.figures import Operator
from .._errors import ignoring, reraise_if_from_handler
from .._notices import warn, warn_of_failure
from .._record.devices import initialised
from .._record.observers import Observer, Span
from .._record.registry import Registry
from .._record.timers import Stack, Timer
from . import Reading, Sensor

# Nsight Systems sets these for the program that it starts.
_NSIGHT = ("NSYS_PROFILING_SESSION_ID", "NVTX_INJECTION64_PATH")
_STEPS_BEFORE, _STEPS_PROFILED = 10, 5
# The trace of longer steps would be too large to open.
_MOST_SECONDS = 5.0
_MAX_OPERATORS = 5


class _Ranges(Observer):
    """Opens a named range in a kernel profiler for each section."""

    at_edges = True

    def __init__(self, begin: Callable[[str], Any], end: Callable[[Any], object]) -> None:
        self._begin, self._end = begin, end

    def __str__(self) -> str:
        return "naming sections for the kernel profiler"

    def opening(self, stack: Stack, timer: Timer) -> object:
        return [self._begin(timer.key.label)]

    def closed(self, stack: Stack, timer: Timer, span: Span, note: Any) -> None:
        self.cancelled(note)

    def cancelled(self, note: Any) -> None:
        if note:
            self._end(note[0])


class RangeSensor(Sensor):
    """Shows sections in torch.profiler while that records, and in Nsight. Otherwise it observes nothing."""

    _listening: ClassVar[weakref.WeakSet[RangeSensor]] = weakref.WeakSet()

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._ranges: _Ranges | None = None
        self._wants_nvtx = any(map(_environment.text, _NSIGHT))

    def poll(self, elapsed: float, stepped: bool) -> None:
        profiler: Any = sys.modules.get("torch.autograd.profiler")
        if self not in self._listening and hasattr(profiler, "_run_on_profiler_stop"):
            _listen_to(profiler)
            self._listening.add(self)
            self.follow(is_recording())
        if self._wants_nvtx and (cuda := initialised("cuda")):
            self._wants_nvtx = False
            self._registry.add_observer(_Ranges(cuda.nvtx.range_push, lambda _: cuda.nvtx.range_pop()))

    def follow(self, is_on: bool) -> None:
        """Start or stop naming sections in torch.profiler."""
        if self._ranges is not None:
            self._registry.remove_observer(self._ranges)
        self._ranges = None
        if is_on:
            record = sys.modules["torch.autograd.profiler"].record_function
            self._ranges = _Ranges(
                lambda name: record(name).__enter__(), lambda it: it.__exit__(None, None, None)
            )
            self._registry.add_observer(self._ranges)

    @classmethod
    def tell_all(cls, is_on: bool) -> None:
        for sensor in list(cls._listening):
            sensor.follow(is_on)

    def release(self) -> None:
        self._listening.discard(self)
        self.follow(False)


@functools.cache
def _listen_to(profiler: Any) -> None:
    """Wrap the two private functions that torch calls when any of its profilers starts and stops."""

    def hear(original: Callable[[], None], is_on: bool) -> None:
        original()
        RangeSensor.tell_all(is_on)

    for name, is_on in (("_run_on_profiler_start", True), ("_run_on_profiler_stop", False)):
        setattr(profiler, name, functools.partial(hear, getattr(profiler, name), is_on))


def is_recording() -> bool:
    return bool(getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False))


class OperatorSensor(Sensor):
    """Runs torch.profiler over a few early steps, which then count as warm-up.

    `trace_path` gives the file for its trace, or None; `on_done` is given the last step that it has slowed.
    """

    def __init__(
        self,
        registry: Registry,
        total_steps: Callable[[], int | None],
        trace_path: Callable[[], str | None],
        on_done: Callable[[int], None],
    ) -> None:
        self._registry, self._total_steps = registry, total_steps
        self._trace_path, self._on_done = trace_path, on_done
        self._profile: Any = None
        self._began_count, self._began_at, self._pid = 0, 0.0, 0
        self._operators: tuple[Operator, ...] = ()
        self._is_done = self._is_listening = self._is_starting = False

    def poll(self, elapsed: float, stepped: bool) -> None:
        progress = self._registry.progress
        if not self._is_listening and (profiler := sys.modules.get("torch.autograd.profiler")):
            self._listen(profiler)
        if not stepped:
            return
        if self._is_done:
            self.due_step = math.inf
            return
        self.due_step = progress.step + 1
        if self._profile is not None:
            if (
                progress.count - self._began_count >= _STEPS_PROFILED
                or elapsed - self._began_at >= _MOST_SECONDS
            ):
                self._guarded(self._stop)
        elif (
            progress.count >= min(_STEPS_BEFORE, (self._total_steps() or math.inf) / 3) and not is_recording()
        ):
            self._began_count, self._began_at, self._pid = progress.count, elapsed, os.getpid()
            self._guarded(self._start)

    def _listen(self, profiler: Any) -> None:
        """Stop our profile as soon as the program prepares its own, since torch runs only one at a time."""
        self._is_listening, prepare = True, getattr(profiler.profile, "_prepare_trace", None)

        def give_way(*args: Any) -> Any:
            if not (self._is_starting or self._is_done):
                if self._profile is not None:
                    self._guarded(self._stop)
                self._is_done = True
                if not self._operators:
                    warn("no operators are named, since the program runs torch.profiler itself")
            return prepare(*args)  # type: ignore[misc]

        if prepare is not None:
            profiler.profile._prepare_trace = give_way  # noqa: SLF001

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            reraise_if_from_handler(error)
            self._is_done, self._profile = True, None
            warn_of_failure("the operators cannot be profiled", error)

    def _start(self) -> None:
        profiler: Any = sys.modules.get("torch.profiler")
        if profiler is None:
            self._is_done = True
            warn("operators=True needs torch, which the program has not imported")
            return
        kinds = profiler.ProfilerActivity
        self._profile = profiler.profile(
            activities=[kinds.CPU, *([kinds.CUDA] if initialised("cuda") else [])]
        )
        self._thread = self._registry.stacks.this_thread()
        self._is_starting = True
        self._profile.start()
        self._is_starting = False

    def _stop(self) -> None:
        profile, self._profile, self._is_done = self._profile, None, True
        progress = self._registry.progress
        profile.stop()
        self._on_done(progress.step + 1)  # reading the trace is part of the next step
        if steps := progress.count - self._began_count:
            self._operators = _costliest(profile.key_averages(), steps)
        if path := self._trace_path():
            with ignoring(FileExistsError):
                os.makedirs(os.path.dirname(path))
            profile.export_chrome_trace(path)

    def read(self, reading: Reading) -> None:
        is_last = reading.ending is not None and reading.ending.final and self._profile is not None
        if is_last and self._registry.stacks.this_thread() is self._thread and os.getpid() == self._pid:
            self._guarded(self._stop)
        reading.fields["operators"] = self._operators


def _costliest(averages: Any, steps: int) -> tuple[Operator, ...]:
    """The operators with the most time of their own: in kernels if there are any, or else on the CPU."""
    operators = [each for each in averages if "::" in each.key and each.device_type.name == "CPU"]
    operators = [each for each in operators if not getattr(each, "is_user_annotation", False)]
    on_device = any(each.self_device_time_total for each in operators)
    seconds = {
        each.key: (each.self_device_time_total if on_device else each.self_cpu_time_total) / 1e6
        for each in operators
    }
    costliest = sorted(operators, key=lambda each: -seconds[each.key])[:_MAX_OPERATORS]
    return tuple(
        Operator(
            each.key, each.count / steps, seconds[each.key] / steps, seconds[each.key] / total, on_device
        )
        for each in costliest
        if (total := sum(seconds.values()))
    )
