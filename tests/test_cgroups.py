"""A container's limits on CPU and memory, read from cgroup files in a folder of the test's own."""

import os
import sys

import pytest

import profilekit
from profilekit._sensors import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
MB = 2**20


@pytest.fixture
def resources(tmp_path, monkeypatch):
    """Those of a run on 64 cores, given its /proc/self/cgroup and the files under /sys/fs/cgroup."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)

    def run(own, files):
        for name, content in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        return profilekit.start(outputs=[]).finish().resources

    return run


@pytest.mark.parametrize("job", ["job", "my job"])
def test_version_2_takes_the_tightest_limit_of_the_enclosing_groups(resources, job):
    found = resources(
        f"0::/{job}/step",
        {
            "cpu.max": "800000 100000",
            f"{job}/cpu.max": "250000 100000",
            f"{job}/memory.max": 64 * MB,
            f"{job}/memory.current": 60 * MB,
            f"{job}/memory.stat": f"anon {50 * MB}\nactive_file {3 * MB}\ninactive_file {7 * MB}",
            f"{job}/step/cpu.max": "max 100000",
            f"{job}/step/memory.max": "max",
            f"{job}/step/memory.current": 60 * MB,
        },
    )
    assert (found.cores, found.memory_limit, found.history[-1].room) == (3, 64 * MB, 14 * MB)


def test_version_1_in_a_container_that_sees_only_its_own_group(resources):
    found = resources(
        "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n2:cpuset:/docker/abc",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 400_000,
            "cpu,cpuacct/cpu.cfs_period_us": 100_000,
            "memory/memory.limit_in_bytes": 64 * MB,
            "memory/memory.usage_in_bytes": 60 * MB,
            "memory/memory.stat": f"inactive_file {MB}\ntotal_inactive_file {6 * MB}",
        },
    )
    assert (found.cores, found.memory_limit, found.history[-1].room) == (4, 64 * MB, 10 * MB)


def test_version_1_with_no_limits(resources):
    found = resources(
        "4:memory:/\n3:cpu:/",
        {
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100_000,
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/memory.usage_in_bytes": 60 * MB,
        },
    )
    assert found.cores == 64
    assert 64 * MB < found.memory_limit <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
