"""Importing the library that an adapter is for."""

from __future__ import annotations

import importlib
from typing import Any


def require(extra: str, *modules: str) -> Any:
    """The first of these modules that is installed. The extra has the name of its package."""
    for name in modules:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # it is there, but something that it needs is not
    raise ModuleNotFoundError(
        f"profilekit.integrations.{extra} needs {extra}: "
        f'run `pip install {extra}`, or `pip install ".[{extra}]"` in a clone of profilekit',
        name=modules[0],
    )
