"""Which lane each thread and task uses, which one is the foreground, and their figures together."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from .._data.keys import Path
from .._data.maps import PathMap
from .._data.tallies import Section, add_into, arrange
from .folding import LOCK, fold
from .nodes import DETOUR, Lane, no_task

_IDLE_SPARES = 16
# Lanes that a finished thread or task left open are kept, as a `toc` may come from elsewhere.
_ABANDONED = 256


class Lanes:
    def __init__(self, equip: Callable[[Lane], None]) -> None:
        self._equip = equip
        self.local = threading.local()
        self.all: dict[Lane, None] = {}
        # Figures that belong to no lane any longer, by whether they are foreground.
        self.settled: dict[bool, dict[Path, Section]] = {True: {}, False: {}}
        self.foreground: Lane | None = None
        # When the last section of an earlier foreground thread closed.
        self._accounted_until = float("-inf")
        self._sweep_at = 32
        # For `add_time`, from any thread: nothing is ever open in it.
        self.elsewhere = self.new()

    def new(self, home: Lane | None = None) -> Lane:
        lane = Lane(home)
        lane.thread = threading.current_thread()
        self._equip(lane)
        with LOCK:
            if len(self.all) >= self._sweep_at:
                self._sweep()
            self.all[lane] = None
        return lane

    def home(self) -> Lane:
        """This thread's own lane. The first thread to ask is the foreground until one steps."""
        lane: Lane | None = getattr(self.local, "home", None)
        if lane is None:
            lane = self.local.home = self.new()
            with LOCK:
                if self.foreground is None:
                    self.foreground, lane.foreground = lane, True
        # While tasks overlap, only the recorder can tell whose section is closing.
        self.local.lane = DETOUR if lane.busy_spares else lane
        return lane

    def current(self, task: object) -> Lane | None:
        """The lane in which this task's sections are, unless that would take a new spare."""
        home = self.home()
        if home.busy_spares and (spare := home.busy_spares.get(_reference(task))):
            return spare
        return home if task is None or home.top is home.root or home.task() is task else None

    def claim(self, task: object) -> Lane:
        """The lane in which this task's next section opens."""
        lane = self.current(task)
        if lane is None:
            home = self.local.home
            lane = home.idle_spares.pop() if home.idle_spares else self.new(home)
            home.busy_spares[_reference(task)] = lane
            self.local.lane = DETOUR
        if lane.top is lane.root:
            lane.task = _reference(task)
        return lane

    def release(self, spare: Lane) -> None:
        home = spare.home
        home.busy_spares.pop(spare.task, None)
        if len(home.idle_spares) < _IDLE_SPARES:
            home.idle_spares.append(spare)
        else:
            self._retire(spare)

    def hand_over(self, lane: Lane, first_step: bool, now: float) -> bool:
        """Make a thread that is stepping the foreground, unless a second would then count twice."""
        with LOCK:
            former = self.foreground
            assert former is not None
            began = min((node.start for node in lane.top.ancestry()), default=now)
            accounted = max(self._accounted_until, former.last)
            if first_step and lane.since < accounted:
                former.foreground = False  # it was first only by chance, as a prefetching thread may be
            elif first_step or (former.idle and accounted <= began):
                self._settle(former)
                former.foreground, former.since = False, now
                self._accounted_until = accounted
                if lane.since < accounted:
                    self._settle(lane)
            else:
                return False
            self.foreground, lane.foreground = lane, True
            former.close_shortcuts()
            return True

    def read(self, clock: Callable[[], float]) -> tuple[float, PathMap[Section], dict[Path, Section]]:
        """The time, and the foreground and background figures up to it."""
        with LOCK:
            self._sweep()
            lanes = list(self.all)
            figures = {kind: dict(sections) for kind, sections in self.settled.items()}
            closed = [[(node, fold(node)) for node in list(lane.nodes)] for lane in lanes]
            # Read in this order, a call that another thread ends meanwhile is not counted twice.
            running = [{node: node.start + node.overlap for node in lane.top.ancestry()} for lane in lanes]
            now = clock()
            for lane, nodes, starts in zip(lanes, closed, running, strict=True):
                found = []
                for node, section in nodes:
                    if node in starts:
                        seconds = max(0.0, now - starts[node])
                        call = Section(total=seconds, open_calls=1, open_time=seconds)
                        section = section + call if section else call
                    if section:
                        found.append((node.path, section))
                add_into(figures[lane.foreground], found)
            return now, arrange(figures[True]), figures[False]

    def restore(self, now: float, foreground: dict[Path, Section], background: dict[Path, Section]) -> None:
        """Put these in place of every figure. Open sections start again from now."""
        with LOCK:
            for lane in list(self.all):
                self._settle(lane)
                for node in lane.top.ancestry():
                    node.start, node.overlap, node.exit_token = now, 0.0, None
            self.settled = {True: dict(foreground), False: dict(background)}

    def _settle(self, lane: Lane) -> None:
        for node in list(lane.nodes):
            if section := fold(node):
                node.section = None
                add_into(self.settled[lane.foreground], [(node.path, section)])

    def _retire(self, lane: Lane) -> None:
        with LOCK:
            self._settle(lane)
            self.all.pop(lane, None)
            lane.home.busy_spares.pop(lane.task, None)
            # A node refers to its parent; without the way back down they are freed at once.
            for node in (lane.root, *lane.nodes):
                node.children.clear()
            lane.close_shortcuts()
            lane.nodes.clear()

    def _sweep(self) -> None:
        abandoned = []
        for lane in list(self.all):
            if lane is self.foreground or lane is self.elsewhere:
                continue
            if lane.idle:
                if not lane.thread.is_alive():
                    self._retire(lane)
            elif not lane.thread.is_alive() or (lane.home is not lane and lane.task() is None):
                abandoned.append(lane)
        for lane in abandoned[:-_ABANDONED]:
            self._retire(lane)
        self._sweep_at = max(32, 2 * len(self.all))


def _reference(task: object) -> Callable[[], object]:
    return no_task if task is None else weakref.ref(task)
