"""Giving the totals on a signal, and then dying by it, in a way that the program cannot see.

A signal whose action is the default gets two handlers, one behind the other:

1. `faulthandler`'s, in C. It is given no file to write to. What matters is that it installs itself
   again after each signal, which clears a flag that we set on its action. So the watcher thread can
   see that a signal has come even while the main thread is stuck in C.
2. A Python handler, which wakes the watcher at once and pauses the main thread, so that the
   program does not run on after the signal. It equals `SIG_DFL`, so `signal.getsignal` reports that.

When the program sets a handler of its own, it finds the signal as it was: we release the signal for that
call, and take it again if the call leaves the default action in place.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from .._threads import HiddenThread, native

SUPPORTED = sys.platform in ("linux", "darwin")

# The totals may take this long; schedulers send SIGKILL some 30 s after SIGTERM.
_DEADLINE = 4.0
# The main thread is paused for at most this long, in case the totals need a lock that it holds.
_PAUSE = 1.0
_CHECK_EVERY = 0.25
# No descriptor has this number.
_NO_FILE = 2**31 - 1
# SA_NOCLDSTOP, which means nothing for any signal that we take.
_WAITING_FLAG = 8 if sys.platform == "darwin" else 1

_SETTERS = ((_signal, "signal"), (faulthandler, "register"), (faulthandler, "unregister"))


class _Action(ctypes.Structure):
    """C's `struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * (4 if sys.platform == "darwin" else 128)),
        ("flags", ctypes.c_int),
        ("rest", ctypes.c_byte * 32),
    )


class _LooksLikeDefault(int):
    """A handler that equals 0, which the `signal` module turns into `SIG_DFL` when asked."""

    handle: Callable[[int], None]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.handle(number)


