"""Timelines in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._data.codec import FormatError
from .._notices import warn
from .._render.text import printable
from .._sensors.timeline import TimelineEntry
from . import files

Event = dict[str, Any]

# Viewers take a thread's number to be unique among all processes.
_TRACKS_PER_RANK = 10_000


def trace(entries: Iterable[TimelineEntry], rank: int, to_unix: float) -> dict[str, Any]:
    """One rank's timeline. Adding `to_unix` turns a clock's reading into Unix time, which ranks share."""
    pid = rank + 1  # to Perfetto, 0 is the kernel's idle task
    events = [_naming("process_name", f"rank {rank}", pid, 0)]
    tracks = _Tracks(first=pid * _TRACKS_PER_RANK)
    for entry in sorted(entries, key=lambda entry: (entry.start, -entry.end)):
        start, end = (round((reading + to_unix) * 1e6) for reading in (entry.start, entry.end))
        event = {"ph": "X", "name": printable(entry.key.label), "ts": start, "dur": max(0, end - start)}
        event |= {"pid": pid, "tid": tracks.place(entry.track, start, end)}
        events.append(event | {"args": {"state": entry.state}} if entry.state else event)
    events += [_naming("thread_name", name, pid, tid) for tid, name in enumerate(tracks.names, tracks.first)]
    return {"traceEvents": events}


def _naming(what: str, name: str, pid: int, tid: int) -> Event:
    return {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": printable(name)}}


class _Tracks:
    """Assigns events to tracks. Viewers drop events that overlap without nesting, so those get another."""

    # Bounds the search when thousands of `add_time` spans overlap.
    _MAX_ROWS = 64

    def __init__(self, first: int) -> None:
        self.first = first
        self.names: list[str] = []
        # For each thread, the number of each of its tracks and the ends of what is open there.
        self._rows: dict[tuple[int, str], list[tuple[int, list[int]]]] = {}

    def place(self, track: tuple[int, str], start: int, end: int) -> int:
        """The number of the track for this event. Call it in order of start."""
        rows = self._rows.setdefault(track, [])
        for tid, ends in rows:
            while ends and ends[-1] <= start:
                ends.pop()
            if not ends or end <= ends[-1]:
                ends.append(end)
                return tid
        if len(rows) < self._MAX_ROWS:
            name = track[1] + (" (overlap)" if rows else "")
            rows.append((self.first + len(self.names), [end]))
            self.names.append(name)
        return rows[-1][0]


def joined_trace(path: str) -> dict[str, Any]:
    """The timelines that lie beside the dumps of a run."""
    from .loading import read_run  # a run that only writes is spared importing it

    wanted = [dump.with_suffix(files.TIMELINE) for dump in read_run(path)]
    if not any(file.exists() for file in wanted):
        raise FormatError(f"{path}: this run has no timeline; one is written at its end, with trace=True")
    events: list[Event] = []
    for file in wanted:
        if not file.exists():
            warn(f"skipped {file}: that rank wrote no timeline")
            continue
        with files.naming(file):
            data = files.read_json(file)
            if not isinstance(data, dict) or not isinstance(data.get("traceEvents"), list):
                raise FormatError("not a timeline")
        events += data["traceEvents"]
    return {"traceEvents": events}
