"""How many samples and tokens a batch holds. Only shapes are read, so no device is touched."""

from __future__ import annotations

import math
import sys
from collections import UserDict
from typing import Any

from .._errors import ignoring

_MAX_DEPTH = 3
_MAX_PARTS = 8


class BatchSizes:
    """Measures the batches of one source. `expected` is its loader's `batch_size`, if it has one."""

    def __init__(self, expected: object = None) -> None:
        self._expected = expected if type(expected) is int else None
        # Which of a batch's lengths is its size. It is not the first if time is the first axis.
        self._place: int | None = None
        self._array_type: Any = None
        self._shape: object = None
        self._sizes: dict[str, int] = {}

    def of(self, batch: Any) -> dict[str, int]:
        """`samples` and `tokens`, as far as they are plain to see."""
        # Most batches have the shape of the one before, and one look at their main array shows that.
        kind = type(batch)
        main: Any = batch
        if kind is dict:
            main = batch.get("input_ids")
        elif (kind is list or kind is tuple) and batch:
            main = batch[0]
        is_same_type = type(main) is self._array_type
        if not is_same_type or main.is_nested or main.shape != self._shape:
            is_plain = type(main) is getattr(sys.modules.get("torch"), "Tensor", None) and not main.is_nested
            self._array_type, self._shape = (type(main), main.shape) if is_plain else (None, None)
            self._sizes = self._measure(batch)
        return self._sizes

    def _measure(self, batch: object) -> dict[str, int]:
        arrays: list[tuple[object, Any]] = []
        lengths: list[int] = []
        with ignoring(Exception):  # a nested or lazy tensor may have no shape
            _walk(batch, None, 0, arrays, lengths)
            return {
                name: amount
                for name, amount in (("samples", self._samples(arrays, lengths)), ("tokens", _tokens(arrays)))
                if amount
            }
        return {}

    def _samples(self, arrays: list[tuple[object, Any]], lengths: list[int]) -> int | None:
        shapes = [array.shape for _, array in arrays]
        sizes = [*(shape[0] for shape in shapes), *(shape[1] for shape in shapes if shape[1:]), *lengths]
        if self._place is None and self._expected in sizes:
            self._place = sizes.index(self._expected)
        if self._place is not None and self._place < len(sizes):
            return min(sizes[self._place], self._expected or 0)
        # A lone vector is one item's features, unless a loader has stacked it.
        if shapes and (self._expected or max(map(len, shapes)) > 1):
            return int(shapes[0][0])
        return self._expected


class ModelInputs:
    """Measures what a torch module is called with, for a loop that has no loader."""

    def __init__(self, module: Any) -> None:
        self._sizes = BatchSizes()
        orders = (vars(part).get("batch_first") for part in module.modules())
        # Recurrent layers and attention take time as the first axis, unless they are told otherwise.
        self._batch_first = next((order for order in orders if order is not None), None)

    def of(self, inputs: tuple[Any, ...]) -> dict[str, int]:
        first: Any = inputs[0] if inputs else None
        if self._batch_first is not None and _is_array(type(first)) and first.ndim == 2 and _holds_ids(first):
            return {"samples": first.shape[0 if self._batch_first else 1], "tokens": math.prod(first.shape)}
        return self._sizes.of(inputs)


def _walk(item: Any, name: object, depth: int, arrays: list[tuple[object, Any]], lengths: list[int]) -> None:
    """Collect the first arrays with their names, and lists' lengths. None of the program's code runs."""
    if _is_array(type(item)):
        if item.ndim:
            arrays.append((name, item))
    elif depth < _MAX_DEPTH and len(arrays) < _MAX_PARTS:
        if issubclass(type(item), (list, tuple)):
            kind = list if issubclass(type(item), list) else tuple
            parts = [(None, part) for part in kind.__getitem__(item, slice(_MAX_PARTS))]
            lengths.append(kind.__len__(item))
        else:
            parts = [part for part, _ in zip(_entries(item).items(), range(2 * _MAX_PARTS), strict=False)]
        for key, part in parts:
            _walk(part, key, depth + 1, arrays, lengths)


def _entries(item: Any) -> dict[Any, Any]:
    kind = type(item)
    if issubclass(kind, dict):
        return dict.copy(item)
    if UserDict in kind.__mro__:  # as a tokenizer returns
        return _entries(item.data)
    return getattr(item, "__dict__", {}) if "__dataclass_fields__" in vars(kind) else {}


def _is_array(kind: type) -> bool:
    torch: Any = sys.modules.get("torch")
    if torch is not None and issubclass(kind, torch.Tensor):
        return True
    return kind.__name__ in ("ndarray", "memmap", "ArrayImpl")


def _tokens(arrays: list[tuple[object, Any]]) -> int | None:
    """The size of `input_ids`; or of a batch that is only matrices of integers, as a language model's is."""
    named = [array for name, array in arrays if name == "input_ids"]
    if not named:
        first = arrays[0][1] if arrays else None
        if first is None or first.ndim != 2 or first.shape[1] == 1:
            return None
        if not all(each.shape == first.shape and _holds_ids(each) for _, each in arrays):
            return None
        named = [first]
    return int(math.prod(named[0].shape))


def _holds_ids(array: Any) -> bool:
    return str(array.dtype).endswith(("int64", "int32", "uint16"))
