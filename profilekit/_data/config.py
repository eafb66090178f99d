"""Hyperparameters as plain JSON data, with secrets masked."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import math
import numbers
import re
import types
from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any

MASK = "***"
MAX_ITEMS = 10_000
MAX_DEPTH = 12
MAX_TEXT = 1_000

_SECRET = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|connection_?str"
    r"|(^|_)(pwd|auth|cookie|dsn)$|(^|_)(db|user|smtp|admin|proxy)_pass$|webhook"
    r"|(api|access|private|auth|account|signing|ssh|license|encryption|wandb|openai|comet|aws)_?key"
    r"|token$|(access|api|auth|refresh|bearer)_?token"
)
# In a language model's config most "tokens" are vocabulary or amounts.
_VOCABULARY = re.compile(
    r"(^|_)(bos|eos|pad|unk|sep|cls|mask|eot|start|end|stop|special|image|video|audio|class|per|max|min|num|n"
    r"|next|first|last|placeholder|initializer)_token$"
)
_IN_TEXT = re.compile(
    r"(://[^/\s:@]*:)[^/\s]+(?=@)|((?:password|secret|token|api[_-]?key|signature|sig)=)[^&;\s,)]+",
    re.IGNORECASE,
)


def plain_config(config: object) -> dict[str, Any]:
    """A copy that shares nothing with the original. Raises TypeError if it has no named entries."""
    if _entries(config) is None:
        raise TypeError(f"config must be a mapping, a dataclass or a namespace, not {type(config).__name__}")
    plain: dict[str, Any] = _Copier().copy(config, 0)
    return plain


def _entries(item: Any) -> Mapping[Any, Any] | None:
    if isinstance(item, Mapping):
        return item
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
    if isinstance(item, (argparse.Namespace, types.SimpleNamespace)):
        return vars(item)
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return dict(zip(item._fields, item, strict=True))
    return None


def _is_secret(name: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().strip("_")
    return bool(_SECRET.search(words)) and not _VOCABULARY.search(words)


class _Copier:
    """Stops at `MAX_DEPTH` and `MAX_ITEMS`, so cycles and data sets in a config do no harm."""

    def __init__(self) -> None:
        self.room = MAX_ITEMS

    def copy(self, item: Any, depth: int) -> Any:
        self.room -= 1
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, enum.Enum):
            return item.name
        if isinstance(item, numbers.Integral):
            return int(item)
        if isinstance(item, numbers.Real):
            return float(item) if math.isfinite(item) else str(item)
        if depth >= MAX_DEPTH or self.room < 0:
            return "..."
        if (entries := _entries(item)) is not None:
            named = ((str(name), value) for name, value in islice(entries.items(), self.room))
            return {name: self._entry(name, value, depth + 1) for name, value in named}
        if isinstance(item, (Sequence, Set)) and not isinstance(item, (str, bytes)):
            parts = list(islice(item, min(self.room, 100)))
            # In a command line, a value's name is the flag before it.
            names = ["", *(p if isinstance(p, str) and re.fullmatch(r"--?[\w.-]+", p) else "" for p in parts)]
            return [self._entry(name, part, depth + 1) for name, part in zip(names, parts, strict=False)]
        return _IN_TEXT.sub(lambda found: (found[1] or found[2]) + MASK, _text(item)[:MAX_TEXT])

    def _entry(self, name: str, value: Any, depth: int) -> Any:
        if value is not None and not isinstance(value, bool) and _is_secret(name):
            return MASK
        return self.copy(value, depth)


def _text(item: object) -> str:
    # Another object's repr may spell out secrets that it holds, under no name that we can see.
    if isinstance(item, str) or type(item).__module__.partition(".")[0] in _SAFE_MODULES:
        return str(item)
    return str(getattr(item, "__qualname__", None) or f"<{type(item).__name__}>")


_SAFE_MODULES = {"pathlib", "datetime", "decimal", "uuid", "numpy", "torch"}