class Signals:
    """Takes the wanted signals whenever their action is the default.

    `give_totals(name, final)` is called on a thread of its own. `wake` makes the watcher call `check`
    now. `may_pause` says whether the calling thread can be paused without blocking the totals.
    """

    def __init__(
        self,
        fatal: Iterable[int],
        informative: int | None,
        give_totals: Callable[[str, bool], object],
        wake: Callable[[], None],
        may_pause: Callable[[], bool],
    ) -> None:
        self.wanted = list(dict.fromkeys([*fatal, *([informative] if informative else [])]))
        self._informative = informative
        self._give_totals, self._wake, self._may_pause = give_totals, wake, may_pause
        self._libc = ctypes.PyDLL(None)
        self._lock = native.RLock()
        self._handler = _LooksLikeDefault(0)
        self._handler.handle = self._handle
        # For each signal that we have: faulthandler's handler, and its flags without ours.
        self._taken: dict[int, tuple[int, int]] = {}
        self._lacking_handler: set[int] = set()
        self._setters = {name: getattr(module, name) for module, name in _SETTERS}
        self._replacements: dict[str, Any] = {}
        self._fatal_signal: int | None = None
        self._pause_until = 0.0

    def take(self) -> None:
        """Install our handlers, and wrap the functions with which the program sets its own."""
        for module, name in _SETTERS:
            self._replacements[name] = self._wrap_setter(self._setters[name])
            setattr(module, name, self._replacements[name])
        for number in self.wanted:
            self._take(number)

    def take_again_on_main_thread(self) -> None:
        """Add the Python handler to signals that were taken from another thread, which cannot set one."""
        for number in list(self._lacking_handler) if self._lacking_handler and _on_main_thread() else ():
            with self._lock:
                self._release(number)
                self._take(number)

    def has(self, number: int) -> bool:
        return number in self._taken

    def give_back(self) -> None:
        """Leave each signal as it was. If a fatal one has come, die by it, so that no exit hides it."""
        with self._lock:
            self.wanted = []
            for number in list(self._taken):
                self._release(number)
        for module, name in _SETTERS:
            if getattr(module, name) is self._replacements.get(name):
                setattr(module, name, self._setters[name])
        if self._fatal_signal is not None:
            self._die(self._fatal_signal)

    def give_back_in_child(self) -> None:
        """Give the signals back after a fork, and forget any that came to the parent."""
        self._lock, self._fatal_signal = native.RLock(), None
        for number in self._taken:
            self._set_flag(number)
        self.give_back()

    def check(self) -> float:
        """On the watcher thread: give the totals for a signal that has come, and die if it is fatal."""
        if self._fatal_signal is None:
            with self._lock:
                arrived = [number for number in self._taken if self._has_arrived(number)]
                for number in arrived:
                    self._set_flag(number)
                    self._note(number)
            for number in arrived if self._fatal_signal is None else ():
                self._totals_in_time(number, final=False)
        if self._fatal_signal is not None:
            self._totals_in_time(self._fatal_signal, final=True)
            self._die(self._fatal_signal)
        return _CHECK_EVERY

    def _totals_in_time(self, number: int, final: bool) -> None:
        give = functools.partial(self._give_totals, signal.Signals(number).name, final)
        try:
            HiddenThread(give).join(_DEADLINE)
        except RuntimeError:  # no thread can start during shutdown
            with contextlib.suppress(Exception):
                give()

    def _handle(self, number: int) -> None:
        """The Python handler, which runs on the main thread."""
        if not self.wanted:  # C code has put back a handler that it saved from us
            self._die(number)
        self._note(number)
        self._wake()
        if self._fatal_signal is not None and self._may_pause():
            self._pause_until = self._pause_until or time.monotonic() + _PAUSE
            never = native.allocate_lock()
            while (left := self._pause_until - time.monotonic()) > 0:
                # Another handler may raise here: torch's does, when the same signal has killed its workers.
                with contextlib.suppress(BaseException):
                    never.acquire(timeout=left)

    def _note(self, number: int) -> None:
        """Remember the first fatal signal."""
        # The first process of a container is not killed by a signal that has no handler.
        if number != self._informative and os.getpid() != 1 and self._fatal_signal is None:
            self._fatal_signal = number

    def _wrap_setter(self, setter: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function that sets a handler, so that it finds the signal without ours."""

        @functools.wraps(setter)
        def set_handler(*args: Any, **kwargs: Any) -> Any:
            number = args[0] if args else kwargs.get("signum")
            # Off the main thread `signal.signal` only raises.
            if number not in self.wanted or (setter is self._setters["signal"] and not _on_main_thread()):
                return setter(*args, **kwargs)
            with self._lock:
                self._release(number)
                try:
                    return setter(*args, **kwargs)
                finally:
                    self._take(number)

        return set_handler

    def _take(self, number: int) -> None:
        with self._lock:
            # `getsignal` cannot see a handler that C code installed, such as JAX's for pre-emption.
            if signal.getsignal(number) != signal.SIG_DFL or self._action(number).handler:
                return
            self._setters["unregister"](number)  # or `register` would think that it has nothing to do
            # Only the main thread can set a Python handler. Elsewhere a harmless C function stands in.
            if not self._set_python_handler(number, self._handler):
                self._libc.signal(int(number), self._libc.abs)
                self._lacking_handler.add(number)
            # Walking the stacks of other threads while they run can crash the process.
            self._setters["register"](number, file=_NO_FILE, all_threads=False, chain=True)
            action = self._action(number)
            self._taken[number] = action.handler, action.flags
            self._set_flag(number)

    def _release(self, number: int) -> None:
        if number in self._taken and self._has_arrived(number):
            self._note(number)
        self._lacking_handler.discard(number)
        handler, _ = self._taken.pop(number, (None, 0))
        # If C code has replaced our handler, `unregister` would replace that in turn.
        if handler and self._action(number).handler == handler:
            self._setters["unregister"](number)
            if not self._set_python_handler(number, _signal.SIG_DFL):
                self._libc.signal(int(number), None)

    def _set_python_handler(self, number: int, handler: object) -> bool:
        """False off the main thread, where Python forbids it."""
        try:
            self._setters["signal"](number, handler)
        except ValueError:
            return False
        return True

    def _action(self, number: int) -> _Action:
        action = _Action()
        self._libc.sigaction(int(number), None, ctypes.byref(action))
        return action

    def _has_arrived(self, number: int) -> bool:
        """Whether faulthandler has installed itself again, and so cleared our flag."""
        action = self._action(number)
        return (action.handler, action.flags) == self._taken[number]

    def _set_flag(self, number: int) -> None:
        action = self._action(number)
        if action.handler == self._taken[number][0]:
            action.flags |= _WAITING_FLAG
            self._libc.sigaction(int(number), ctypes.byref(action), None)

    def _die(self, number: int) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        for _ in range(100):  # a second signal's handler may be installing itself again just now
            self._libc.signal(int(number), None)
            signal.raise_signal(number)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
