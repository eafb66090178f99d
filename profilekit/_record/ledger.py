"""One run's raw state: its lanes, steps and values, and when it next needs attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

from .._data.figures import Ending
from .._data.keys import Key
from .._notices import describe, warn
from . import compilers, context, numbers
from .failures import ending_for
from .folding import LOCK
from .lanes import Lanes
from .names import Names
from .nodes import OFF, Lane, Node
from .probes import Probe
from .progress import MARKS_PER_BATCH, Progress
from .values import Units, Values


class Ledger:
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
        # For a forked child, which may wait long for its first task.
        self.begins_at_first_use = False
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
        lane.recorder, lane.clock, lane.since = cast(Any, self), self.clock, self.clock()
        if self.begins_at_first_use:
            self.begins_at_first_use, self.progress.origin = False, lane.since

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

    # What is open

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

    def ending_for(self, error: BaseException | None, otherwise: str) -> Ending:
        failures = [lane.failure for lane in list(self.lanes.all) if lane.failure]
        return ending_for(failures, self.progress.step, error, otherwise)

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

    def _after_closing(self, lane: Lane, now: float, stepped: bool) -> None:
        lane.home.last = now
        if lane.home is not lane and lane.idle:
            self.lanes.release(lane)
        if now >= self.due or (stepped and len(self.progress.marks) >= self.progress.limit):
            self.attend(now, stepped)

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
