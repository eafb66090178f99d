"""Finding a section whose closing Ctrl-C cut off.

A signal that comes during a long operation, such as `a @ b` on a block's last line, is raised when
Python next enters a function. That is `__exit__`, before any line of it can run.
"""

from __future__ import annotations

import sys

from .._data.keys import Key
from .block import Block


def cut_off() -> tuple[Key, BaseException] | None:
    """From the exception being handled, or the last that a notebook showed. Each is given once."""
    for error in (sys.exc_info()[1], getattr(sys, "last_value", None)):
        entry = error.__traceback__ if isinstance(error, BaseException) else None
        while entry is not None and entry.tb_frame.f_code is not Block.__exit__.__code__:
            entry = entry.tb_next
        if error is not None and entry is not None:
            names = entry.tb_frame.f_locals
            # It had not read the clock, nor gone to the recorder.
            if "self" in names and "lane" not in names:
                key = names["self"].key
                entry.tb_frame.clear()
                return key, error
    return None
