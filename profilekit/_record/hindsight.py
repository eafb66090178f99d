"""Sections whose place is known only after they began, for adapters that watch a loop from outside.

Each is recorded at once under the adapter's best guess, so that reports, stalls and signals see it.
Only its call waits: a total can be moved to another path later, but a minimum or a percentile cannot.
"""

from __future__ import annotations

from .._data.keys import EVAL, Key
from .block import Block
from .folding import LOCK, fold
from .nodes import BATCH, Node
from .recorder import Recorder

# What rounding may leave of a total that has been taken back.
_RESIDUE = 1e-9


def cancel(recorder: Recorder, key: Key) -> bool:
    """Take back the innermost open section as if it had not begun. False if it has another key."""
    lane = recorder.foreground
    node = lane.top
    if node.opened_as != key.token or node is not recorder.innermost():
        return False
    # What closed inside it stays under its path, so those seconds are free for another section.
    lane.top, lane.last = node.parent, min(lane.last, node.start)
    node.exit_token, node.overlap, node.attachment = node.key.token, 0.0, None
    return True


def open_earlier(recorder: Recorder, key: Key, since: float) -> None:
    """Open a section as of a past reading of the clock, or as near to it as counts no second twice."""
    lane = recorder.foreground
    around = lane.top
    recorder.open(key)
    if lane.top is not around:
        lane.top.start = min(lane.top.start, max(since, _free_since(recorder, around)))


def _free_since(recorder: Recorder, around: Node) -> float:
    return max(recorder.foreground.last, around.start if around.path else recorder.progress.origin)


class Stretch:
    """One stay in a section. `lead` is the time before it, which is Eval's if it is in a validation."""

    __slots__ = ("call", "evaluation", "first", "lead", "node", "seconds")

    def __init__(self, node: Node, evaluation: Node | None, lead: float) -> None:
        self.node = node
        self.evaluation = evaluation
        self.lead = lead
        self.seconds = 0.0
        self.call = False
        # For the first item of a pass over a loader: the seconds that starting the pass took.
        self.first: float | None = None


class Batch:
    """The foreground's sections in a batch that may yet prove to be training or validation."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.stretches: list[Stretch] = []
        # The validation under way: its seconds so far, in each Eval node that it has used.
        self.validation: dict[Node, float] = {}
        self._origin = recorder.progress.origin

    def open(self, block: Block) -> Stretch:
        """It opens under Eval while a validation is under way."""
        recorder = self.recorder
        lane = recorder.foreground
        if recorder.progress.origin != self._origin:
            self._forget_if_resumed()
        if self.validation:
            open_earlier(recorder, EVAL, self._origin)
            evaluation = lane.top
            block.__enter__()
            return Stretch(lane.top, evaluation, lane.top.start - evaluation.start)
        around = lane.top
        block.__enter__()
        node = lane.top
        return Stretch(node, None, node.start - _free_since(recorder, around) if self.stretches else 0.0)

    def close(self, block: Block, stretch: Stretch, error: BaseException | None, call: bool) -> None:
        recorder, node = self.recorder, stretch.node
        if error is not None:
            stretch.seconds = block.close(error)
        else:
            if call and node.attachment is not None:  # the GPU's timer will hear of no call
                node.add("device_calls", 1)
            stretch.seconds = block.suspend()
        if stretch.evaluation is not None:
            stretch.lead = (recorder.close(EVAL, error, None) or 0.0) - stretch.seconds
        if error is None:  # a call that failed is counted where it stands
            stretch.call = call
            self.stretches.append(stretch)

    def settle(self, as_validation: bool) -> None:
        """Count the calls, and move the time that the guess put in the wrong place."""
        self._forget_if_resumed()
        stretches, self.stretches = self.stretches, []
        for stretch in stretches:
            node = stretch.node
            if as_validation != (stretch.evaluation is not None):
                node = self._move(stretch)
            if as_validation:
                so_far = self.validation.get(node.parent, 0.0)
                self.validation[node.parent] = so_far + stretch.lead + stretch.seconds
            if stretch.call:
                _count(node, stretch.seconds)
                if stretch.first is not None:
                    node.add("passes", 1)
                    node.add("first_wait", stretch.first + stretch.seconds)

    def end_validation(self, call: bool = True) -> None:
        """It is one call of Eval, however many batches it had."""
        self._forget_if_resumed()
        validation, self.validation = self.validation, {}
        if call:
            for node, seconds in validation.items():
                _count(node, seconds)

    def _move(self, stretch: Stretch) -> Node:
        recorder, old = self.recorder, stretch.node
        lane = recorder.foreground
        with LOCK:
            _take_back(old, stretch.seconds)
            if stretch.evaluation is not None:
                _take_back(stretch.evaluation, stretch.lead + stretch.seconds)
                parent = stretch.evaluation.parent
            else:
                parent = recorder.child(lane, old.parent, EVAL)
                parent.add("total", stretch.lead + stretch.seconds)
                # The ETA watches for a section's end. If this one is open, that is still to come.
                if parent.limit == 0 and parent not in lane.top.ancestry():
                    parent.start = recorder.clock()
                    recorder.sight(parent)
            new = recorder.child(lane, parent, old.key)
            new.add("total", stretch.seconds)
        return new

    def _forget_if_resumed(self) -> None:
        """A loaded state has replaced the figures that these were part of."""
        if self.recorder.progress.origin != self._origin:
            self._origin, self.stretches, self.validation = self.recorder.progress.origin, [], {}


def _count(node: Node, seconds: float) -> None:
    node.timeless.append(seconds)
    if len(node.timeless) >= BATCH:
        fold(node)


def _take_back(node: Node, seconds: float) -> None:
    node.add("total", -seconds)
    if not node.calls() and node.seconds() < _RESIDUE:  # it never ran, so no table may list it
        node.section = None
        node.extras.clear()
