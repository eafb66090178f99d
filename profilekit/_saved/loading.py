"""Snapshots from dump files, and finding the latest run in a folder."""

from __future__ import annotations

import bisect
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._analysis.ranks import merge
from .._data.codec import FormatError, decode
from .._data.figures import Figures
from .._notices import warn
from .._snapshot import Snapshot
from . import files
from .lineage import is_helper_of, process_tag

# How many dumps around the newest are read to find its other ranks. A folder may hold thousands.
_FILES_PER_RANK = 3
_FILES_OF_OTHER_JOBS = 100
# A run with no steps may be a helper of any of this many latest runs, whatever its ancestors.
_RECENT_FILES = 20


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
        below = next(place.glob("*/profilekit-*-rank*.json"), None)
        hint = f"; there are some in {below.parent}" if below else ""
        raise FormatError(f"{place}: no dumps here (files named profilekit-TIME-ID-rankN.json){hint}")
    newest_path, newest = _latest_run(place, names)
    older = [place / name.string for name in names if place / name.string != newest_path]
    found = {RankPeriod.of(newest): (newest_path, newest)}
    ranks = len({name["rank"] for name in names})
    if ranks > 1:
        nearest = bisect.bisect(older[::-1], newest_path)
        reach = _FILES_PER_RANK * ranks + _FILES_OF_OTHER_JOBS
        around = dict(_same_job(newest, older[::-1][max(0, nearest - reach) : nearest + reach]))
        around[newest_path] = newest
        relatives = [
            each
            for each in around.items()
            if not any(
                is_helper_of(each[1], other) for other in around.values() if other.rank == each[1].rank
            )
        ]
        found.update((RankPeriod.of(snapshot), (file, snapshot)) for file, snapshot in relatives)
    with files.naming(place):
        launch = [found[period] for period in latest_launch(found)]
    return {file: snapshot for file, snapshot in launch if _sizes_agree(newest, snapshot)}


def _latest_run(folder: Path, names: list[re.Match[str]]) -> tuple[Path, Snapshot]:
    """The dump that started last; or, if that is only a helper's, the dump of the run that it served."""
    path = folder / names[0].string
    run, seen = _read(path), {path}
    while run.lineage is not None:
        tags = set(map(process_tag, (run.lineage.process, *run.lineage.ancestors)))
        if not run.lineage.is_guest:
            tags.discard(process_tag(run.lineage.process))
        recent = names[:_RECENT_FILES] if run.step <= run.start_step else []
        related = (folder / name.string for name in names if name["process"] in tags or name in recent)
        unseen = (file for file in related if file not in seen)
        served = next((each for each in _readable(unseen) if is_helper_of(run, each[1])), None)
        if served is None:
            break
        path, run = served
        seen.add(path)
    return path, run


def _readable(paths: Iterable[Path]) -> Iterator[tuple[Path, Snapshot]]:
    for path in paths:
        try:
            yield path, _read(path)
        except (OSError, FormatError) as error:  # it may be of some other run altogether
            warn(f"skipped {error}")


def _expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))


def _same_job(newest: Snapshot, paths: Iterable[Path]) -> Iterator[tuple[Path, Snapshot]]:
    for path, snapshot in _readable(paths):
        if snapshot.job == newest.job and (newest.job is None or _sizes_agree(newest, snapshot)):
            yield path, snapshot


def _sizes_agree(*pair: Snapshot) -> bool:
    """Whether two dumps could be of one job. A rank that was given by hand does not know the job's size."""
    by_hand = all(dump.job is None and dump.world_size == dump.rank + 1 for dump in pair)
    return by_hand or pair[0].world_size == pair[1].world_size


def _read(path: Path) -> Snapshot:
    with files.naming(path):
        return decode(files.read_json(path), Snapshot)


# A rank's last dump may be this much older than another's start: clocks differ, and runs can be brief.
_SLACK_SECONDS = 5.0


class RankPeriod(NamedTuple):
    """When one rank is known to have been running."""

    start: float
    end: float
    rank: int

    @classmethod
    def of(cls, figures: Figures) -> RankPeriod:
        start = figures.started_at or 0.0
        return cls(start, max(start, figures.taken_at or 0.0), figures.rank)


def latest_launch(periods: Iterable[RankPeriod]) -> list[RankPeriod]:
    """The ranks that ran together with the one that started last, lowest first."""
    ordered = sorted(periods)
    # Ranks that overlap in time are paired first, so that the slack cannot draw one from its own run.
    launches = _join(_join([[period] for period in ordered], 0.0), _SLACK_SECONDS)
    latest = next(launch for launch in launches if ordered[-1] in launch)
    by_rank = {period.rank: period for period in latest}
    for other in ordered:
        own = by_rank.get(other.rank, other)
        if len(latest) > 1 and own is not other and own.start < other.end and other.start < own.end:
            raise FormatError(
                "two runs of one job wrote here at the same time, and their ranks cannot be told apart; "
                "name one file, or give each run its own folder"
            )
    return sorted(latest, key=lambda period: period.rank)


@dataclass
class _Launch:
    periods: dict[int, RankPeriod] = field(default_factory=dict)
    end: float = 0.0

    def takes(self, group: list[RankPeriod], slack: float) -> bool:
        return group[0].start <= self.end + slack and not any(period.rank in self.periods for period in group)


def _join(groups: list[list[RankPeriod]], slack: float) -> list[list[RankPeriod]]:
    """Add each group to an earlier one that was still running and has none of its ranks."""
    launches: list[_Launch] = []
    for group in groups:
        launch = next((earlier for earlier in reversed(launches) if earlier.takes(group, slack)), None)
        if launch is None:
            launches.append(launch := _Launch())
        launch.periods.update((period.rank, period) for period in group)
        launch.end = max(launch.end, *(period.end for period in group))
    return [list(launch.periods.values()) for launch in launches]
