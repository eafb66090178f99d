"""Telling a folder's run from the runs of its helpers, which inherit the folder with the environment."""

from __future__ import annotations

import os
import zlib

from .._data.figures import Figures, Lineage
from .._errors import ignoring

_MAX_ANCESTORS = 16


def family_line() -> list[tuple[int, str]]:
    """This process and its ancestors: each one's pid, and a name that a later process will not share."""
    line: list[tuple[int, str]] = []
    pid = os.getpid()
    with ignoring(OSError, ValueError, IndexError):
        while pid and len(line) <= _MAX_ANCESTORS:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            line.append((pid, f"{pid}@{int(fields[19])}"))  # with the time at which it started
            pid = int(fields[1])
    return line or [(pid, str(pid)) for pid in (os.getpid(), os.getppid())]


def own_lineage(is_guest: bool) -> Lineage:
    process, *ancestors = (name for _, name in family_line())
    return Lineage(process, tuple(ancestors), is_guest)


def process_tag(process: str) -> str:
    """Four hex digits that a dump's name carries, so that a process's dumps are found without reading all."""
    return f"{zlib.crc32(process.encode()) % 2**16:04x}"


def is_helper_of(run: Figures, other: Figures) -> bool:
    """Whether `run` only served `other`, as a library's profiler or a subprocess does.

    A process that launches the training and takes no step itself has no helpers that step.
    """
    if run.lineage is None or other.lineage is None:
        return False
    if run.lineage.process == other.lineage.process:
        return run.lineage.is_guest and not other.lineage.is_guest
    # Lightning's rank 0 launches the other ranks, which are no helpers.
    if other.lineage.process not in run.lineage.ancestors or other.rank != run.rank:
        return False
    has_steps, other_has_steps = (each.step > each.start_step for each in (run, other))
    if has_steps != other_has_steps:
        return other_has_steps
    return not other.final or (other.taken_at or 0.0) >= (run.started_at or 0.0)
