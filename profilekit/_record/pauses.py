"""Finding the sections that come between some steps only, for the ETA.

Each foreground node is watched at first: its `limit` is 0, so closing it calls `sight`. Once it
proves to be an ordinary part of a step it is released, and costs nothing more.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._data.keys import CHECKPOINT, EVAL, Key
from .._eta import Pause
from .nodes import BATCH, Node

# A section that comes before this many steps in a row is part of every step.
_ORDINARY_STREAK = 4
# One that comes more often than this is too short to matter and too frequent to watch.
_MAX_PER_SECOND = 50
_MIN_SIGHTINGS = 32
# With a section for each layer, watching them all would stall the first steps.
_MAX_WATCHED = 24


@dataclass(slots=True)
class _Watch:
    reported: float
    last_gap: int = -2
    streak: int = 0
    sightings: int = 0


def _arm(node: Node) -> None:
    node.limit, node.unchecked_until = 0, -math.inf


class Pauses:
    def __init__(self) -> None:
        self.recurring: set[Key] = {EVAL, CHECKPOINT}
        # The nodes that closed since the last step, and the count of steps that came before.
        self.seen: dict[Node, None] = {}
        self.gap = 0
        # Names that the estimator must now take as part of the pace.
        self.released: list[str] = []
        self._watches: dict[Node, _Watch] = {}

    def watch(self, node: Node) -> None:
        if len(self._watches) >= _MAX_WATCHED:
            known = (other for other in self._watches if other.key not in self.recurring and other.calls())
            if shortest := min(known, key=Node.seconds, default=None):
                self._release(shortest)
        self._watches[node] = _Watch(node.seconds())
        _arm(node)

    def clear(self) -> None:
        for node in self._watches:
            node.limit = BATCH
        self._watches, self.seen = {}, {}

    def sight(self, node: Node, gap: int, last_step_at: float) -> None:
        """Later calls before the same step need no attention: `collect` finds their time."""
        node.limit = BATCH
        if node not in self._watches:
            return
        if node.start < last_step_at:
            self._release(node)  # it encloses steps
        else:
            self.seen[node], self.gap = None, gap

    def collect(self, top: Node, elapsed: float) -> list[Pause]:
        """The pauses before the step that has just ended. `top` is what is open around it."""
        for node in top.ancestry():
            if node in self._watches:
                self._release(node)
        pauses = self._outermost(dict.fromkeys(self.seen, 0.0))
        seen, self.seen = self.seen, {}
        for node in seen:
            watch = self._watches[node]
            watch.streak = watch.streak + 1 if watch.last_gap == self.gap - 1 else 1
            watch.last_gap = self.gap
            watch.sightings += 1
            ordinary = watch.streak >= _ORDINARY_STREAK and node.key not in self.recurring
            if ordinary or watch.sightings > max(_MIN_SIGHTINGS, _MAX_PER_SECOND * elapsed):
                self._release(node)
            else:
                watch.reported = node.seconds()
                _arm(node)
        return pauses

    def current(self, top: Node, now: float, last_step_at: float) -> list[Pause]:
        """The pauses since the last step, open ones included."""
        running = {
            node: now - node.start
            for node in top.ancestry()
            if node in self._watches and node.start >= last_step_at
        }
        return self._outermost({**dict.fromkeys(self.seen, 0.0), **running}, frozenset(running))

    def name(self, node: Node) -> str:
        """One name for a key that is known to recur, wherever it is; else one for each path."""
        return node.key.token if node.key in self.recurring else "/".join(key.token for key in node.path)

    def _outermost(
        self, open_seconds: dict[Node, float], running: frozenset[Node] = frozenset()
    ) -> list[Pause]:
        pauses: dict[str, Pause] = {}
        for node, seconds in open_seconds.items():
            if not any(around in open_seconds for around in node.parent.ancestry()):
                name = self.name(node)
                seconds += max(0.0, node.seconds() - self._watches[node].reported)
                same = pauses.get(name) or Pause(name, 0.0, node.key in self.recurring)
                pauses[name] = same._replace(
                    seconds=same.seconds + seconds, open=same.open or node in running
                )
        return list(pauses.values())

    def _release(self, node: Node) -> None:
        node.limit = BATCH
        self.seen.pop(node, None)
        if self._watches.pop(node).sightings:
            self.released.append(self.name(node))
