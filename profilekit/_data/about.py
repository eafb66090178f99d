"""What ran."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class About:
    """What is unknown is empty."""

    script: str = ""
