"""The CPU, the GPU and memory as text."""

from __future__ import annotations

from .._analysis.memory import Growth, find_growth
from .._data.figures import Figures
from . import units

_PLACES = {"main": "in the main process", "workers": "in loader workers", "device": "on the device"}
_OUT_OF_MEMORY = ("MemoryError", "OutOfMemoryError")


def resource_lines(figures: Figures) -> list[str]:
    """The totals' line on the CPU, GPU and memory, then any lines on memory's trend."""
    resources = figures.resources
    parts = []
    if resources.cpu is not None:
        parts.append(
            f"CPU {resources.cpu:.1f}" + (f" of {cores(resources.cores)}" if resources.cores else " cores")
        )
    if resources.device_busy is not None:
        parts.append(f"GPU busy {resources.device_busy:.0%}")
    peak, limit = figures.peak_device_memory, resources.device_memory_limit
    device = [f"{_out_of(peak, limit)} device"] if peak else []
    if resources.memory:
        parts.append(", ".join([f"memory {_out_of(resources.memory, resources.memory_limit)}", *device]))
    elif figures.peak_memory:
        parts.append(", ".join([f"Peak memory: {units.size(figures.peak_memory)} process", *device]))
    return [" | ".join(parts), *_trend(figures)] if parts else []


def _trend(figures: Figures) -> list[str]:
    if growths := find_growth(figures.resources):
        return [f"Memory was still rising by {_pace(each)}, {_PLACES[each.where]}." for each in growths]
    ran_out = figures.ending is not None and figures.ending.reason in _OUT_OF_MEMORY
    if ran_out and figures.resources.memory:
        return ["Memory had not been rising steadily before it ran out."]
    return []


def cores(count: int) -> str:
    return f"{count} {'core' if count == 1 else 'cores'}"


def _out_of(used: int, limit: int | None) -> str:
    """`3.1 of 64 GiB`."""
    amount, _, unit = units.size(used).partition(" ")
    if limit is None:
        return f"{amount} {unit}"
    return f"{amount}{'' if units.size(limit).endswith(unit) else f' {unit}'} of {units.round_size(limit)}"


def _pace(growth: Growth) -> str:
    return f"{units.size(round(growth.per_second * 3600))} an hour"


def growth_line(growth: Growth, figures: Figures) -> str:
    """The warning that memory is growing, with the step at which it will run out."""
    line, total = f"memory grows {_pace(growth)}, {_PLACES[growth.where]}", figures.total_steps
    if growth.last_step is None or growth.limit is None:
        return line
    limit = f"the {units.round_size(growth.limit)} limit"
    if total and growth.last_step >= total:
        return f"{line}; it stays under {limit} until the last step"
    near = f"near step {units.count(int(float(f'{growth.last_step:.3g}')))}"
    return f"{line}; it reaches {limit} {near}" + (f" of {units.count(total)}" if total else "")


def nearness_line(figures: Figures) -> str:
    """How near its memory limit a killed run came. Empty if that is unknown."""
    history, limit = figures.resources.history, figures.resources.memory_limit
    if not history or not limit or history[-1].room is None:
        return ""
    used = max(0, limit - history[-1].room)
    return (
        f"At its last reading, {used / limit:.0%} of the {units.round_size(limit)} memory limit was in use."
    )
