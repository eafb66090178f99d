"""Every case of opening and closing a section. `block.py` short-cuts the commonest."""

from __future__ import annotations

import math
from types import BuiltinFunctionType

from .._data.figures import Place
from .._data.keys import BUILT_IN, POOLED, Key
from .._data.tallies import Section, add_into
from . import context, interrupts
from .block import Block
from .failures import Failure
from .folding import LOCK, fold
from .ledger import Ledger
from .nodes import BATCH, Lane, Node, Reentry
from .probes import Closed

# After a fold, a node goes unchecked for about as long as a tight loop takes to fill a batch.
_UNCHECKED = 0.0035
# No step is this fast, so it bounds how many can pass in that time.
_FASTEST_STEP = 1e-7


class Recorder(Ledger):
    """Enters sections in the ledger."""

    def open(self, key: Key, block: Block | None = None) -> Lane:
        """From now on the fast path may open this path for `block`, if nothing is unusual."""
        self.mend()
        token, task = key.token, context.owner()
        if task is context.TRACING:
            lane = self.lanes.home()
            lane.top.exit_token = None
            lane.reentries.append(Reentry(token, None, 0.0))
            return lane
        lane = self.lanes.claim(task)
        parent = lane.top
        node = parent.children.get(key) or self._node_for(lane, key)
        if node.parent is not parent:
            node.exit_token = None
            lane.reentries.append(Reentry(token, node, self.clock()))
            return lane
        node.opened_as = token
        # A step in the background may have to take over the foreground.
        if self._probes_at_edges or node.key != key or (node.marks is not None and not lane.foreground):
            node.exit_token = None
            self._tell("opening", lane, node)
        elif block is not None:
            parent.shortcuts[block] = node
            node.exit_token = block.token  # the same object compares faster than an equal one
        node.start = self.clock()
        lane.top = node
        return lane

    def mend(self, at_once: bool = False) -> None:
        """Close a section that Ctrl-C left open. Later on, when it ended is unknown: idle time stays out."""
        if found := interrupts.cut_off():
            key, error = found
            lane = self.lanes.home()
            if node := lane.open_node(key):
                node.start += 0.0 if at_once else self.clock() - max(node.start, lane.last)
                self._close_in(lane, key.token, error, 0.0)

    def _node_for(self, lane: Lane, key: Key) -> Node:
        """The open node that has this key, or else a child of the innermost one."""
        if node := lane.open_node(key):
            return node
        if not self._admits(lane.top, key):
            key = POOLED
        return lane.open_node(key) or self.child(lane, lane.top, key)

    def _admits(self, parent: Node, key: Key) -> bool:
        return key in BUILT_IN or key == self.step_key or self._paths.admit((*parent.path, key))

    def child(self, lane: Lane, parent: Node, key: Key) -> Node:
        with LOCK:
            if key not in parent.children:
                node = parent.children[key] = Node(key, parent)
                lane.nodes.append(node)
                if key == self.step_key:
                    node.marks, self._has_step_section = self.progress.marks, True
                elif lane.foreground:
                    self.progress.pauses.watch(node)
            return parent.children[key]

    def close(
        self, key: Key, error: BaseException | None = None, earlier: float | None = 0.0
    ) -> float | None:
        """The seconds since it opened, or None if it is not open.

        `earlier` is the time that this call took in earlier stretches, or None if it is not over.
        """
        task = context.owner()
        own = self.lanes.current(None if task is context.TRACING else task)
        if own and (seconds := self._close_in(own, key.token, error, earlier)) is not None:
            return seconds
        # A generator may be closed by another task or thread, and `toc` may come from another cell.
        home = self.lanes.home()
        for lane in (home, *home.busy_spares.values(), *list(self.lanes.all)):
            if (seconds := self._close_in(lane, key.token, error, earlier)) is not None:
                return seconds
        return None

    def _close_in(
        self, lane: Lane, token: str, error: BaseException | None, earlier: float | None
    ) -> float | None:
        for index in range(len(lane.reentries) - 1, -1, -1):
            if (reentry := lane.reentries[index]).token == token:
                del lane.reentries[index]
                return self._close_reentry(lane, reentry, error, earlier)
        node = lane.top
        while node.path:
            if node.opened_as == token:
                return self._close_node(lane, node, error, earlier)
            node = node.parent
        return None

    def _close_reentry(
        self, lane: Lane, reentry: Reentry, error: BaseException | None, earlier: float | None
    ) -> float:
        if reentry.node is None:
            return 0.0
        end = self.clock()
        seconds = end - reentry.start
        call = None if earlier is None else earlier + seconds
        self._book(lane, reentry.node, Closed(reentry.start, end, 0.0, call, error is not None))
        # Of nested steps the innermost counts. So one that was never closed holds up no later ones.
        marks = reentry.node.marks
        stepped = marks is not None and error is None and call is not None and not reentry.encloses_step
        if marks is not None and stepped:
            marks.append(end)
            reentry.node.encloses_step = True
        if stepped or reentry.encloses_step:
            around = next((entry for entry in reversed(lane.reentries) if entry.node is reentry.node), None)
            if around is not None:
                around.encloses_step = True
        self._after_closing(lane, end, stepped)
        return seconds

    def _close_node(
        self, lane: Lane, node: Node, error: BaseException | None, earlier: float | None
    ) -> float:
        if self._probes_at_edges:
            self._tell("closing", lane, node)
        end = self.clock()
        seconds = end - node.start
        marks = node.marks if error is None and earlier is not None and not node.encloses_step else None
        node.encloses_step = False
        if marks is not None and not lane.home.foreground:
            self.take_foreground(lane.home, end)
        if lane.top is node:
            lane.top = node.parent
        else:
            self._lift_out(lane, node, end)
        call = None if earlier is None else earlier + seconds
        self._book(lane, node, Closed(node.start, end, seconds, call, error is not None))
        node.exit_token, node.attachment = node.key.token, None
        if node.overlap:
            overlap, node.overlap = node.overlap, 0.0
            node.add("total", -overlap)
            with LOCK:
                add_into(self.lanes.settled[False], [(node.path, Section(total=overlap))])
        if error is not None and not (lane.home.failure and lane.home.failure.explains(error)):
            lane.home.failure = Failure.of(error, Place(node.path, seconds), self.progress.step)
        if marks is not None:
            marks.append(end)
        if node.limit == 0:
            self.sight(node)
        self._after_closing(lane, end, stepped=marks is not None)
        return seconds

    def _lift_out(self, lane: Lane, closing: Node, now: float) -> None:
        """Move the sections that are open inside a closing one up to where it was."""
        inside = [node for node in lane.top.ancestry() if len(node.path) > len(closing.path)]
        top = closing.parent
        for old in reversed(inside):
            new = self.child(lane, top, old.key)
            new.start, new.opened_as, new.attachment = old.start, old.opened_as, old.attachment
            new.overlap = now - old.start if top is closing.parent else old.overlap
            new.exit_token = None
            old.exit_token, old.overlap, old.attachment = old.key.token, 0.0, None
            top = new
        lane.top = top

    def _book(self, lane: Lane, node: Node, closed: Closed) -> None:
        if closed.call == closed.seconds:
            node.samples.append(closed.seconds)
        else:
            node.add("total", closed.seconds)
            if closed.call is not None:
                node.timeless.append(closed.call)
        if closed.failed:
            node.add("errors", 1)
        if self.probes:
            self._tell("closed", lane, node, closed)
        if len(node.samples) + len(node.timeless) >= BATCH:
            fold(node)

    def add_time(self, key: Key, seconds: float) -> None:
        lane = self.lanes.elsewhere
        node = lane.root.children.get(key)
        node = node or self.child(lane, lane.root, key if self._admits(lane.root, key) else POOLED)
        now = self.clock()
        self._book(lane, node, Closed(now - seconds, now, seconds, seconds, False))
        if now >= self.due:
            self.attend(now, stepped=False)

    def attend_node(self, lane: Lane, node: Node, now: float) -> None:
        """For the fast path, when the node that it closed has reached a limit."""
        if self.probes:
            seconds = now - node.start
            self._tell("closed", lane, node, Closed(node.start, now, seconds, seconds, False))
        if node.limit == 0:
            self.sight(node)
        self._after_closing(lane, now, stepped=node.marks is not None)
        if len(node.samples) >= BATCH:
            fold(node)
            if node.limit and isinstance(self.clock, BuiltinFunctionType):  # a fake clock may stand still
                steps_to_go = (
                    self.progress.due_step - self.progress.step if node.marks is not None else math.inf
                )
                node.unchecked_until = min(self.check_at, now + min(_UNCHECKED, steps_to_go * _FASTEST_STEP))
