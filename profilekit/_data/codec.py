"""Figures to strict JSON data and back. The dataclasses' annotations are the schema."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .figures import Deadline, Figures, Interval, Line
from .histogram import BUCKETS, Histogram
from .keys import MAX_NAMES, Key, Path
from .maps import FrozenMap, KeyMap, PathMap
from .tallies import Value

FORMAT = "profilekit"
VERSION = 1

F = TypeVar("F", bound=Figures)
Decoder = Callable[[Any], Any]

# JSON has no numbers for these.
_NONFINITE = ("nan", "inf", "-inf")
_MAX_INTEGER = 2**63
# Sums and squares of these stay finite.
_MAX_AMOUNT = 1e100
MAX_PATH_DEPTH = MAX_NAMES + 100
MAX_ENTRIES = 10 * MAX_NAMES
MAX_CONFIG_DEPTH = 50
MAX_RANKS = 1_000_000

# The fields that may hold any number. All other floats are times or amounts: finite, from zero up.
_SIGNED: dict[type, tuple[str, ...]] = {
    Value: ("last", "min", "max", "sum"),
    Interval: ("values",),
    Deadline: ("seconds_left",),
    Line: ("growth",),
}


class FormatError(ValueError):
    """Data that is not a profilekit record, is damaged, or comes from a later release."""


def encode(figures: Figures) -> dict[str, Any]:
    # A trainer with an empty loader plans zero steps. That is stored as no plan.
    plan = {"total_steps": figures.total_steps or None, "steps_per_epoch": figures.steps_per_epoch or None}
    return {"format": FORMAT, "version": VERSION, **_plain(figures), **plan}


def decode(data: object, kind: type[F]) -> F:
    if not isinstance(data, Mapping) or data.get("format") != FORMAT:
        raise FormatError("not profilekit data")
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise FormatError(f"damaged profilekit data: the format version is {version!r:.40}")
    if version > VERSION:
        raise FormatError(
            f"format version {version} is newer than this release reads ({VERSION}); upgrade it"
        )
    try:
        for required in ("step", "elapsed", "foreground"):
            if required not in data:
                raise FormatError(f"{required} is missing")
        figures: F = _decoder(typing.cast(Any, kind))(data)
        _check(figures)
    except (FormatError, RecursionError) as error:
        raise FormatError(f"damaged profilekit data: {error}") from None
    return figures


def _check(figures: Figures) -> None:
    """Raise FormatError for what the types allow but a real run cannot hold."""
    for name in ("total_steps", "steps_per_epoch", "world_size"):
        if getattr(figures, name) == 0:
            raise FormatError(f"{name}: expected 1 or more, found 0")
    if max(figures.rank + 1, figures.world_size) > MAX_RANKS:
        raise FormatError(f"more ranks than the limit of {MAX_RANKS:,}")
    places = [place.path for place in (figures.place, figures.ending and figures.ending.place) if place]
    others = [
        *(figures.ranks.sections if figures.ranks else ()),
        *figures.interval.sections,
        *places,
        *figures.loop_marks.paths,
        *figures.loop_marks.holding_steps,
    ]
    if not all([*figures.foreground, *figures.background, *others]):  # only Untracked has an empty path
        raise FormatError(f"a path has 1 to {MAX_PATH_DEPTH:,} keys, not 0")
    for sections in (figures.foreground, figures.background):
        paths = {(), *sections}
        for path in sections:
            if path[:-1] not in paths:
                raise FormatError(f"the section around {path[-1].label!r:.40} is missing")


def _plain(item: Any, signed: bool = False) -> Any:
    """An item as JSON data. `signed` allows negative and non-finite floats."""
    if item is None or isinstance(item, str):
        return item
    if isinstance(item, float):
        if signed:
            return float(item) if math.isfinite(item) else str(item)
        # Rounding, or a clock that stepped back, must not make a dump that cannot be read.
        return min(float(item), _MAX_AMOUNT) if item > 0 else 0.0
    if isinstance(item, int):
        return item
    if isinstance(item, Key):
        return {"label": item.label, "origin": item.origin}
    if isinstance(item, (tuple, list)):
        return [_plain(part, signed) for part in item]
    if isinstance(item, Histogram):
        return dict(zip(("buckets", "counts"), item.sparse(), strict=True))
    if isinstance(item, (KeyMap, PathMap)):
        return [[_plain(key), _plain(value, signed)] for key, value in item.items()]
    if isinstance(item, Mapping):
        return {name: _plain(value, signed) for name, value in item.items()}
    free = ("config",) if isinstance(item, Figures) else _SIGNED.get(type(item), ())
    return {name: _plain(getattr(item, name), name in free) for name in item.__dataclass_fields__}


def _expect(data: Any, kinds: type | tuple[type, ...], what: str) -> Any:
    if not isinstance(data, kinds):
        raise FormatError(f"expected {what}, found {type(data).__name__}")
    return data


def _integer(data: Any) -> int:
    if type(data) is not int or not 0 <= data < _MAX_INTEGER:
        raise FormatError(f"expected a whole number from 0 up, found {data!r:.40}")
    return data


def _number(data: Any) -> float:
    if type(data) is float or (type(data) is int and abs(data) < 1e300):
        return data
    if data in _NONFINITE:
        return float(data)
    raise FormatError(f"expected a number, found {data!r:.40}")


def _amount(data: Any) -> float:
    if type(data) not in (float, int) or not 0 <= data <= _MAX_AMOUNT:
        raise FormatError(f"expected a finite number from 0 up, found {data!r:.40}")
    return typing.cast(float, data)


def _setting(data: Any, depth: int = 0) -> Any:
    if depth > MAX_CONFIG_DEPTH:
        raise FormatError(f"nested deeper than the limit of {MAX_CONFIG_DEPTH}")
    if isinstance(data, Mapping):
        return {name: _setting(value, depth + 1) for name, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [_setting(part, depth + 1) for part in data]
    return data


def _path(data: Any) -> Path:
    if len(_expect(data, (list, tuple), "a path")) > MAX_PATH_DEPTH:
        raise FormatError(f"a path has 1 to {MAX_PATH_DEPTH:,} keys, not {len(data):,}")
    return tuple(map(_key, data))


def _entries(data: Any, kinds: type | tuple[type, ...], what: str) -> Any:
    if len(_expect(data, kinds, what)) > MAX_ENTRIES:
        raise FormatError(f"{len(data):,} entries are more than the limit of {MAX_ENTRIES:,}")
    return data


def _key(data: Any) -> Key:
    _expect(data, Mapping, "a key")
    return Key(_expect(data.get("label"), str, "a label"), _expect(data.get("origin"), str, "an origin"))


def _histogram(data: Any) -> Histogram:
    _expect(data, Mapping, "a histogram")
    buckets, counts = (_expect(data.get(name), (list, tuple), name) for name in ("buckets", "counts"))
    if len(buckets) != len(counts) or not {*map(type, buckets), *map(type, counts)} <= {int}:
        raise FormatError("buckets and counts must be whole numbers, in pairs")
    if buckets and not (
        0 <= min(buckets) <= max(buckets) < BUCKETS and 0 < min(counts) <= sum(counts) < 2**53
    ):
        raise FormatError("a bucket or its count is out of range")
    return Histogram.from_sparse(buckets, counts)


_SIMPLE: dict[Any, Decoder] = {
    Any: _setting,
    bool: lambda data: _expect(data, bool, "true or false"),
    str: lambda data: _expect(data, str, "text"),
    int: _integer,
    float: _amount,
    Key: _key,
    Path: _path,
    Histogram: _histogram,
}


@functools.cache
def _decoder(kind: Any, signed: bool = False) -> Decoder:
    """The function that checks JSON data against this annotation, and builds the value."""
    if kind in _SIMPLE:
        return _number if signed and kind is float else _SIMPLE[kind]
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        present = _decoder(arguments[0], signed)
        return lambda data: None if data is None else present(data)
    if origin is tuple and arguments[-1] is ...:
        part = _decoder(arguments[0], signed)
        return lambda data: tuple(map(part, _expect(data, (list, tuple), "a list")))
    if origin is tuple:
        return _row_decoder(arguments, signed)
    if origin is FrozenMap:
        value = _decoder(arguments[1], signed)
        return lambda data: FrozenMap({k: value(v) for k, v in _entries(data, Mapping, "an object").items()})
    if origin in (KeyMap, PathMap):
        pair = _row_decoder((Key if origin is KeyMap else Path, *arguments), signed)
        return lambda data: origin(map(pair, _entries(data, (list, tuple), "a list")))
    return _dataclass_decoder(kind)


def _row_decoder(arguments: tuple[Any, ...], signed: bool) -> Decoder:
    parts = [_decoder(argument, signed) for argument in arguments]

    def fixed(data: Any) -> tuple[Any, ...]:
        if len(_expect(data, (list, tuple), "a list")) != len(parts):
            raise FormatError(f"expected {len(parts)} items, found {len(data)}")
        return tuple([part(item) for part, item in zip(parts, data, strict=True)])

    return fixed


def _dataclass_decoder(kind: Any) -> Decoder:
    """The decoder of a dataclass. A missing field takes its default, so a new one needs no new version."""
    hints = typing.get_type_hints(kind)
    signed = _SIGNED.get(kind, ())
    decoders = {
        field.name: _decoder(hints[field.name], field.name in signed) for field in dataclasses.fields(kind)
    }

    def build(data: Any) -> Any:
        found = {}
        for name, item in _expect(data, Mapping, "an object").items():
            if name in decoders:
                try:
                    found[name] = decoders[name](item)
                except FormatError as error:
                    raise FormatError(f"{name}: {error}") from None
        try:
            return kind(**found)
        except TypeError:
            raise FormatError(f"needs the fields {', '.join(decoders)}") from None

    return build
