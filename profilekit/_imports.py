"""Importing other libraries: late, or for an adapter; and hearing when the program imports one."""

from __future__ import annotations

import importlib.machinery
import os
import sys
from collections.abc import Callable

from ._threads import signals_blocked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def import_late(name: str) -> None:
    """Import with signals blocked, since an import may swallow a handler's exception or start threads."""
    if name not in sys.modules:
        with signals_blocked():
            importlib.import_module(name)


def while_imported(library: str, folder: str, callback: Callable[[], object]) -> bool:
    """Call back before each module in this folder of the library is loaded. False if it has no such folder.

    This listens at the folder's cached finder. Unlike a hook in `sys.meta_path`, that leaves every other
    import, and how this library is loaded, as they were.
    """
    spec = importlib.machinery.PathFinder.find_spec(library)
    roots = (spec and spec.submodule_search_locations) or ()
    return any([_listen_at(os.path.join(root, folder) if folder else root, callback) for root in roots])  # noqa: C419


def _listen_at(folder: str, callback: Callable[[], object]) -> bool:
    importlib.machinery.PathFinder.find_spec("-", [folder])  # puts the folder's finder in the cache
    finder = sys.path_importer_cache.get(folder)
    if not isinstance(finder, importlib.machinery.FileFinder):
        return False
    find_spec = finder.find_spec

    def call_and_find(name: str, target: None = None) -> object:
        callback()
        return find_spec(name, target)

    vars(finder)["find_spec"] = call_and_find
    return True


def require(extra: str, *modules: str) -> Any:
    """Import the first of these modules that is installed, or raise an error that names the extra."""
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
