"""Catching a Ctrl-C that is raised as a function is entered.

A signal that comes during a long operation, such as `a @ b` on a block's last line, is handled when
Python next enters a function. That function is `__exit__`, and its `try` has not yet begun.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

# In an exception table these bits mark the first byte of an entry, and a number that goes on.
_NEW_ENTRY, _CONTINUED = 0x80, 0x40


def try_covers_entry(function: F) -> F:
    """Extend the `try` that a function begins with back over the instruction that enters it.

    Python 3.10 needs no help: it handles no signal just before a `try`. Later versions list each `try`
    in a table of (start, length, handler, depth), described in CPython's `InternalDocs`. This adds an
    entry from offset 0 to the start of the first one, with the same handler.
    """
    if sys.version_info >= (3, 11):
        table = function.__code__.co_exceptiontable
        start = table[0] & ~_NEW_ENTRY
        handler_at = next(i for i in range(1, len(table)) if not table[i] & _CONTINUED) + 1
        end = next((i for i in range(1, len(table)) if table[i] & _NEW_ENTRY), len(table))
        entry = bytes([_NEW_ENTRY, start]) + table[handler_at:end]
        function.__code__ = function.__code__.replace(co_exceptiontable=entry + table)
    return function
