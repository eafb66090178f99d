"""Every case of opening and closing a section. `block.py` short-cuts the commonest."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from .._data.figures import Place
from .._data.keys import BUILT_IN, POOLED, Key
from .._data.tallies import Section, add_into
from .._notices import describe, warn
from . import compilers, context, numbers
from .block import Block
from .failures import Failure
from .folding import LOCK, fold
from .lanes import Lanes
from .names import Names
from .nodes import BATCH, OFF, Lane, Node, Reentry
from .probes import Closed, Probe
from .progress import MARKS_PER_BATCH, Progress
from .values import Units, Values

# After a fold, a node goes unchecked for about as long as a tight loop takes to fill a batch.
_UNCHECKED = 0.002
# No step is this fast, so it bounds how many can pass in that time.
_FASTEST_STEP = 1e-7


class Recorder:
    """Holds one run's raw figures, and calls `listener(now, stepped)` when asked to.

    The listener asks through `wake_at`, with a reading of the clock, or through `progress.attend_at`.
    """

    def __init__(self, clock: Callable[[], float], listener: Callable[[float, bool], None]) -> None:
        context.notice_asyncio()
        compilers.watch_imports()
        self.clock = clock
        self.listener = listener
        # The fast path calls in at `check_at`: when `due`, or always if there are probes to tell.
        self.due = self.check_at = math.inf
        self.step_key: Key | None = None
        self.probes: tuple[Probe, ...] = ()
        self._probes_at_edges = False
        self.values = Values()
        self.units = Units()
        self.lanes = Lanes(self._equip)
        self.progress = Progress(clock())
        # The node of a sized `iterate` inside Eval, its calls before that began, and the length.
        self.evaluation: tuple[Node, int, int] | None = None
        self._paths = Names("sections")
        self._broken = False
        self._has_step_section = False

    def _equip(self, lane: Lane) -> None:
        lane.recorder, lane.clock, lane.since = self, self.clock, self.clock()

    @property
    def foreground(self) -> Lane:
        return self.lanes.foreground or OFF

    @property
    def has_steps(self) -> bool:
        """Whether a step has ended, or one has begun."""
        return bool(self.progress.count) or self.step_key in self.foreground.top.path

    # Settings

    def set_clock(self, clock: Callable[[], float]) -> None:
        """Elapsed time and open sections carry over to the new clock."""
        if clock is self.clock:
            return
        with LOCK:
            self.progress.flush(self.foreground.top)
            self.close_shortcuts()
            shift = clock() - self.clock()
            self.clock = clock
            self.progress.shift(shift)
            for lane in self.lanes.all:
                lane.clock, lane.since, lane.last = clock, lane.since + shift, lane.last + shift
                for node in lane.top.ancestry():
                    node.start += shift

    def set_step_key(self, key: Key | None) -> None:
        with LOCK:
            self.step_key = key
            self.close_shortcuts()
            for lane in self.lanes.all:
                for node in lane.nodes:
                    node.marks = self.progress.marks if node.key == key else None
            self._has_step_section = any(node.key == key for lane in self.lanes.all for node in lane.nodes)

    def add_probe(self, probe: Probe) -> None:
        self._set_probes((*self.probes, probe))

    def remove_probe(self, probe: Probe) -> None:
        self._set_probes(tuple(other for other in self.probes if other is not probe))

    def _set_probes(self, probes: tuple[Probe, ...]) -> None:
        self.probes, self._probes_at_edges = probes, any(probe.at_edges for probe in probes)
        self.wake_at(self.due)
        self.close_shortcuts()

    def wake_at(self, due: float) -> None:
        self.due, self.check_at = due, -math.inf if self.probes else due

    def close_shortcuts(self) -> None:
        """After a change that the fast path would not notice."""
        with LOCK:
            self.values.shortcuts.clear()
            for lane in self.lanes.all:
                lane.close_shortcuts()

    def watch_pauses(self) -> None:
        """Start again with the nodes of the foreground lane."""
        with LOCK:
            self.progress.pauses.clear()
            for node in self.foreground.nodes:
                if node.key != self.step_key:
                    self.progress.pauses.watch(node)

    # Sections

    def open(self, key: Key, block: Block | None = None) -> Lane:
        """From now on the fast path may open this path for `block`, if nothing is unusual."""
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
        self._after_closing(lane, end, stepped=False)
        return seconds

    def _close_node(
        self, lane: Lane, node: Node, error: BaseException | None, earlier: float | None
    ) -> float:
        if self._probes_at_edges:
            self._tell("closing", lane, node)
        end = self.clock()
        seconds = end - node.start
        marks = node.marks if error is None and earlier is not None else None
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

    def _after_closing(self, lane: Lane, now: float, stepped: bool) -> None:
        lane.home.last = now
        if lane.home is not lane and lane.idle:
            self.lanes.release(lane)
        if now >= self.due or (stepped and len(self.progress.marks) >= self.progress.limit):
            self.attend(now, stepped)

    def add_time(self, key: Key, seconds: float) -> None:
        lane = self.lanes.elsewhere
        node = lane.root.children.get(key)
        node = node or self.child(lane, lane.root, key if self._admits(lane.root, key) else POOLED)
        now = self.clock()
        self._book(lane, node, Closed(now - seconds, now, seconds, seconds, False))
        if now >= self.due:
            self.attend(now, stepped=False)

    def innermost(self) -> Node:
        """The caller's innermost open node, or else a root."""
        task = context.owner()
        lane = None if task is context.TRACING else self.lanes.current(task)
        return lane.top if lane else self.lanes.home().root

    def open_since(self, reading: float) -> dict[str, list[float]]:
        """When each open section began, by token, on a clock that now shows `reading`."""
        shift = reading - self.clock()
        starts: dict[str, list[float]] = {}
        for lane in list(self.lanes.all):
            opened = [(node.opened_as, node.start) for node in lane.top.ancestry()]
            for token, start in opened + [(entry.token, entry.start) for entry in list(lane.reentries)]:
                starts.setdefault(token, []).append(start + shift)
        return starts

    # Steps and values

    def take_foreground(self, lane: Lane, now: float) -> None:
        if self.lanes.hand_over(lane, self.progress.count == 0, now):
            self.watch_pauses()

    def prepare_step(self) -> bool:
        """Get ready for a step by hand. False if JAX is only tracing the call."""
        if context.tracing():
            return False
        if not (home := self.lanes.home()).foreground:
            self.take_foreground(home, self.clock())
        if not self.progress.by_hand:
            self.count_by_hand()
            self.progress.begin(*self.progress.beginning)
        return True

    def infer_step(self) -> None:
        """Count a step that an adapter saw, unless the program counts its own in either way."""
        progress, home = self.progress, self.lanes.home()
        if progress.by_hand or self._has_step_section:
            return
        now = self.clock()
        if not home.foreground:
            self.take_foreground(home, now)
        progress.marks.append(now)
        self._after_closing(home, now, stepped=True)

    def count_by_hand(self) -> None:
        self.set_step_key(None)
        self.progress.by_hand = True

    def record(self, key: Key, number: Any) -> None:
        """`number` is from `numbers.take`."""
        self.lanes.home()
        key = self.values.admit(key)
        self.values.add(key, number, shortcut=not self.probes)
        if self.probes and type(number) is float:
            self._tell("recorded", key, number)

    def count(self, name: str, amount: Any) -> None:
        if context.tracing():
            return
        number = numbers.take(name, amount)
        if type(number) is float and number < 0:
            raise ValueError(f"{name} must not be negative, not {amount!r}")
        if number is not None:
            node, name = self.innermost(), self.units.admit(name)
            self.units.add(node, name, number)
            if self.probes and type(number) is float and math.isfinite(number):
                self._tell("counted", node, name, number)

    # Work that falls due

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

    def sight(self, node: Node) -> None:
        progress = self.progress
        with LOCK:
            progress.pauses.sight(node, progress.count, progress.last_step_at)
            progress.attend_next()

    def attend(self, now: float, stepped: bool) -> None:
        try:
            if stepped and (self.progress.pauses.seen or len(self.progress.marks) >= MARKS_PER_BATCH):
                self.progress.flush(self.foreground.top)
            self.listener(now, stepped)
        except Exception as error:
            if not self._broken:
                self._broken = True
                warn(f"a report failed ({describe(error)})")

    def _tell(self, event: str, *details: object) -> None:
        for probe in self.probes:
            try:
                getattr(probe, event)(*details)
            except Exception as error:
                self.remove_probe(probe)
                warn(f"{probe} failed and is now off ({describe(error)})")
