"""The structures that the hot path writes: a tree of nodes for each stack of open sections."""

from __future__ import annotations

import math
import threading
import types
from collections import deque
from collections.abc import Callable, Iterator

from .._data.keys import Key, Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._data.tallies import Section
    from .block import Block
    from .failures import Failure
    from .recorder import Recorder

# Samples wait in a list until there are this many: folding costs little per sample and per stall.
BATCH = 2048
# Deeper than any recursion; it bounds the harm of `tic` in a loop with no `toc`.
MAX_REENTRIES = 10_000


def no_task() -> None:
    """Stands in for a weak reference to a task, in code that runs outside any."""


class Node:
    """One path in one lane. A path is open at most once in a lane, so the node holds its start."""

    __slots__ = (
        "attachment",
        "children",
        "encloses_step",
        "exit_token",
        "extras",
        "key",
        "limit",
        "marks",
        "opened_as",
        "overlap",
        "parent",
        "path",
        "samples",
        "section",
        "shortcuts",
        "start",
        "timeless",
        "unchecked_until",
        "units",
    )

    def __init__(self, key: Key, parent: Node | None) -> None:
        self.key = key
        self.parent = parent or self
        self.path: Path = (*parent.path, key) if parent else ()
        self.children: dict[Key, Node] = {}
        # The children that the fast path may open, by block.
        self.shortcuts: dict[Block, Node] = {}
        # The fast path closes the node for this token; None sends it to the recorder instead.
        self.exit_token = key.token if parent else None
        # Differs from the key's own token only in the node that pools surplus keys.
        self.opened_as = key.token
        self.start = 0.0
        # Seconds of the open call that are already inside a section that closed out of order.
        self.overlap = 0.0
        # Whether a re-entry of the open call has counted as a step.
        self.encloses_step = False
        # A probe's own note on the open call.
        self.attachment: Any = None
        # Closing calls the recorder once `samples` is this long; 0 while watched as a pause.
        self.limit = BATCH
        # Until this time nothing can fall due, so a node in a tight loop is spared the checks.
        self.unchecked_until = -math.inf
        # Where the end times go if each call is a step.
        self.marks: list[float] | None = None

        # Not yet folded: calls, calls whose time is counted elsewhere, and sums by Section field.
        self.samples: list[float] = []
        self.timeless: list[float] = []
        self.extras: dict[str, float] = {}
        self.units: dict[str, float] = {}
        self.section: Section | None = None

    def add(self, field: str, amount: float) -> None:
        """Add to one of the `Section`'s sums without counting a call."""
        try:
            self.extras[field] += amount
        except KeyError:
            self.extras[field] = amount

    def seconds(self) -> float:
        """Closed time, folded or not."""
        return (
            (self.section.total if self.section else 0.0) + sum(self.samples) + self.extras.get("total", 0.0)
        )

    def calls(self) -> int:
        return (self.section.count if self.section else 0) + len(self.samples) + len(self.timeless)

    def ancestry(self) -> Iterator[Node]:
        """This node and those around it, innermost first, without the root."""
        node = self
        while node.path:
            yield node
            node = node.parent


class Reentry:
    """A key entered while it was open. With no node, it was entered while JAX was tracing."""

    def __init__(self, token: str, node: Node | None, start: float) -> None:
        self.token, self.node, self.start = token, node, start
        self.encloses_step = False


class Lane:
    """One stack of open sections.

    Each thread has a home lane, which its asyncio tasks use in turn. A task that finds it taken
    borrows a spare, which is always background.
    """

    __slots__ = (
        "busy_spares",
        "clock",
        "failure",
        "foreground",
        "home",
        "idle_spares",
        "last",
        "nodes",
        "recorder",
        "reentries",
        "root",
        "since",
        "task",
        "thread",
        "top",
    )
    recorder: Recorder
    clock: Callable[[], float]
    thread: threading.Thread

    def __init__(self, home: Lane | None = None) -> None:
        self.top = self.root = Node(Key(""), None)
        self.nodes: list[Node] = []
        self.reentries: deque[Reentry] = deque(maxlen=MAX_REENTRIES)
        self.task: Callable[[], object] = no_task
        self.foreground = False
        self.home = home or self
        self.busy_spares: dict[object, Lane] = {}
        self.idle_spares: list[Lane] = []
        self.failure: Failure | None = None
        # The figures in `nodes` lie between these two readings of the clock.
        self.since = 0.0
        self.last = -math.inf

    @property
    def idle(self) -> bool:
        return self.top is self.root and not self.reentries

    def open_node(self, key: Key) -> Node | None:
        node = self.top
        while node.path and node.key != key:
            node = node.parent
        return node if node.path else None

    def close_shortcuts(self) -> None:
        """Make the next opening of each path go through the recorder."""
        for node in (self.root, *self.nodes):
            node.unchecked_until = -math.inf
            shortcuts, node.shortcuts = node.shortcuts, {}
            for block in list(shortcuts):
                block.node = NOWHERE


NOWHERE = Node(Key(""), None)

# Lanes that never hold anything, so the fast path always fails on them.
DETOUR = Lane()  # ask the recorder
OFF = Lane()  # there is no recorder: disabled, or finished

# In place of a recorder's thread-local storage.
NOT_STARTED = types.SimpleNamespace(lane=DETOUR)
SWITCHED_OFF = types.SimpleNamespace(lane=OFF)
