"""The `device` and `sync` options: sections' times on the GPU, how busy it is, and peak memory."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace

from .._data.figures import Figures
from .._data.maps import PathMap
from .._data.tallies import Section, add_into, with_device_times
from .._errors import ignoring
from .._record.devices import initialised, jax_arrays_to_come, synchronise
from .._record.observers import Observer
from .._record.registry import Registry
from .._record.timers import Stack, Timer
from .._snapshot import Snapshot
from . import Reading, Sensor, is_real_clock
from .events import Events
from .nvml import Utilisation

if sys.platform != "win32":
    import resource

# At a normal end the device may still be working through its queue.
_FINAL_PATIENCE = 10.0
# The busy share leaves out this many first steps, which are warm-up.
_STEPS_OF_WARM_UP = 3
_MEMORY_GAP = 1.0
# At this many steps we check whether JAX is still computing when the step ends.
_LOOKS_AT_JAX = 8


class DeviceSensor(Sensor):
    """Gives device times, GPU use and peak memory. Its GPU parts start once the program uses CUDA."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._wanted = False
        self._events: Events | None = None
        self._synchroniser: Synchroniser | None = None
        self._utilisation: Utilisation | None = None
        self._device: int | None = None
        self._restored: PathMap[Section] = PathMap()
        self._is_warm = self._jax_runs_ahead = False
        self._looks_at_jax, self._next_memory = 0, 0.0
        # Bytes that torch has allocated on the device: now, at the peak, and the limit.
        self.memory: int | None = None
        self._peak_memory: int | None = None
        self._memory_limit: int | None = None

    @property
    def busy(self) -> float | None:
        return self._utilisation.latest if self._utilisation else None

    def configure(self, device: bool | None, sync: bool | Callable[[], object]) -> None:
        self._wanted = device is not False
        if not self._wanted:
            self.release()
        if self._synchroniser is not None:
            self._registry.remove_observer(self._synchroniser)
        if sync:
            self._synchroniser = Synchroniser(sync if callable(sync) else synchronise)
            self._registry.add_observer(self._synchroniser)
        if self._wanted and initialised("cuda"):
            self._registry.stacks.this_thread()  # there must be a foreground to follow
        self.poll(0.0, False)

    def poll(self, elapsed: float, stepped: bool) -> None:
        if not self._wanted:
            return
        if stepped and self._looks_at_jax < _LOOKS_AT_JAX and not self._jax_runs_ahead:
            self._looks_at_jax += 1
            self._jax_runs_ahead = any(True for _ in jax_arrays_to_come())
        if self._events is None and (cuda := initialised("cuda")):
            self._events = Events(cuda, self._registry)
            self._registry.on_began_earlier = self._events.began_earlier
        if (events := self._events) is not None:
            try:
                events.poll(stepped)
                if events.is_usable and events.device is not None:
                    self._poll_device(events.device, elapsed, stepped)
            except Exception as error:
                events.fail(error)

    def _poll_device(self, device: int, elapsed: float, stepped: bool) -> None:
        cuda = initialised("cuda")
        if device != self._device:
            self._device, self._utilisation = device, None
            with ignoring(AttributeError):
                properties = cuda.get_device_properties(device)
                self._utilisation = Utilisation(properties, is_real_clock(self._registry.clock))
                self._memory_limit = properties.total_memory
                self._memory_limit = int(self._memory_limit * cuda.get_per_process_memory_fraction(device))
        if self._utilisation is not None:
            self._utilisation.poll(elapsed)
            if stepped and not self._is_warm:
                self._is_warm = self._registry.progress.count >= _STEPS_OF_WARM_UP
                self._utilisation.restart()
        if stepped and elapsed >= self._next_memory:  # only at a step's end, so that readings compare
            self._next_memory = elapsed + min(_MEMORY_GAP, elapsed / 100)
            with ignoring(AttributeError):
                self.memory = cuda.memory_allocated(device)
            self._read_peak(device)

    def _read_peak(self, device: int) -> None:
        """Update our own peak of device memory, since programs reset torch's."""
        self._peak_memory = max(self._peak_memory or 0, initialised("cuda").max_memory_allocated(device))

    def read(self, reading: Reading) -> None:
        """Add its figures. Only the foreground thread asks the device, so a signal's totals never do."""
        if (events := self._events) is not None:
            try:
                if events.is_usable and events.device is not None:
                    self._read_peak(events.device)  # first, since it outlives an error
                    events.read(_FINAL_PATIENCE if reading.may_wait and reading.ending else 0.0)
            except Exception as error:
                events.fail(error)
        reading.fields.update(
            peak_memory=_peak_memory(),
            peak_device_memory=self._peak_memory,
            jax_runs_ahead=self._jax_runs_ahead,
        )
        reading.resources.update(device_memory=self._peak_memory, device_memory_limit=self._memory_limit)
        if self._utilisation is not None:
            reading.resources.update(
                device_busy=self._utilisation.mean, device_seconds=self._utilisation.seconds
            )

    def complete(self, snapshot: Snapshot) -> Snapshot:
        excess = self._events.excess() if self._events else {}
        if not any(excess):
            return snapshot
        # A section that outlived the one around it has moved up a level, with all of its time.
        moved = [
            (path[:-2] + path[-1:], each)
            for path, each in excess.items()
            if path[1:] and path not in snapshot.foreground
        ]
        foreground = with_device_times(snapshot.foreground, add_into(excess, moved), self._restored)
        return replace(snapshot, foreground=foreground)

    def restore(self, saved: Figures) -> None:
        self._restored = saved.foreground
        if self._events is not None:
            self._events.forget()

    def release(self) -> None:
        if self._events is not None:
            self._events.switch(False)
        if self._utilisation is not None:
            self._utilisation.stop()


def _peak_memory() -> int | None:
    """This process's peak resident memory, in bytes."""
    if sys.platform == "win32":
        return None
    # On Linux, getrusage starts from the peak of whatever launched the process.
    with ignoring(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"VmHWM:")[2].split(maxsplit=1)[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Synchroniser(Observer):
    """Waits for the device at each edge of the foreground's sections.

    Other threads are left alone: a prefetcher that waited would hold up the loop.
    """

    at_edges = True

    def __init__(self, wait: Callable[[], object]) -> None:
        self._wait = wait

    def __str__(self) -> str:
        return "sync"

    def opening(self, stack: Stack, timer: Timer) -> None:
        if stack.thread.is_foreground:
            self._wait()

    closing = opening
