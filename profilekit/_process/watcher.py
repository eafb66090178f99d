"""The thread that waits for signals and checks for stalls."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable, Sequence


class Watcher:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self.wake = self._writer.fileno()
        self._thread: threading.Thread | None = None
        self._stopped = False

    def start(
        self, receive: Callable[[int], object], checks: Sequence[Callable[[], object]], every: float
    ) -> None:
        """`receive` gets each byte written to `wake`; the checks run after `every` seconds of none."""
        self._reader.settimeout(every)
        thread = threading.Thread(target=self._watch, args=(receive, checks), name="profilekit", daemon=True)
        thread.start()
        self._thread = thread

    def _watch(self, receive: Callable[[int], object], checks: Sequence[Callable[[], object]]) -> None:
        while not self._stopped:
            try:
                messages = self._reader.recv(256)
            except TimeoutError:
                messages = b""
            except OSError:  # the program has closed every descriptor
                return
            # An error here must neither reach the program's excepthook nor end the watch.
            for message in messages:
                with contextlib.suppress(Exception):
                    receive(message)
            for check in () if messages else checks:
                with contextlib.suppress(Exception):
                    check()

    def stop(self) -> None:
        self._stopped = True
        with contextlib.suppress(OSError):
            self._writer.send(b"\0")
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(1.0)
        self.close()

    def close(self) -> None:
        for end in (self._reader, self._writer):
            with contextlib.suppress(OSError):
                end.close()
