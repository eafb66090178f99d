"""The one thread that profilekit starts. It sleeps until a signal comes or a check is due."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable


class Watcher:
    def __init__(self) -> None:
        # Sockets, since on Windows nothing else can be the wakeup descriptor.
        self._reader, self.wake = socket.socketpair()
        self.wake.setblocking(False)
        self._thread: threading.Thread | None = None
        self._stopped = False

    def start(
        self, receive: Callable[[int], object], check: Callable[[], object], every: float | None
    ) -> None:
        self._reader.settimeout(every)
        thread = threading.Thread(target=self._watch, args=(receive, check), name="profilekit", daemon=True)
        thread.start()
        self._thread = thread

    def _watch(self, receive: Callable[[int], object], check: Callable[[], object]) -> None:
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
            with contextlib.suppress(Exception):
                check()

    def stop(self) -> None:
        self._stopped = True
        with contextlib.suppress(OSError):
            self.wake.send(b"\0")
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(1.0)
        self.close()

    def close(self) -> None:
        for end in (self._reader, self.wake):
            with contextlib.suppress(OSError):
                end.close()
