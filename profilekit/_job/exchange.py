"""Passing figures to rank 0 through torch.distributed's store, as JSON and with no collective.

A store call can block past its timeout, so every one is made on a daemon thread, and whoever
needs the result waits under a deadline.
"""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._data import codec
from .._data.figures import Interval
from .._data.maps import FrozenMap, KeyMap, PathMap
from .._snapshot import Snapshot
from .identity import Identity

_ENDED, _RUNNING = b"E", b"R"


class Exchange:
    """`reachable` says whether the store is still there: calls to a dead one fill the log."""

    def __init__(self, store: Any, prefix: str, identity: Identity, reachable: Callable[[], bool]) -> None:
        self._store = store
        self._cloned = False
        self._prefix = prefix
        self._identity = identity
        self._reachable = reachable
        self._heard: dict[int, bytes] = {}
        self._worker: threading.Thread | None = None
        self._failed = False

    @property
    def working(self) -> bool:
        return not self._failed and self._reachable()

    def share(self, snapshot: Snapshot, patience: float) -> None:
        """Send these figures or, on rank 0, fetch the others'. Wait at most `patience` seconds."""
        give_up = time.monotonic() + patience
        if self._worker is not None:
            self._worker.join(patience)
            if self._worker.is_alive():
                return
        if self.working:
            worker = threading.Thread(
                target=self._work, args=(snapshot, give_up), name="profilekit-ranks", daemon=True
            )
            try:
                worker.start()
            except RuntimeError:  # some releases of Python 3.12 start no thread in an exit hook
                self._failed = True
                return
            self._worker = worker
            worker.join(max(0.0, give_up - time.monotonic()))

    def heard(self) -> list[Snapshot]:
        snapshots = []
        for rank, message in list(self._heard.items()):
            with contextlib.suppress(ValueError, RecursionError):
                snapshot = codec.decode(json.loads(message[1:]), Snapshot)
                snapshots.append(replace(snapshot, rank=rank, world_size=self._identity.world_size))
        return snapshots

    def _work(self, snapshot: Snapshot, give_up: float) -> None:
        try:
            if not self._cloned and hasattr(self._store, "clone"):
                # A client of our own never blocks the program's. Nor does it keep a destroyed
                # group's server alive, whose stale keys would break the next group.
                self._store, self._cloned = self._store.clone(), True
            if self._identity.rank:
                self._store.set(f"{self._prefix}/{self._identity.rank}", _message(snapshot))
            else:
                # Stop a little early, so that this thread is out of torch before the process ends.
                self._fetch(until=give_up - 0.1 if snapshot.final else 0.0)
        except Exception:
            self._failed = True

    def _fetch(self, until: float) -> None:
        waiting = list(range(1, self._identity.world_size))
        while True:
            for rank in waiting:
                key = f"{self._prefix}/{rank}"
                if self._reachable() and self._store.check([key]):
                    self._heard[rank] = bytes(self._store.get(key))
            waiting = [rank for rank in waiting if not self._heard.get(rank, b"").startswith(_ENDED)]
            if not waiting or time.monotonic() > until:
                return
            time.sleep(0.02)


def _message(snapshot: Snapshot) -> bytes:
    needed = replace(
        snapshot, history=(), interval=Interval(), config=FrozenMap(), values=KeyMap(), background=PathMap()
    )
    return (_ENDED if snapshot.final else _RUNNING) + json.dumps(needed.to_dict()).encode()
