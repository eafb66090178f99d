"""Sections arranged by path."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from .keys import Path
from .maps import PathMap
from .tallies import Section


def arrange(sections: Mapping[Path, Section]) -> PathMap[Section]:
    """Put each section before those inside it, add missing parents, and work out own times."""
    children: dict[Path, dict[Path, None]] = {}
    for path in sections:
        for depth in range(len(path)):
            children.setdefault(path[:depth], {})[path[: depth + 1]] = None
    arranged = {}
    waiting = list(reversed(children.get((), {})))
    while waiting:
        path = waiting.pop()
        section = sections.get(path) or Section()
        inside = children.get(path, {})
        own = max(0.0, section.total - sum(sections[child].total for child in inside if child in sections))
        arranged[path] = section if own == section.self_time else replace(section, self_time=own)
        waiting.extend(reversed(inside))
    return PathMap(arranged)
