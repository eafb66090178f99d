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
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from types import FrameType

# The dump may take this long; schedulers send SIGKILL some 30 s after SIGTERM.
_DEADLINE = 4.0
# The main thread is held still this long; if the dump needs a lock that it has, it must go on.
_HOLD = 0.3
# Set on the signal's number in a message from our handler, as against one from the interpreter.
_CONFIRMED = 0x80

_libc = ctypes.CDLL(None if os.name == "posix" else "msvcrt")
_FLAGS_OFFSET = {"linux": 136, "darwin": 12}.get(sys.platform, 8)  # in struct sigaction


class Signals:
    """Takes the signals whose action is still the default. Make it on the main thread.

    `wake` is the descriptor that the watcher reads. `dump(name, final)` gets a thread of its own.
    """

    def __init__(
        self, fatal: Iterable[int], informative: int | None, wake: int, dump: Callable[[str, bool], object]
    ) -> None:
        global _active
        self._wake = wake
        self._dump = dump
        self._pid = os.getpid()
        self._dying: int | None = None
        self._informative = informative
        self._answered = False
        self._seals: dict[int, int] = {}
        # One that has another handler now may yet get ours back, from a program that saved it.
        self.wanted = list(dict.fromkeys([*fatal, *([informative] if informative else [])]))
        if _active is not None:  # its run was finished from another thread
            _active.give_back()
        _active = self
        self._has_wakeup = bool(self.wanted) and self._take_wakeup()
        for number in self.wanted:
            # `getsignal` cannot see a handler that C code installed, such as JAX's for pre-emption.
            if signal.getsignal(number) == signal.SIG_DFL and not _action(number)[0]:
                signal.signal(number, _handler)
        self.seal()

    def taken(self) -> list[int]:
        return [number for number in self.wanted if signal.getsignal(number) is _handler]

    def _take_wakeup(self) -> bool:
        owner = signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        if owner != -1:
            signal.set_wakeup_fd(owner)
        return owner == -1

    def seal(self) -> None:
        """Mark our handlers with a flag that any call of `signal.signal` clears.

        By the time the watcher wakes, a program's own handler may have taken the signal and put
        ours back; only an unbroken seal shows that the signal was for us. The watcher calls this
        when all is quiet, since frameworks put ours back when they are done.
        """
        for number in self.taken():
            signal.siginterrupt(number, False)
            self._seals[number] = _action(number)[1]

    def give_back(self) -> bool:
        """False off the main thread, where Python forbids it."""
        global _active
        if threading.current_thread() is not threading.main_thread():
            return False
        for number in self.taken():
            signal.signal(number, signal.SIG_DFL)
        _active, self.wanted = None, []
        if self._has_wakeup:
            self._has_wakeup = False
            owner = signal.set_wakeup_fd(-1)
            if owner != self._wake:
                signal.set_wakeup_fd(owner)
        return True

    def die_if_doomed(self) -> None:
        """For the main thread as the run ends: its exit must not overtake a signal's."""
        if self._dying is not None and self._pid == os.getpid():
            _die(self._dying)

    def _is_fatal(self, number: int) -> bool:
        # The first process of a container is not killed by a signal that has no handler.
        return number != self._informative and os.getpid() != 1

    def handle(self, number: int) -> None:
        """On the main thread."""
        fatal = self._is_fatal(number)
        if fatal and self._dying is None:
            self._dying = number
        with contextlib.suppress(OSError):
            os.write(self._wake, bytes([number | _CONFIRMED]))
        # Another handler may raise here: torch's does, when the same signal has killed its workers.
        with contextlib.suppress(BaseException):
            if fatal:
                time.sleep(_HOLD)

    def receive(self, message: int) -> None:
        """On the watcher thread, for each byte that comes through `wake`."""
        number = message & ~_CONFIRMED
        if number not in self.wanted and number != self._dying:
            return
        name, fatal = signal.Signals(number).name, self._is_fatal(number)
        if message & _CONFIRMED:
            answered, self._answered = self._answered, False
            if answered and not fatal:
                return  # the main thread has now noticed the signal that we answered
        elif number in self.taken() and _action(number)[1] == self._seals.get(number):
            self._answered = True
        else:
            return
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


# There is one handler for all runs, as a program may save it during one and put it back in another.
_active: Signals | None = None


def _handler(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _handler:
        return  # a later handler is calling the one before it, which without us is none
    if _active is not None and _active._pid == os.getpid() and number in _active.wanted:
        _active.handle(number)
    else:
        _die(number)


def _action(number: int) -> tuple[int, int]:
    """The address of the handler in C, which is 0 for the default action, and its flags."""
    action = ctypes.create_string_buffer(256)
    _libc.sigaction(int(number), None, action)
    return struct.unpack_from("P", action)[0], struct.unpack_from("i", action, _FLAGS_OFFSET)[0]


def _die(number: int) -> None:
    _libc.signal(int(number), None)  # `signal.signal` refuses off the main thread
    os.kill(os.getpid(), number)
