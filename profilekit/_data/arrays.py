"""numpy, which is imported only once a run has enough figures to need it.

It takes longer to import than all else together. And a script that sets its number of threads before
importing it must find it not yet imported.
"""

from __future__ import annotations

import importlib
import struct
import sys
from typing import TYPE_CHECKING, Any

from .._imports import import_late


class _Numpy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = vars(self)[name] = getattr(load(), name)
        return found


if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]
    Integers = NDArray[np.intp]
else:
    np, Floats, Integers = _Numpy(), Any, Any

__all__ = ["Floats", "Integers", "as_array", "is_loaded", "load", "np"]


def load() -> Any:
    """Import numpy. Call it before a report needs it: the totals on a signal or at exit must not import."""
    import_late("numpy")
    return importlib.import_module("numpy")


def is_loaded() -> bool:
    """Whether numpy has been imported, and not just begun to be."""
    return "bincount" in getattr(sys.modules.get("numpy"), "__dict__", ())


def as_array(floats: list[float]) -> Floats:
    """A list as an array. It is faster than `np.array`, which looks at each item twice."""
    return np.frombuffer(struct.Struct(f"{len(floats)}d").pack(*floats))
