"""The sections that are open: a `Stack` of `Timer`s for each thread and task.

The fast path in `block.py` reads and writes these directly, which is why their fields are public.
Outside this file only `block.py`, `stacks.py` and `registry.py` write them.
"""

from __future__ import annotations

import math
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator

from .._data.keys import Key, Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Samples wait in a list until there are this many: folding then costs little, and is over soon.
BATCH = 2048
# Deeper than any recursion; it bounds the harm of `tic` in a loop with no `toc`.
MAX_REENTRIES = 10_000


def no_task() -> None:
    """Stands in for a weak reference to a task, in code that runs outside any."""


class CallDetails:
    """What is unusual about an open call. A timer that has these must be closed by the registry."""

    __slots__ = ("encloses_step", "notes", "overlap", "token")

    def __init__(self, token: str) -> None:
        # The key that the call was opened with. It differs from the timer's when keys are pooled.
        self.token = token
        # Seconds that are already counted in an enclosing section, which closed before this one.
        self.overlap = 0.0
        # Whether a re-entry of this call has counted as a step.
        self.encloses_step = False
        # What each observer's `opening` returned.
        self.notes: dict[object, object] = {}


class Timer:
    """One path in one stack. A path is open at most once in a stack, so the timer holds its start."""

    __slots__ = (
        "accumulator",
        "children",
        "details",
        "exit_token",
        "key",
        "made_at",
        "parent",
        "path",
        "samples",
        "shortcut_parent",
        "shortcuts",
        "start",
        "step_times",
        "token",
        "unchecked_until",
        "watched",
    )

    def __init__(self, key: Key, parent: Timer | None, accumulator: Any = None, made_at: float = 0.0) -> None:
        """With no parent it is the root of a stack, which is never opened or closed."""
        self.key = key
        self.token = sys.intern(key.token) if parent else None
        self.parent = parent or self
        self.path: Path = (*parent.path, key) if parent else ()
        self.children: dict[Key, Timer] = {}
        # The clock's reading when this path was first opened.
        self.made_at = made_at

        # Where closed calls go: an `Accumulator` with its list of samples, and the ends of steps.
        self.accumulator = accumulator
        self.samples: list[float] = accumulator.samples if accumulator else []
        self.step_times: list[float] | None = None

        # The open call. `exit_token` is `token` unless there are details.
        self.start = 0.0
        self.details: CallDetails | None = None
        self.exit_token = self.token

        # Whether the registry must hear of the next closing, which may be a pause.
        self.watched = False

        # The fast path's caches: see `block.py`.
        self.shortcuts: dict[object, Timer] = {}
        self.shortcut_parent: Timer | None = None
        self.unchecked_until = -math.inf

    def need_details(self) -> CallDetails:
        """The open call's details, which are made if it has none."""
        details = self.details or CallDetails(self.token or "")
        self.set_details(details)
        return details

    def set_details(self, details: CallDetails | None) -> None:
        self.details, self.exit_token = details, None if details else self.token

    def set_watched(self, watched: bool) -> None:
        self.watched, self.unchecked_until = watched, -math.inf

    @property
    def opened_as(self) -> str | None:
        """The token that closes the open call."""
        return self.details.token if self.details else self.token

    def ancestry(self) -> Iterator[Timer]:
        """This timer and those around it, innermost first, without the root."""
        timer = self
        while timer.path:
            yield timer
            timer = timer.parent


class Reentry:
    """A key entered while it was open. With no timer, it was entered while JAX was tracing."""

    def __init__(self, token: str, timer: Timer | None, start: float) -> None:
        self.token, self.timer, self.start = token, timer, start
        self.encloses_step = False


class Stack:
    """The open sections of one thread or task: `top` and its ancestry."""

    __slots__ = (
        "clock",
        "last_closed",
        "reentries",
        "registry",
        "root",
        "stepping",
        "task",
        "thread",
        "timers",
        "top",
    )

    def __init__(self, root: Timer, thread: Any = None, registry: Any = None) -> None:
        self.top = self.root = root
        self.timers: list[Timer] = []
        self.reentries: deque[Reentry] = deque(maxlen=MAX_REENTRIES)
        # A weak reference to the task that opened its outermost section.
        self.task: Callable[[], object] = no_task
        # In a thread's own stack: when the thread last closed a section.
        self.last_closed = -math.inf
        # Its `ThreadState`, its `Registry` and that one's clock, at hand for the fast path. The clock is
        # read once at each opening and closing, so GPU timing puts a function of its own there.
        self.thread = thread
        # The registry again, while `step()` needs no preparation in this stack.
        self.stepping: Any = None
        self.registry = registry
        self.clock: Callable[[], float] = registry.clock if registry else float

    @property
    def is_empty(self) -> bool:
        return self.top is self.root and not self.reentries

    @property
    def is_foreground(self) -> bool:
        """A stack that a task has borrowed is background, even in the foreground thread."""
        return bool(self.thread.is_foreground) and self is self.thread.stack

    def find_open(self, key: Key) -> Timer | None:
        timer = self.top
        while timer.path and timer.key != key:
            timer = timer.parent
        return timer if timer.path else None

    def drop_shortcuts(self) -> None:
        """Make the next opening and closing of each path go through the registry."""
        self.stepping = None
        for timer in (self.root, *self.timers):
            timer.shortcuts, timer.shortcut_parent, timer.unchecked_until = {}, None, -math.inf


NO_TIMER = Timer(Key(""), None)

# These stacks stay empty, so the fast path always fails on them.
SLOW_PATH = Stack(Timer(Key(""), None))  # ask the registry
OFF = Stack(Timer(Key(""), None))  # there is no registry: the run is disabled or finished

# These stand in for a registry's thread-local storage.
NOT_STARTED = types.SimpleNamespace(stack=SLOW_PATH)
SWITCHED_OFF = types.SimpleNamespace(stack=OFF)
