"""An output that writes each report's figures for TensorBoard."""

from __future__ import annotations

import os
import socket
import time
import uuid
from typing import Any, Protocol

from .._imports import require
from .._render.scalars import tracker_scalars
from .._snapshot import Snapshot

__all__ = ["TensorBoard"]


class _Writer(Protocol):
    def add_scalar(self, tag: str, value: float, step: int, /) -> object: ...
    def flush(self) -> object: ...


class TensorBoard:
    """Writes `Snapshot.scalars()` at each report, under `profilekit/`.

    Give it a `SummaryWriter`, which is flushed but never closed, or a local folder. A folder needs
    no torch, and nothing is made in it until the first report, so only rank 0 writes there.
    """

    def __init__(self, writer_or_dir: _Writer | str | os.PathLike[str]) -> None:
        if isinstance(writer_or_dir, (str, os.PathLike)):
            writer_or_dir = _EventFile(os.fspath(writer_or_dir))
        elif not (hasattr(writer_or_dir, "add_scalar") and hasattr(writer_or_dir, "flush")):
            raise TypeError(f"TensorBoard takes a SummaryWriter or a folder, not {writer_or_dir!r:.80}")
        self._writer: _Writer = writer_or_dir

    def __call__(self, snapshot: Snapshot) -> None:
        for name, value in tracker_scalars(snapshot).items():
            self._writer.add_scalar(name, value, snapshot.step)
        self._writer.flush()


class _EventFile:
    """Writes an event file. TensorBoard's own writers need a thread, which cannot be started at exit."""

    def __init__(self, folder: str) -> None:
        if "://" in folder:
            raise ValueError(f"{folder} is not a local folder: give TensorBoard a SummaryWriter for it")
        self._folder = os.path.abspath(os.path.expanduser(folder))
        self._path: str | None = None
        self._scalars: list[tuple[str, float, int]] = []
        _formats()  # fail now if it is missing, and never import during a signal's dump

    def add_scalar(self, tag: str, value: float, step: int, /) -> None:
        self._scalars.append((tag, value, step))

    def flush(self) -> None:
        event, record_writer = _formats()
        scalars, self._scalars, now = self._scalars, [], time.time()
        events = [
            event(wall_time=now, step=step, summary={"value": [{"tag": tag, "simple_value": value}]})
            for tag, value, step in scalars
        ]
        if self._path is None:
            os.makedirs(self._folder, exist_ok=True)
            name = f"events.out.tfevents.{int(now):010d}.{socket.gethostname()}.{uuid.uuid4().hex[:8]}"
            self._path = os.path.join(self._folder, name)
            events.insert(0, event(wall_time=now, file_version="brain.Event:2"))
        with open(self._path, "ab") as file:
            records = record_writer(file)
            for one in events:
                records.write(one.SerializeToString())


def _formats() -> tuple[Any, Any]:
    return (
        require("tensorboard", "tensorboard.compat.proto.event_pb2").Event,
        require("tensorboard", "tensorboard.summary.writer.record_writer").RecordWriter,
    )
