"""What `track(key)` returns, and the fast path: a section that nests plainly on a known path."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from .._data.keys import Key
from . import context
from .compilers import when_compiled
from .nodes import DETOUR, OFF

if TYPE_CHECKING:
    from .recorder import Recorder

F = TypeVar("F")


class Port:
    """Leads to the recorder of the moment, so that decorators outlive runs."""

    # Its `lane` is the calling thread's lane for the fast path.
    _local: Any

    def _recorder(self) -> Recorder | None:
        """None when disabled or finished."""
        raise NotImplementedError

    def _decorate(self, block: Block, function: Any, wait: bool = False) -> Any:
        raise NotImplementedError


class Block:
    """A context manager and a decorator. It holds no state of a call, so anything may share it."""

    __slots__ = ("key", "port", "source", "token")

    def __init__(self, port: Port, key: Key, source: object = None) -> None:
        self.port = port
        self.key = key
        self.token = key.token
        # The caller's own key object: while we hold it, its id stands for it.
        self.source = source

    @when_compiled()
    def __enter__(self) -> None:
        try:
            lane = self.port._local.lane
        except AttributeError:
            lane = DETOUR
        node = lane.top.shortcuts.get(self.token)
        if node is None or (context.unusual() and lane.task() is not context.owner()):
            if lane is not OFF and (recorder := self.port._recorder()):
                recorder.open(self.key)
            return
        node.start = lane.clock()
        lane.top = node

    @when_compiled()
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            lane = self.port._local.lane
        except AttributeError:
            lane = DETOUR
        node = lane.top
        if node.exit_token != self.token or kind is not None:
            if lane is not OFF:
                self.close(error)
            return
        lane.last = end = lane.clock()
        lane.top = node.parent
        samples = node.samples
        samples.append(end - node.start)
        marks = node.marks
        if marks is not None:
            marks.append(end)
            if len(marks) >= lane.recorder.progress.limit:
                lane.recorder.attend_node(node, end)
                return
        if end >= lane.recorder.due or len(samples) >= node.limit:
            lane.recorder.attend_node(node, end)

    @when_compiled(lambda *args, **kwargs: 0.0)
    def close(self, error: BaseException | None = None, earlier: float | None = 0.0) -> float:
        """Close one stretch of a call, and give its seconds. See `Recorder.close`."""
        recorder = self.port._recorder()
        if isinstance(error, GeneratorExit):  # the consumer stopped early, which is no failure
            error = None
        return (recorder.close(self.key, error, earlier) or 0.0) if recorder else 0.0

    def __call__(self, function: F) -> F:
        decorated: F = self.port._decorate(self, function)
        return decorated

    def __reduce__(self) -> tuple[Callable[..., Block], tuple[Any, ...]]:
        return Block, (self.port, self.key)


class WaitingDecorator:
    """What `track(key, wait=True)` returns."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def __call__(self, function: F) -> F:
        decorated: F = self._block.port._decorate(self._block, function, wait=True)
        return decorated

    def __enter__(self) -> None:
        raise TypeError("wait=True waits for a function's result; for `with` blocks use the option sync=True")

    def __exit__(self, *exception: object) -> None:
        """Never reached; `with` looks for it before it calls `__enter__`."""
