"""The outputs that `dir=` and `trace=` ask for, each of which keeps a file up to date."""

from __future__ import annotations

import os
import time
from pathlib import Path

from .._errors import reraise_if_from_handler
from .._notices import warn
from .._options import Settings
from .._output.outputs import Output
from .._record.registry import Registry
from .._sensors.timeline import Timeline
from .._snapshot import Snapshot
from . import files
from .lineage import own_lineage, process_tag
from .traces import trace


class FileWriter(Output):
    """Keeps one file up to date. It is not dropped when it fails, since a full disk may clear."""

    suffix: str

    def __init__(self, folder: str, registry: Registry) -> None:
        self._folder = Path(folder)
        # It depends on the registry, so that the file's name stays when `start()` makes a new writer.
        self._token = f"{process_tag(own_lineage(False).process)}{id(registry) // 16 % 251:02x}"
        self._path: Path | None = None
        self._warned = self._ended = False

    def _write(self, snapshot: Snapshot, data: object) -> None:
        if self._ended:  # a report that the totals overtook on another thread
            return
        self._ended = snapshot.final
        prefix = files.name_prefix(snapshot.started_at or 0.0, self._token)
        path = self._folder / f"{prefix}{snapshot.rank}{self.suffix}"
        try:
            files.write_json(path, data)
            if path != self._path:
                self._path = path
                self._remove_other_ranks(prefix, path)
        except OSError as error:
            reraise_if_from_handler(error)
            if snapshot.final or not self._warned:
                self._warned = True
                outlook = "" if snapshot.final else "; will keep trying"
                warn(f"cannot write {path} ({error.strerror or error}){outlook}")

    def _remove_other_ranks(self, prefix: str, kept: Path) -> None:
        """Remove what this run wrote under another rank, before it had learned its own."""
        for name in os.listdir(self._folder):
            rank = name.removeprefix(prefix).removesuffix(self.suffix)
            if name != kept.name and name.startswith(prefix) and rank.isdecimal():
                (self._folder / name).unlink(missing_ok=True)


class DumpWriter(FileWriter):
    suffix = files.DUMP

    def __call__(self, snapshot: Snapshot) -> None:
        self._write(snapshot, snapshot.to_dict())


class TimelineWriter(FileWriter):
    """Writes only with the totals: a full window is too large to write at each report."""

    suffix = files.TIMELINE

    def __init__(self, folder: str, registry: Registry) -> None:
        super().__init__(folder, registry)
        self._registry = registry
        self._timeline = Timeline(registry)
        registry.add_observer(self._timeline)

    def __call__(self, snapshot: Snapshot) -> None:
        if snapshot.ending is not None:
            now, unix_time = self._registry.clock(), time.time()
            self._write(snapshot, trace(self._timeline.entries(now), snapshot.rank, unix_time - now))

    def release(self) -> None:
        self._registry.remove_observer(self._timeline)


def file_writers(settings: Settings, registry: Registry) -> list[Output]:
    outputs: list[Output] = [DumpWriter(settings.dir, registry)] if settings.dir else []
    if settings.trace:
        folder = settings.dir or os.getcwd()
        if not settings.dir:
            warn(f"trace=True has no dir=, so the timeline will be written to {folder}")
        outputs.append(TimelineWriter(folder, registry))
    return outputs
