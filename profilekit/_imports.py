"""Importing late, and hearing that the program is importing a library so that we need not be first."""

from __future__ import annotations

import importlib.machinery
import os
import sys
from collections.abc import Callable

from ._threads import signals_blocked


def import_late(name: str) -> None:
    """Signals wait meanwhile. An import may swallow a handler's exception, or start threads."""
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
