"""Telling a folder's run from the runs of its helpers, which inherit the folder with the environment."""

from __future__ import annotations

import os
import zlib

from .._data.figures import Figures, Lineage
from .._errors import ignoring

_MAX_ANCESTORS = 16
# A run that is alive has written its dump within this many seconds, by default.
_LONGEST_SILENCE = 120.0


def process_ancestry() -> list[tuple[int, str]]:
    """This process and its ancestors: each one's pid, and a name that a later process will not share."""
    ancestry: list[tuple[int, str]] = []
    pid = os.getpid()
    with ignoring(OSError, ValueError, IndexError):
        while pid and len(ancestry) <= _MAX_ANCESTORS:
            fields = _status(pid)
            ancestry.append((pid, f"{pid}@{int(fields[19])}"))  # with the time at which it started
            pid = int(fields[1])
    return ancestry or [(pid, str(pid)) for pid in (os.getpid(), os.getppid())]


def _status(pid: int) -> list[bytes]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _scope() -> str:
    """A name for this boot and pid namespace, outside which a pid means nothing."""
    with ignoring(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as boot:
        return f"{zlib.crc32(boot.read()):08x}:{os.stat('/proc/self/ns/pid').st_ino}"
    return ""


def is_running(figures: Figures) -> bool | None:
    """Whether the process that wrote a dump is alive. None if that cannot be seen from here."""
    lineage = figures.lineage
    if lineage is None or not lineage.scope or lineage.scope != _scope():
        return None
    pid, _, started = lineage.process.partition("@")
    try:
        os.kill(int(pid), 0)
        fields = _status(int(pid))
        return fields[0] != b"Z" and int(fields[19]) == int(started)
    except ProcessLookupError:
        return False
    except (OSError, ValueError, IndexError, OverflowError):  # it is another user's
        return None


def own_lineage(is_guest: bool) -> Lineage:
    process, *ancestors = (name for _, name in process_ancestry())
    return Lineage(process, tuple(ancestors), is_guest, _scope())


def process_tag(process: str) -> str:
    """Four hex digits that a dump's name carries, so that a process's dumps are found without reading all."""
    return f"{zlib.crc32(process.encode()) % 2**16:04x}"


def is_helper_of(run: Figures, other: Figures) -> bool:
    """Whether `run` only served `other`, as a library's profiler or a subprocess does.

    A subprocess that takes steps is no helper of a parent that takes none: that parent only launched it.
    """
    if run.lineage is None or other.lineage is None:
        return False
    if run.lineage.process == other.lineage.process:
        return run.lineage.is_guest and not other.lineage.is_guest
    if other.rank != run.rank:  # Lightning's rank 0 launches the other ranks
        return False
    has_steps, other_has_steps = (each.step > each.start_step for each in (run, other))
    other_alive_until = (other.taken_at or 0.0) + (0.0 if other.final else _LONGEST_SILENCE)
    ran_meanwhile = other_alive_until >= (run.started_at or 0.0)
    if other.lineage.process not in run.lineage.ancestors:
        # A helper that was started in the background has lost its parent.
        return other_has_steps and not has_steps and ran_meanwhile
    return other_has_steps if has_steps != other_has_steps else ran_meanwhile or not other.final
