"""The default profiler, which the module-level functions use. This is all the global state."""

from __future__ import annotations

import sys
import threading

from . import _environment
from ._data.keys import KeyLike
from ._record.block import Block
from ._record.compilers import when_compiled
from ._record.nodes import NOT_STARTED
from ._record.verbs import Verbs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from typing_extensions import Unpack

    from ._data.arguments import Duration
    from ._options import StartOptions
    from ._process.session import Session
    from ._profiler import Profiler
    from ._record.recorder import Recorder
    from ._snapshot import Snapshot


class _Default(Verbs):
    """Looks the run up at each call, and starts one at the first."""

    def _recorder(self) -> Recorder | None:
        if self._local is NOT_STARTED:
            _begin_on_first_use()
        return self._connected

    def _decorate(self, block: Block, function: Any, wait: bool = False) -> Any:
        if self._local is NOT_STARTED and not _environment.disabled():
            from ._process.family import when_only_children_recorded

            when_only_children_recorded(_report_for_children)
        return super()._decorate(block, function, wait)

    def __reduce__(self) -> str:
        return "verbs"


verbs = _Default()
_session: Session | None = None
_starting = threading.RLock()


def _the_session() -> Session:
    global _session
    if _session is None:  # only then the lock, which a forked child could inherit held
        with _starting:
            from ._process.session import Session

            _session = _session or Session(verbs._switch)
    return _session


def _begin_on_first_use() -> None:
    if _environment.disabled():
        verbs._switch(None)
    else:
        current()


def _report_for_children(idle_since: float) -> None:
    if verbs._local is NOT_STARTED:
        _the_session().report_for_children(idle_since)


def current() -> Profiler:
    return _the_session().current()


def start(**options: Unpack[StartOptions]) -> Profiler:
    """Make a `Profiler` the default, and have it give the totals at exit or on a signal.

    It keeps what was recorded before the first `start`, and finishes the run of an earlier one.
    Use the result in `with` to finish at the end of the block.
    """
    return _the_session().start(options)


def finish() -> Snapshot:
    """Deliver the totals once, give the hooks back, and return the last `Snapshot`.

    All is then silent until the next `start()`.
    """
    return _the_session().finish(sys.exc_info()[1])


def snapshot() -> Snapshot:
    """The default profiler's figures now."""
    return current().snapshot()


@when_compiled()
def expect(key: KeyLike, every_steps: int | None = None, seconds: Duration | None = None) -> None:
    """`Profiler.expect` for the default profiler."""
    current().expect(key, every_steps, seconds)


def state_dict() -> dict[str, Any]:
    """`Profiler.state_dict` for the default profiler."""
    return current().state_dict()


def load_state_dict(state: object) -> None:
    """`Profiler.load_state_dict` for the default profiler."""
    current().load_state_dict(state)


def reset() -> None:
    """Forget the default run without a word, as if the library were unused."""
    global _session
    if _session is not None:
        _session.abandon()
    _session = None
    verbs._switch(None)
    verbs._local, verbs._loose_tics = NOT_STARTED, {}
