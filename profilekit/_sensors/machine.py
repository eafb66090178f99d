"""Reading what a process and its children use of the machine, and what they may use.

Where something cannot be read, it is None.
"""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from .._errors import ignoring

# A cgroup of version 1 says "no limit" with a number near 2**63.
_NO_LIMIT = 2**60
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Use(NamedTuple):
    """CPU seconds so far, and bytes now. The fields mean the same as in `Usage`."""

    cpu: float
    workers_cpu: float
    cpu_denied: float | None
    memory: int
    workers_memory: int
    room: int
    limit: int


class Machine:
    """Reads this process and its children. Raises psutil.Error or OSError if it cannot."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._groups = {name: list(_control_groups(name)) for name in ("cpu", "memory")}

    def cores(self) -> int | None:
        """The number of cores that the affinity mask and a container's quota allow."""
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        for group in self._groups["cpu"]:
            words = _words(group / "cpu.max") or _words(
                group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
            )
            if len(words) == 2 and words[0].isdecimal():
                allowed = min(allowed or 2**20, math.ceil(int(words[0]) / int(words[1])))
        return allowed

    def read(self, thread: int | None) -> Use:
        """Take one reading. `thread` is the native id of the thread whose waits for a core count."""
        process, children = self._process, self._children()
        times, sizes = process.cpu_times(), process.memory_info()
        workers_cpu, workers_memory = times.children_user + times.children_system, 0
        limits = [*self._shared_limits(), *_own_limits(process, sizes)]
        for child in children:
            with ignoring(psutil.Error, OSError):  # it has just ended
                workers_cpu += sum(child.cpu_times()[:4])
                workers_memory += _own_memory(child, its_sizes := child.memory_info(), is_shared=True)
                limits += _own_limits(child, its_sizes)
        waits = _words(Path(f"/proc/self/task/{thread or process.pid}/schedstat"))
        room, limit = map(min, zip(*limits, strict=True))
        return Use(
            cpu=times.user + times.system,
            workers_cpu=workers_cpu,
            cpu_denied=int(waits[1]) / 1e9 if len(waits) == 3 else None,
            memory=_own_memory(process, sizes, is_shared=bool(children)),
            workers_memory=workers_memory,
            room=max(0, room),
            limit=limit,
        )

    def _children(self) -> list[psutil.Process]:
        """All descendants. psutil scans every process of the machine, so first ask if there are any."""
        try:
            if hasattr(os, "waitid"):
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
        children: list[psutil.Process] = self._process.children(recursive=True)
        return children

    def _shared_limits(self) -> Iterator[tuple[int, int]]:
        """The room left and the limit, in bytes, for the machine and for each cgroup."""
        system = psutil.virtual_memory()
        yield system.available, system.total
        for group in self._groups["memory"]:
            words = _words(group / "memory.max", group / "memory.current") or _words(
                group / "memory.limit_in_bytes", group / "memory.usage_in_bytes"
            )
            if len(words) == 2 and words[0].isdecimal() and int(words[0]) < _NO_LIMIT:
                # The kernel drops cached files before it kills.
                stat = _words(group / "memory.stat")
                sizes_by_name = {
                    name.removeprefix("total_"): size
                    for name, size in zip(stat[::2], stat[1::2], strict=False)
                }
                cached = sum(int(sizes_by_name.get(name, 0)) for name in ("active_file", "inactive_file"))
                yield int(words[0]) - int(words[1]) + cached, int(words[0])


def _own_limits(process: psutil.Process, sizes: Any) -> Iterator[tuple[int, int]]:
    """The room left and the limit, for each `ulimit` on this one process's memory."""
    if sys.platform == "linux":
        for kind, used in ((psutil.RLIMIT_AS, sizes.vms), (psutil.RLIMIT_DATA, sizes.data)):
            if 0 < (limit := process.rlimit(kind)[0]) < _NO_LIMIT:
                yield limit - used, limit


def _own_memory(process: psutil.Process, sizes: Any, is_shared: bool) -> int:
    """The bytes that the kernel cannot drop, with this process's part of the pages that forks share.

    psutil's own figures include mapped files, and reading through a mapped data set would look like a leak.
    """
    name, fields = (
        ("smaps_rollup", ("Pss_Anon:", "Pss_Shmem:")) if is_shared else ("status", ("RssAnon:", "RssShmem:"))
    )
    words = _words(Path(f"/proc/{process.pid}/{name}"))
    found = [int(words[words.index(field) + 1]) * 1024 for field in fields if field in words]
    return sum(found) if found else int(sizes.rss)


def _text(file: Path) -> str:
    with ignoring(OSError):
        return os.fsdecode(file.read_bytes())
    return ""


def _words(*files: Path) -> list[str]:
    return [word for file in files for word in _text(file).split()]


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those around it. A container sees only the top ones."""
    for names, inside in re.findall(r"^\d+:([^:]*):(.*)", _text(_OWN_CGROUPS), re.MULTILINE):
        if not names or controller in names.split(","):  # version 2 names no controllers
            root, group = _CGROUP_ROOT / names, Path(inside.lstrip("/"))
            yield from (root / each for each in (group, *group.parents) if os.access(root / each, os.F_OK))
