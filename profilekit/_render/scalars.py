"""Figures as the flat names and numbers that experiment trackers take."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterator

from .._data.figures import Figures
from .._data.keys import Key, Path
from .._data.tallies import ratio

# MLflow takes at most 250 characters: letters, digits, spaces and _-./ with no "." or ".." as a part.
_MAX_LENGTH = 250
_KEPT = re.compile(r"[\w-]+(?:[ ./][\w-]+)*")


def scalars(figures: Figures) -> dict[str, float]:
    return {
        name if len(name) <= _MAX_LENGTH else _tagged(name[: _MAX_LENGTH - 9], name): number
        for name, number in _entries(figures)
        if number is not None and math.isfinite(number)
    }


def _entries(figures: Figures) -> Iterator[tuple[str, float | None]]:
    interval, whole = figures.interval, figures.ending is not None
    yield "step", figures.step
    yield "progress", figures.progress
    yield "elapsed", figures.elapsed
    yield "eta", figures.eta
    yield "step_time", figures.step_time if whole else interval.step_time

    section_names = _distinct(list(figures.sections))
    for path, section in (figures.sections if whole else interval.sections).items():
        name = section_names.get(path) or _name(path)
        yield f"time/{name}", section.mean
        if section.device_total is not None:
            yield f"device_time/{name}", ratio(section.device_total, section.count)

    value_names = _distinct([(key,) for key in figures.values])
    means = {key: value.mean for key, value in figures.values.items()} if whole else interval.values
    for key, mean in means.items():
        yield f"value/{value_names.get((key,)) or _name((key,))}", mean

    for unit, rate in (figures.rates if whole else interval.rates).items():
        yield f"rate/{_name((Key(unit),))}", rate


def _distinct(paths: list[Path]) -> dict[Path, str]:
    """Of namesakes, the one that was recorded first keeps the plain name."""
    taken: dict[str, Path] = {}
    for path in paths:
        name = _name(path)
        taken[_tagged(name, repr(path)) if name in taken else name] = path
    return {path: name for name, path in taken.items()}


def _name(path: Path) -> str:
    return "/".join(map(_part, path))


def _part(key: Key) -> str:
    if _KEPT.fullmatch(key.label):
        return key.label
    return _tagged(re.sub(r"[^\w-]+", "_", key.label).strip("_"), key.label)


def _tagged(name: str, original: str) -> str:
    """A checksum keeps names apart that differed only in what had to go."""
    return f"{name}_{zlib.crc32(ascii(original).encode()):08x}"
