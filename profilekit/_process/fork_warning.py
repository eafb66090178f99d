"""Keeping our threads from causing the warning that Python 3.12 and later give when a process forks.

The warning is for locks that another thread may hold at that moment. Ours are reset in the child.
"""

from __future__ import annotations

import os
import sys
import threading
import warnings

from .._threads import hidden_count

_PATTERN = "is multi-threaded, use of fork"


class _OnlyOurThreads:
    """Stands in for the pattern of a warning filter, and removes the filter once it has matched."""

    pattern = f".*{_PATTERN}"

    def match(self, text: str) -> bool:
        matches = _PATTERN in text and not _program_has_threads()
        if matches:
            remove_filter()
        return matches


_FILTER = ("ignore", _OnlyOurThreads(), DeprecationWarning, None, 0)


def before_fork() -> None:
    if sys.version_info >= (3, 12) and hidden_count():
        remove_filter()
        _filters().insert(0, _FILTER)


def after_fork_in_parent() -> None:
    """Some releases warn after this hook, so the filter stays if it is still needed."""
    if _FILTER in _filters() and _program_has_threads():
        remove_filter()


def remove_filter() -> None:
    if _FILTER in _filters():
        _filters().remove(_FILTER)


def _filters() -> list[object]:
    # From 3.14 each context may have a list of its own.
    filters: list[object] = vars(warnings).get("_get_filters", lambda: vars(warnings)["filters"])()
    return filters


def _program_has_threads() -> bool:
    """As Python counts them: with those that C libraries have started."""
    try:
        return len(os.listdir("/proc/self/task")) > 1 + hidden_count()
    except OSError:
        return threading.active_count() > 1
