"""Snapshots from dump files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from .._data.codec import FormatError, decode
from .._notices import warn
from .._snapshot import Snapshot
from . import files
from .grouping import Span, latest_launch

# Enough launches to see where the latest one begins, without reading a folder's whole past.
_LAUNCHES_READ = 3


def load(path: str | os.PathLike[str]) -> Snapshot:
    """The snapshot in a dump file, or the latest run in a folder, with its ranks merged.

    The run may still be going. Raises OSError for what cannot be read, and ValueError for a foreign,
    damaged or newer file; both name it.
    """
    snapshots = list(read_run(path).values())
    return min(snapshots, key=lambda snapshot: snapshot.rank)


def read_run(path: str | os.PathLike[str]) -> dict[Path, Snapshot]:
    """The dumps that `load` draws on."""
    place = Path(os.path.expanduser(path))
    if not place.is_dir():
        return {place: _read(place)}
    names = sorted(filter(files.DUMP_NAME.fullmatch, os.listdir(place)), reverse=True)
    if not names:
        raise FormatError(f"{place}: no dumps here (files named profilekit-TIME-ID-rankN.json)")
    newest_path, *older = (place / name for name in names)
    newest = _read(newest_path)
    found = {Span.of(newest): (newest_path, newest)}
    if newest.world_size > 1:
        relatives = islice(_same_job(newest, older), _LAUNCHES_READ * newest.world_size)
        found.update((Span.of(snapshot), (file, snapshot)) for file, snapshot in relatives)
    with files.naming(place):
        return dict(found[span] for span in latest_launch(found))


def _same_job(newest: Snapshot, paths: Iterable[Path]) -> Iterator[tuple[Path, Snapshot]]:
    for path in paths:
        try:
            snapshot = _read(path)
        except (OSError, FormatError) as error:  # it may be of some other run altogether
            warn(f"skipped {error}")
            continue
        if (snapshot.job, snapshot.world_size) == (newest.job, newest.world_size):
            yield path, snapshot


def _read(path: Path) -> Snapshot:
    with files.naming(path):
        return decode(files.read_json(path), Snapshot)
