"""What `track(key)` returns, and the fast path: a section that nests plainly on a known path."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType

from .._data.keys import Key
from . import context
from .compilers import when_compiled
from .nodes import DETOUR, NOWHERE, OFF, Lane

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from .recorder import Recorder

    F = TypeVar("F")


class Port:
    """Leads to the recorder of the moment, so that decorators outlive runs."""

    # Its `lane` is the calling thread's lane for the fast path.
    _local: Any

    def _recorder(self) -> Recorder | None:
        """None when disabled or finished."""
        raise NotImplementedError

    def _block(self, key: object) -> Block:
        raise NotImplementedError

    def _decorate(self, block: Block, function: Any, wait: bool = False) -> Any:
        raise NotImplementedError


class Block:
    """A context manager and a decorator. It holds no state of a call, so anything may share it."""

    __slots__ = ("cached", "key", "lane", "node", "port", "token", "used_with")

    def __init__(self, port: Port, key: Key, cached: bool = False) -> None:
        self.port = port
        self.key = key
        self.token = key.token
        # One that is made for a single use gets no shortcut, which would keep it for ever.
        self.cached = cached
        # The last of the shortcuts that it took; usually it is the next too.
        self.node: Any = NOWHERE
        # The only lane of the recorder `used_with` that has opened it, which spares closing a look-up.
        self.lane = DETOUR
        self.used_with: Recorder | None = None

    @when_compiled()
    def __enter__(self) -> None:
        try:
            lane = self.port._local.lane
        except AttributeError:
            lane = DETOUR
        node = self.node
        if node.parent is not lane.top:
            if lane is OFF:
                return
            node = lane.top.shortcuts.get(self)
            if node is None:
                return self._open()
            self.node = node
        if context.unusual and not context.is_owner(lane.task()):
            return self._open()
        clock = lane.clock  # calling it as a method is slower
        node.start = clock()
        lane.top = node

    def _open(self) -> None:
        if recorder := self.port._recorder():
            lane = recorder.open(self.key, self if self.cached else None)
            if self.used_with is not recorder:
                self.lane, self.used_with = lane, recorder
            elif self.lane is not lane:
                self.lane = DETOUR

    @when_compiled()
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        lane = self.lane
        node = lane.top
        if node.exit_token is not self.token or kind is not None:
            try:
                lane = self.port._local.lane
            except AttributeError:
                lane = DETOUR
            if lane is OFF:
                return
            node = lane.top
            if node.exit_token != self.token or kind is not None:
                self.close(error)
                return
        clock = lane.clock
        lane.last = end = clock()
        lane.top = node.parent
        node.samples.append(end - node.start)
        if node.marks is not None:
            node.marks.append(end)
        if end >= node.unchecked_until:
            recorder = lane.recorder
            if (
                end >= recorder.check_at
                or len(node.samples) >= node.limit
                or (node.marks is not None and len(node.marks) >= recorder.progress.limit)
            ):
                recorder.attend_node(lane, node, end)

    @when_compiled()
    def mend(self) -> None:
        """For a caller that sees `__exit__` raise."""
        if recorder := self.port._recorder():
            recorder.mend(at_once=True)

    def own_lane(self) -> Lane:
        """The lane in which the caller has it open, as far as the fast path can tell."""
        return getattr(self.port._local, "lane", DETOUR) if self.lane is DETOUR else self.lane

    @when_compiled(lambda self: 0.0)
    def suspend(self) -> float:
        """`close(None, None)`, faster: add the time of this stretch but no call, and give it."""
        lane = self.own_lane()
        node = lane.top
        if node.exit_token != self.token or not node.limit or lane.recorder.probes:
            return self.close(None, None)
        lane.last = end = lane.clock()
        lane.top = node.parent
        seconds = end - node.start
        node.add("total", seconds)
        if end >= lane.recorder.due:
            lane.recorder.attend(end, False)
        return seconds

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
        return self.port._block, (self.key,)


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
