"""The `device` and `sync` options, and peak memory."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable

from .._notices import describe, warn
from .accelerators import Synchroniser, cuda_device, initialised, synchronise
from .cuda_events import EventTimer
from .probes import Probe
from .recorder import Recorder

if sys.platform != "win32":
    import resource

# At a normal end the device may still be working through its queue.
_FINAL_PATIENCE = 10.0


class Hardware:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._wanted = False
        self._timer: EventTimer | None = None
        self._synchroniser: Probe | None = None
        self.peak_device_memory: int | None = None

    def configure(self, device: bool | None, sync: bool | Callable[[], object]) -> None:
        self._wanted = device is not False
        if self._timer is not None and not self._wanted:
            self._recorder.remove_probe(self._timer)
        if self._synchroniser is not None:
            self._recorder.remove_probe(self._synchroniser)
        if sync:
            self._synchroniser = Synchroniser(sync if callable(sync) else synchronise)
            self._recorder.add_probe(self._synchroniser)
        self.look_for_cuda()

    def look_for_cuda(self) -> None:
        if self._wanted and self._timer is None and (cuda := initialised("cuda")):
            self._timer = EventTimer(cuda)
            self._recorder.add_probe(self._timer)

    def read(self, wait: bool) -> None:
        """Does nothing off the foreground thread, so a signal's dump never touches the device."""
        recorder, timer = self._recorder, self._timer
        if timer is None or timer not in recorder.probes or not (cuda := initialised("cuda")):
            return
        if getattr(recorder.foreground, "thread", None) is not threading.current_thread():
            return
        try:
            # Kept as a maximum, since programs reset torch's own peak. First: it outlives an error.
            if (device := cuda_device(cuda)) is not None:
                self.peak_device_memory = max(self.peak_device_memory or 0, cuda.max_memory_allocated(device))
            timer.read(_FINAL_PATIENCE if wait else 0.0)
        except Exception as error:
            recorder.remove_probe(timer)
            warn(f"{timer} failed and is now off ({describe(error)})")


def peak_memory() -> int | None:
    """Of this process, in bytes."""
    if sys.platform == "win32":
        return None
    # On Linux, getrusage starts from the peak of whatever launched the process.
    with contextlib.suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"VmHWM:")[2].split(maxsplit=1)[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
