"""Where does the wall clock go, when will it finish, and where did it die?

Importing does nothing, and loads no other library; the first use starts the default profiler.
"""

from __future__ import annotations

import importlib

from ._data.keys import Stat
from ._default import expect, finish, load_state_dict, snapshot, start, state_dict
from ._default import verbs as _verbs

# Here and in the modules that load with this one: importing `typing` would double the time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._output.console import Console
    from ._output.log import Log
    from ._profiler import Profiler
    from ._saved.loading import load
    from ._snapshot import Snapshot

track = _verbs.track
iterate = _verbs.iterate
tic = _verbs.tic
toc = _verbs.toc
add_time = _verbs.add_time
record = _verbs.record
count = _verbs.count
step = _verbs.step

__all__ = [
    "Console",
    "Log",
    "Profiler",
    "Snapshot",
    "Stat",
    "add_time",
    "count",
    "expect",
    "finish",
    "iterate",
    "load",
    "load_state_dict",
    "record",
    "snapshot",
    "start",
    "state_dict",
    "step",
    "tic",
    "toc",
    "track",
]

# These need tabulate, so they are imported when first asked for.
_LATE = {
    "Console": "._output.console",
    "Log": "._output.log",
    "Profiler": "._profiler",
    "Snapshot": "._snapshot",
    "load": "._saved.loading",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = getattr(importlib.import_module(_LATE[name], __name__), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
