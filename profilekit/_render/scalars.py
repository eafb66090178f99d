"""Figures as the flat names and numbers that experiment trackers take."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterator

from .._data.figures import Figures
from .._data.keys import Key, Path
from .._data.tallies import ratio

CURVES, TOTALS = "profilekit", "profilekit_totals"

# MLflow takes at most 250 characters: letters, digits, spaces and _-./ with no "." or ".." as a part.
_MAX_LENGTH = 250
_KEPT = re.compile(r"[\w-]+(?:[ ./][\w-]+)*")


def scalars(figures: Figures) -> dict[str, float]:
    return {_fitted(name): number for name, number in _known(figures, figures.ending is not None, "/")}


def tracker_scalars(figures: Figures, totals: bool = False, separator: str = "/") -> dict[str, float]:
    """The scalars without `step`, named under `CURVES`; or under `TOTALS` if asked for, or at the end.

    The totals hold means over the whole run, which would put a kink in the end of each curve. `separator`
    joins the parts of a section's path, and replaces each slash in a label.
    """
    totals = totals or figures.ending is not None
    return {
        _fitted(f"{TOTALS if totals else CURVES}/{name}"): number
        for name, number in _known(figures, totals, separator)
        if name != "step"
    }


def _fitted(name: str) -> str:
    """Cut a name to the limit. That counts bytes, because MLflow's file store makes a file of each name."""
    encoded = name.encode()
    if len(encoded) <= _MAX_LENGTH:
        return name
    return _tagged(encoded[: _MAX_LENGTH - 9].decode(errors="ignore"), name)


def _known(figures: Figures, whole: bool, separator: str) -> Iterator[tuple[str, float]]:
    for name, number in _entries(figures, whole, separator):
        if number is not None and math.isfinite(number):
            yield name, number


def _entries(figures: Figures, whole: bool, separator: str) -> Iterator[tuple[str, float | None]]:
    interval = figures.interval
    yield "step", figures.step
    yield "progress", figures.progress
    yield "elapsed", figures.elapsed
    yield "eta", figures.eta
    yield "step_time", figures.step_time if whole else interval.step_time

    names = _distinct([*figures.sections, *interval.sections], separator)
    for path, section in (figures.sections if whole else interval.sections).items():
        yield f"time/{names[path]}", section.mean
        if section.device_total is not None:
            yield f"device_time/{names[path]}", ratio(section.device_total, section.count)

    means = {key: value.mean for key, value in figures.values.items()} if whole else interval.values
    names = _distinct([(key,) for key in (*figures.values, *means)], separator)
    for key, mean in means.items():
        yield f"value/{names[(key,)]}", mean

    rates = figures.rates if whole else interval.rates
    names = _distinct([(Key(unit),) for unit in (*figures.units, *rates)], separator)
    for unit, rate in rates.items():
        yield f"rate/{names[(Key(unit),)]}", rate


def _distinct(paths: list[Path], separator: str) -> dict[Path, str]:
    """A different name for each path. Where names collide, the first path keeps the plain one."""
    taken: dict[str, Path] = {}
    for path in dict.fromkeys(paths):
        name = "/".join(map(_part, path)).replace("/", separator)
        taken[_tagged(name, repr(path)) if name in taken else name] = path
    return {path: name for name, path in taken.items()}


def _part(key: Key) -> str:
    if _KEPT.fullmatch(key.label):
        return key.label
    return _tagged(re.sub(r"[^\w-]+", "_", key.label).strip("_"), key.label)


def _tagged(name: str, original: str) -> str:
    """Append a checksum of the original, so that names stay different after being cut or cleaned."""
    return f"{name}_{zlib.crc32(ascii(original).encode()):08x}"
