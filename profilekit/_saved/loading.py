"""Snapshots from dump files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._data.codec import FormatError, decode
from .._data.ranks import merge
from .._notices import warn
from .._snapshot import Snapshot
from . import files
from .grouping import Span, latest_launch

# Enough to see where the latest launch begins, without reading a folder's whole past.
_FILES_PER_RANK = 3
_FILES_OF_OTHER_JOBS = 100


def load(path: str | os.PathLike[str]) -> Snapshot:
    """The snapshot in a dump file, or the latest run in a folder, with its ranks merged.

    The run may still be going. Raises OSError for what cannot be read, and ValueError for a foreign,
    damaged or newer file; both name it.
    """
    dumps = list(read_run(path).values())
    lead = dumps[0]
    if not _expanded(path).is_dir():
        return lead
    merged = merge(dumps)
    # Where each node has its own disk, rank 0 has heard from more ranks than wrote here.
    if lead.ranks and merged.ranks and len(lead.ranks.missing) < len(merged.ranks.missing):
        return lead
    return merged


def read_run(path: str | os.PathLike[str]) -> dict[Path, Snapshot]:
    """The dumps that `load` draws on, in order of rank."""
    place = _expanded(path)
    if not place.is_dir():
        return {place: _read(place)}
    names = list(filter(None, map(files.DUMP_NAME.fullmatch, sorted(os.listdir(place), reverse=True))))
    if not names:
        raise FormatError(f"{place}: no dumps here (files named profilekit-TIME-ID-rankN.json)")
    newest_path, *older = (place / name.string for name in names)
    newest = _read(newest_path)
    found = {Span.of(newest): (newest_path, newest)}
    ranks = len({name["rank"] for name in names})
    if ranks > 1:
        relatives = _same_job(newest, older[: _FILES_PER_RANK * ranks + _FILES_OF_OTHER_JOBS])
        found.update((Span.of(snapshot), (file, snapshot)) for file, snapshot in relatives)
    with files.naming(place):
        launch = [found[span] for span in latest_launch(found)]
    return {file: snapshot for file, snapshot in launch if _sizes_agree(newest, snapshot)}


def _expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))


def _same_job(newest: Snapshot, paths: Iterable[Path]) -> Iterator[tuple[Path, Snapshot]]:
    for path in paths:
        try:
            snapshot = _read(path)
        except (OSError, FormatError) as error:  # it may be of some other run altogether
            warn(f"skipped {error}")
            continue
        if snapshot.job == newest.job and (newest.job is None or _sizes_agree(newest, snapshot)):
            yield path, snapshot


def _sizes_agree(*pair: Snapshot) -> bool:
    """A process that was given its rank by hand knows only that the job is at least that large."""
    by_hand = all(dump.job is None and dump.world_size == dump.rank + 1 for dump in pair)
    return by_hand or pair[0].world_size == pair[1].world_size


def _read(path: Path) -> Snapshot:
    with files.naming(path):
        return decode(files.read_json(path), Snapshot)
