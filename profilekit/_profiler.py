"""The public `Profiler`."""

from __future__ import annotations

import os
import sys
import weakref
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ._data import arrays
from ._data.arguments import Duration, to_seconds, whole_number
from ._data.keys import KeyLike, to_key
from ._options import ProfilerOptions, Settings
from ._record.compilers import when_compiled
from ._record.verbs import Verbs
from ._run import Run
from ._snapshot import Snapshot

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_living: weakref.WeakValueDictionary[str, Profiler] = weakref.WeakValueDictionary()


class Profiler(Verbs):
    """Times one run. Its clock starts when it is made, and making one installs nothing.

    Use it in `with`, or call `finish()`, to get the totals. `profilekit.start()` makes one that
    the module-level functions use, and that also reports at exit and on a signal.
    """

    def __init__(self, **options: Unpack[ProfilerOptions]) -> None:
        settings = Settings(options)
        if settings.enabled:
            arrays.load()  # now, and not in the middle of the run
        self._adopt(Run(settings))

    def _adopt(self, run: Run) -> None:
        super().__init__()
        self._run = run
        run.connect(self._link)
        # The name under which a pickled copy finds it again.
        self._name = os.urandom(16).hex()
        _living[self._name] = self

    @when_compiled()
    def expect(self, key: KeyLike, every_steps: int | None = None, seconds: Duration | None = None) -> None:
        """Tell the ETA of a recurring pause before it has been seen: how often, and how long."""
        self._run.expect(
            to_key(key),
            None if every_steps is None else whole_number("every_steps", every_steps, least=1),
            None if seconds is None else to_seconds("seconds", seconds),
        )

    def snapshot(self) -> Snapshot:
        """The figures now; after `finish()`, the last ones."""
        return self._run.snapshot()

    def finish(self) -> Snapshot:
        """Deliver the totals, once however often it is called, and return them."""
        # In a `finally` or `except` clause, that exception is why the run ends.
        return self._run.finish_after(sys.exc_info()[1], "finished")

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON data from which `load_state_dict` carries on, for a checkpoint."""
        return self._run.state_dict()

    def load_state_dict(self, state: object) -> None:
        """Carry on from a saved step, totals and ETA, in place of what has been recorded so far.

        The time between saving and loading is left out. A foreign, damaged or newer state raises
        ValueError and changes nothing.
        """
        self._run.load_state_dict(state)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._run.finish_after(error, "finished")

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a model that holds a profiler must go on feeding the same one.
        return _find, (self._name, isinstance(self, DefaultProfiler) and self._run.is_active)


class DefaultProfiler(Profiler):
    """What `start()` returns: a profiler for a run that the process layer has made."""

    def __init__(self, run: Run) -> None:
        self._adopt(run)


def _find(name: str, is_default: bool) -> Profiler:
    """Unpickle a profiler: itself in its own process; in another, the default or a disabled one."""
    if name in _living:
        return _living[name]
    if not is_default:
        return Profiler(enabled=False)
    # Stored pickles name this function, so it cannot move up to the module that it needs.
    from ._default import current

    return current()
