"""Hyperparameters as plain JSON data, with secrets masked."""

from __future__ import annotations

import dataclasses
import enum
import math
import numbers
import sys
import types
from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any

from .secrets import mask

MAX_ITEMS = 10_000
MAX_DEPTH = 12
MAX_LIST = 100
MAX_TEXT = 1_000
# Text is masked before it is cut, since a cut can remove what shows a secret to be one.
_TEXT_SEARCHED = 5 * MAX_TEXT

# Objects from other modules are shown by class name only, since their text could hold a secret.
_MODULES_SAFE_TO_PRINT = {"pathlib", "datetime", "decimal", "uuid", "numpy", "torch"}


def plain_config(config: object) -> dict[str, Any]:
    """A copy that shares nothing with the original. Raises TypeError if it has no named entries."""
    if _as_mapping(config) is None:
        raise TypeError(f"config must be a mapping, a dataclass or a namespace, not {type(config).__name__}")
    plain: dict[str, Any] = _cut(mask(_Copier().copy(config, 0)))
    return plain


def _as_mapping(item: Any) -> Mapping[Any, Any] | None:
    if isinstance(item, Mapping):
        return item
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
    if isinstance(item, (types.SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", ()))):
        return vars(item)
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return dict(zip(item._fields, item, strict=True))
    return None


class _Copier:
    """Copies to JSON data. It stops at `MAX_DEPTH` and `MAX_ITEMS`, so cycles and data sets do no harm."""

    def __init__(self) -> None:
        self._room = MAX_ITEMS

    def copy(self, item: Any, depth: int) -> Any:
        self._room -= 1
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, enum.Enum):
            return item.name
        if isinstance(item, numbers.Integral):
            return int(item)
        if isinstance(item, numbers.Real):
            return float(item) if math.isfinite(item) else str(item)
        if depth >= MAX_DEPTH or self._room < 0:
            return "..."
        if (entries := _as_mapping(item)) is not None:
            names = list(islice(entries, self._room))
            return {str(name)[:_TEXT_SEARCHED]: self._copy_entry(entries, name, depth + 1) for name in names}
        if isinstance(item, Set):
            item = list(islice(item, MAX_LIST))
        if isinstance(item, Sequence) and not isinstance(item, (str, bytes)):
            indices = range(min(len(item), self._room, MAX_LIST))
            return [self._copy_entry(item, index, depth + 1) for index in indices]
        if isinstance(item, str) or type(item).__module__.partition(".")[0] in _MODULES_SAFE_TO_PRINT:
            return str(item)[:_TEXT_SEARCHED]
        return str(getattr(item, "__qualname__", None) or f"<{type(item).__name__}>")

    def _copy_entry(self, container: Any, key: Any, depth: int) -> Any:
        try:
            return self.copy(container[key], depth)
        except Exception:  # lazy configs compute their values, and the program may never read this one
            return self.copy(_as_written(container, key), depth)


def _as_written(container: Any, key: Any) -> Any:
    """The source text of an OmegaConf value that is unset or cannot be resolved."""
    omegaconf: Any = sys.modules.get("omegaconf")
    if omegaconf is not None and omegaconf.OmegaConf.is_config(container):
        return omegaconf.OmegaConf.to_container(container, resolve=False)[key]
    return "<unreadable>"


def _cut(item: Any) -> Any:
    if isinstance(item, dict):
        return {name[:MAX_TEXT]: _cut(value) for name, value in item.items()}
    if isinstance(item, list):
        return [_cut(part) for part in item]
    return item[:MAX_TEXT] if isinstance(item, str) else item
