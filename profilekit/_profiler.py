"""The public `Profiler`."""

from __future__ import annotations

import sys
import uuid
import weakref
from collections.abc import Callable
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ._data.arguments import Duration, to_seconds, whole_number
from ._data.figures import Ending
from ._data.keys import KeyLike, to_key
from ._options import ProfilerOptions, Settings
from ._record.compilers import when_compiled
from ._record.verbs import Verbs
from ._resume import State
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
        super().__init__()
        self._name = uuid.uuid4().hex
        _living[self._name] = self
        # What stands in for a run while disabled: a loaded state passes through to the next save.
        self._idle = State(Snapshot())
        self._run: Run | None = None
        self._after_finish: Callable[[], object] | None = None
        self._apply(Settings(options))

    def _apply(self, settings: Settings, afresh: bool = False) -> None:
        if self._run is not None and not afresh:
            if settings.enabled:
                self._run.configure(settings)
                return
            self._run.release()
        self._run = Run(settings) if settings.enabled else None
        self._switch(self._run.recorder if self._run else None)

    @when_compiled()
    def expect(self, key: KeyLike, every_steps: int | None = None, seconds: Duration | None = None) -> None:
        """Tell the ETA of a recurring pause before it has been seen: how often, and how long."""
        declared = (
            to_key(key),
            None if every_steps is None else whole_number("every_steps", every_steps, least=1),
            None if seconds is None else to_seconds("seconds", seconds),
        )
        if self._run is not None:
            self._run.recorder.progress.expect(*declared)

    def snapshot(self) -> Snapshot:
        """The figures now; after `finish()`, the last ones."""
        return self._run.snapshot() if self._run else self._idle.figures

    def finish(self) -> Snapshot:
        """Deliver the totals, once however often it is called, and return them."""
        # In a `finally` or `except` clause, that exception is why the run ends.
        return self._finish_after(sys.exc_info()[1], "finished")

    def _finish_after(self, error: BaseException | None, otherwise: str) -> Snapshot:
        return self._finish(
            self._run.recorder.ending_for(error, otherwise) if self._run else Ending(otherwise)
        )

    def _finish(self, ending: Ending) -> Snapshot:
        # A device that has failed or hung must not hold up the news of it.
        final = self._run.totals(ending, wait=not ending.failed) if self._run else self._idle.figures
        self._switch(None)
        after_finish, self._after_finish = self._after_finish, None
        if after_finish is not None:
            after_finish()
        return final

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON data from which `load_state_dict` carries on, for a checkpoint."""
        return (State.of(self._run) if self._run else self._idle).to_dict()

    def load_state_dict(self, state: object) -> None:
        """Carry on from a saved step, totals and ETA, in place of what has been recorded so far.

        The time between saving and loading is left out. A foreign, damaged or newer state raises
        ValueError and changes nothing.
        """
        loaded = State.from_dict(state)
        if self._run is None:
            self._idle = loaded._replace(figures=replace(loaded.figures, eta=None, eta_range=None))
        elif self._run.final is None:
            loaded.restore(self._run)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._finish_after(error, "finished")

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a model that holds a profiler must go on feeding the same one.
        return _find, (self._name, self._after_finish is not None)


def _find(name: str, is_default: bool) -> Verbs:
    """The same profiler in its own process. In another: the default for the default, else none."""
    if name in _living:
        return _living[name]
    return sys.modules[f"{__package__}._default"].current() if is_default else Profiler(enabled=False)
