"""Giving the totals on a signal, and then dying by it as if we were not there.

A Python handler runs only when the main thread runs Python, and then perhaps in the middle of a
write. So a watcher thread does the work; the interpreter's wakeup descriptor wakes it even while
the main thread is stuck in C.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from types import FrameType

# The dump may take this long; schedulers send SIGKILL some 30 s after SIGTERM.
_DEADLINE = 4.0
# The main thread is held still this long; if the dump needs a lock that it has, it must go on.
_HOLD = 0.3
# A main thread that runs no Python for this long after a signal is stuck in C.
_STUCK = 0.5
# Set on the signal's number in a message from our handler, as against one from the interpreter.
_CONFIRMED = 0x80

_get_action = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_action = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_call_on_main = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_CLEAR_SET = ctypes.cast(ctypes.pythonapi.PySet_Clear, ctypes.c_void_p)
# The main thread empties this when it next runs Python. A global, as it must outlive that call.
_ping: set[bool] = set()


class Signals:
    """Takes the signals whose action is still the default. Make it on the main thread.

    `dump(name, final)` is called on a thread of its own.
    """

    def __init__(
        self,
        fatal: Iterable[int],
        informative: int | None,
        wake: socket.socket,
        dump: Callable[[str, bool], object],
    ) -> None:
        self._wake = wake
        self._dump = dump
        self._pid = os.getpid()
        self._handler = self._handle
        self._dying: int | None = None
        self._informative = informative
        self._answered = False
        # `getsignal` cannot see a handler that C code installed, such as JAX's for pre-emption.
        self.taken = [
            number
            for number in dict.fromkeys([*fatal, *([informative] if informative else [])])
            if signal.getsignal(number) == signal.SIG_DFL and not _get_action(number)
        ]
        self._has_wakeup = bool(self.taken) and self._take_wakeup()
        for number in self.taken:
            signal.signal(number, self._handler)

    def _take_wakeup(self) -> bool:
        owner = signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        if owner != -1:
            signal.set_wakeup_fd(owner)
        return owner == -1

    def give_back(self) -> bool:
        """False off the main thread, where Python forbids it."""
        if threading.current_thread() is not threading.main_thread():
            return False
        for number in self.taken:
            if self._is_ours(number):
                signal.signal(number, signal.SIG_DFL)
        if self._has_wakeup:
            self._has_wakeup = False
            owner = signal.set_wakeup_fd(-1)
            if owner != self._wake.fileno():
                signal.set_wakeup_fd(owner)
        return True

    def mute(self) -> None:
        """There is no run any more. A program that has saved our handler may still put it back."""
        self._pid = 0

    def die_if_doomed(self) -> None:
        """For the main thread as the run ends: its exit must not overtake a signal's."""
        if self._dying is not None and self._pid == os.getpid():
            _die(self._dying)

    def _is_ours(self, number: int) -> bool:
        return signal.getsignal(number) is self._handler

    def _is_fatal(self, number: int) -> bool:
        # The first process of a container is not killed by a signal that has no handler.
        return number != self._informative and os.getpid() != 1

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self._is_ours(number):
            return  # a later handler is calling the one before it, which without us is none
        if self._pid != os.getpid():
            _die(number)
            return
        fatal = self._is_fatal(number)
        if fatal and self._dying is None:
            self._dying = number
        with contextlib.suppress(OSError):
            self._wake.send(bytes([number | _CONFIRMED]))
        # Another handler may raise here: torch's does, when the same signal has killed its workers.
        with contextlib.suppress(BaseException):
            if fatal:
                time.sleep(_HOLD)

    def receive(self, message: int) -> None:
        """On the watcher thread, for each byte that comes through `wake`."""
        number = message & ~_CONFIRMED
        if number not in self.taken:
            return
        if message & _CONFIRMED:
            answered, self._answered = self._answered, False
            if answered and not self._is_fatal(number):
                return  # the main thread has at last noticed the signal that we answered
        elif self._is_ours(number) and self._main_is_stuck() and self._is_ours(number):
            self._answered = True
        else:
            return
        name, fatal = signal.Signals(number).name, self._is_fatal(number)
        if fatal:
            self._dying = number
        try:
            dumper = threading.Thread(
                target=self._dump, args=(name, fatal), name="profilekit-dump", daemon=True
            )
            dumper.start()
            dumper.join(_DEADLINE)
        except RuntimeError:  # no thread can start during shutdown, when the exit hook gives the totals
            time.sleep(_DEADLINE if fatal else 0)
        if fatal:
            _die(number)

    def _main_is_stuck(self) -> bool:
        """If it is not, it runs the handlers itself, and ours says whether the signal was for us."""
        _ping.add(True)
        _call_on_main(_CLEAR_SET, _ping)
        give_up = time.monotonic() + _STUCK
        while _ping and self._dying is None:
            if time.monotonic() > give_up:
                return not _in_a_handler(sys._current_frames().get(threading.main_thread().ident or 0))
            time.sleep(0.002)
        return False


def _in_a_handler(frame: FrameType | None) -> bool:
    """A program's handler may put ours back and then take its time to save."""
    while frame is not None and frame.f_back is not None:
        # Only a signal handler is passed the frame below its own.
        for local in list(frame.f_locals.values()):
            if local is frame.f_back or (
                type(local) is tuple and any(item is frame.f_back for item in local[:3])
            ):
                return True
        frame = frame.f_back
    return False


def _die(number: int) -> None:
    _set_action(number, None)  # `signal.signal` refuses off the main thread
    os.kill(os.getpid(), number)
