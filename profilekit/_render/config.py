"""A run's hyperparameters as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .grid import PAGE_WIDTH
from .text import printable, width


def config_lines(config: Mapping[str, Any], encoding: str, columns: int = PAGE_WIDTH) -> list[str]:
    """`name=value`, as many to a line as fit. No value is cut or split, so each can be searched for."""
    lines = ["profilekit: config"]
    for name, value in config_entries(config):
        text = "  " + printable(f"{name}={value}", encoding)
        if width(lines[-1] + text) > columns:
            lines.append("")
        lines[-1] += text
    return lines


def config_entries(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested names are joined with dots."""
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from config_entries(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
