"""Turning a node's raw samples into its `Section`."""

from __future__ import annotations

import os
import struct
import threading

import numpy as np
from numpy.typing import NDArray

from .._data.histogram import Histogram
from .._data.maps import FrozenMap
from .._data.tallies import Section
from .nodes import Node

# Guards folding and changes of structure in every recorder; the hot path never takes it.
# A signal handler or a finaliser may call in while its own thread holds it, so it is re-entrant.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=LOCK._at_fork_reinit)  # type: ignore[attr-defined]


def as_array(floats: list[float]) -> NDArray[np.float64]:
    """Faster than `np.array`, which looks at each item twice."""
    return np.frombuffer(struct.Struct(f"{len(floats)}d").pack(*floats))


def fold(node: Node) -> Section | None:
    """All that has closed in this node. Safe while its own thread goes on appending."""
    with LOCK:
        while node.samples or node.timeless or node.extras or node.units:
            before = node.section
            samples, timeless = node.samples[:], node.timeless[:]
            timed, untimed = len(samples), len(timeless)
            extras, units = node.extras.copy(), node.units.copy()
            batch = _section(samples, timeless, extras, units)
            after = before + batch if before else batch
            if node.section is before:  # or else a handler on this thread folded in between
                # No call lies between these, so neither Ctrl-C nor another thread can.
                node.section = after
                del node.samples[:timed], node.timeless[:untimed]
                _deduct(node.extras, extras)
                _deduct(node.units, units)
                break
        return node.section


def _deduct(sums: dict[str, float], taken: dict[str, float]) -> None:
    for name, amount in taken.items():
        if sums[name] == amount:
            del sums[name]
        else:
            sums[name] -= amount


def _section(
    samples: list[float], timeless: list[float], extras: dict[str, float], units: dict[str, float]
) -> Section:
    total = extras.get("total", 0.0)
    low = high = None
    histogram = Histogram()
    if samples or timeless:
        calls = as_array(samples + timeless if timeless else samples)
        total += float(calls[: len(samples)].sum())
        low, high = float(calls.min()), float(calls.max())
        histogram = Histogram.of(calls, low, high)
    return Section(
        count=len(samples) + len(timeless),
        total=total,
        min=low,
        max=high,
        histogram=histogram,
        errors=int(extras.get("errors", 0)),
        self_time=total,
        passes=int(extras.get("passes", 0)),
        first_wait=extras.get("first_wait", 0.0),
        device_total=extras.get("device_total"),
        device_calls=int(extras.get("device_calls", 0)),
        units=FrozenMap(units),
    )
