"""Wrapping a library's functions, so that each outermost call is timed and the loop hears of it."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._data.keys import Stat
from ..._default import default_run, verbs
from ..._errors import reraise_if_from_handler
from ..._notices import warn_of_failure
from ..._record.block import Block
from ..._record.compilers import never_compiled, skip, when_compiled
from ..._record.context import CONTEXT
from ..._record.interrupts import try_covers_entry
from .loop import NO_SECTION, End, Loop
from .steps import Steps

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_LINK = verbs.link


@dataclass(frozen=True, slots=True)
class Kind:
    """How one kind of library call is timed."""

    block: Block
    begin: Callable[[Loop, tuple[Any, ...], dict[str, Any]], End | None]
    """Tells the loop of a call. It returns None if the section only needs closing afterwards."""
    computes: bool = False
    """It runs the model."""
    may_validate: bool = False
    """It may be part of a validation."""
    trains: bool = False
    """It shows that the script trains."""
    is_timed: Callable[[Patches, tuple[Any, ...]], bool] | None = None
    """For a kind of which only some calls are timed."""
    change_arguments: Callable[[Loop, tuple[Any, ...], dict[str, Any]], Arguments] | None = None
    """Asked of a call that has more than one argument."""


SAVE = Kind(verbs.track(Stat.CHECKPOINT), lambda loop, args, kwargs: loop.interrupting())


class _Gate:
    """While it is shut, a wrapper only passes its call on."""

    __slots__ = ("shut",)

    def __init__(self) -> None:
        self.shut = False


class _PerThread(threading.local):
    loop: Loop | None = None


# The wrapper cannot carry the stand-in itself: torch wraps it again, and would copy that.
@when_compiled(lambda: True)
def _compiling() -> bool:
    return False


@never_compiled
class Patches:
    """Times a script's calls in the default run. `epochs` is how many passes it will train for.

    `before_training` is called where the script shows that it trains, and there may be no run for it yet.
    """

    def __init__(self, epochs: int | None, before_training: Callable[[], None]) -> None:
        self.has_optimizer = False
        self._epochs, self._before_training = epochs, before_training
        self._steps: Steps | None = None
        # The process that is timed. A loader's worker may call modules to transform its items.
        self.pid: int | None = None
        self._per_thread = _PerThread()
        # Shut during the foreground's forward and backward. That makes the thousands of module calls
        # inside them cheap, and hides those that DataParallel and autograd make on their own threads.
        self._modules = _Gate()
        self._is_off = False

    def switch_on(self) -> None:
        self.pid = os.getpid()
        self._modules.shut = self._is_off = False

    def switch_off(self) -> None:
        self._modules.shut = self._is_off = True

    @when_compiled()
    def note_optimizer(self) -> None:
        self.has_optimizer = True
        self._before_training()

    def expects_training(self) -> bool:
        return self.has_optimizer or "optax" in sys.modules

    def steps(self) -> Steps | None:
        """Those of the run that is under way in this process, if there is one."""
        registry = _LINK.registry
        if registry is None or self._is_off:
            return None
        if self._steps is None or self._steps.run.registry is not registry:
            if os.getpid() != self.pid:
                self.switch_off()
                return None
            self._steps = Steps(default_run().run(), self._epochs, self.expects_training)
        return self._steps

    def end_loop(self, failed: bool) -> None:
        """No backward can follow the last batch now."""
        loop = self._per_thread.loop
        if loop is not None and not self._is_off:
            try:
                loop.finish(failed)
            except Exception as error:
                self._give_up(error)

    def timed(self, original: Callable[..., Any], kind: Kind) -> Callable[..., Any]:
        """The function, with its outermost calls timed."""
        begin, end, change_arguments = self.begin, self.end, kind.change_arguments
        gate = self._modules if kind.computes and kind.may_validate else None

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (gate is not None and (_compiling() or gate.shut)) or (
                loop := begin(kind, args, kwargs)
            ) is None:
                return original(*args, **kwargs)
            try:
                if change_arguments is not None and (kwargs or len(args) > 1):
                    args, kwargs = change_arguments(loop, args, kwargs)
                result = original(*args, **kwargs)
            except BaseException as error:
                end(kind, loop, args, None, error)
                raise
            end(kind, loop, args, result, None)
            return result

        skip(wrapper.__code__)
        return functools.update_wrapper(wrapper, original)

    @when_compiled()
    def begin(self, kind: Kind, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Loop | None:
        """Open a call's section, unless the script has that open itself. None if the call is not timed."""
        if self._is_off or (kind.is_timed is not None and not kind.is_timed(self, args)):
            return None
        try:
            loop = self._per_thread.loop
            if (loop is None or loop.registry is not _LINK.registry) and not (loop := self._new_loop(kind)):
                return None
            if loop.section is not None:
                return None
            if not loop.run.has_trainer:
                loop.end_call, block = kind.begin(loop, args, kwargs), kind.block
                top = loop.registry.innermost() if CONTEXT.must_check else loop.thread.stack.top
                if loop.section is not None:
                    pass  # the kind has chosen its section itself
                elif top.path and block.key in top.path:
                    loop.section = NO_SECTION
                elif kind.may_validate and not loop.in_training and loop.batch.can_hold(top, block.key):
                    loop.section = loop.batch.open(block)
                else:
                    loop.section = block
                    block.__enter__()
            elif kind.computes:  # the trainer's callback has the sections, so this only shuts the gate
                loop.section, loop.end_call = NO_SECTION, None
            else:
                return None
            if kind.computes and loop.thread.is_foreground:
                self._modules.shut = True
            return loop
        except BaseException as error:
            self._recover(kind, error)
            return None

    def _new_loop(self, kind: Kind) -> Loop | None:
        """The calling thread's, for the run that is under way."""
        if _LINK.registry is None and kind.trains:
            self._before_training()
        if (steps := self.steps()) is None:
            return None
        loop = self._per_thread.loop = Loop(steps)
        if loop.thread.is_foreground and not loop.run.has_trainer:
            loop.run.end_setup()
        return loop

    @when_compiled()
    @try_covers_entry
    def end(
        self, kind: Kind, loop: Loop, args: tuple[Any, ...], result: object, error: BaseException | None
    ) -> None:
        try:
            section, end, loop.section = loop.section, loop.end_call, None
            if self._is_off or section is None:
                return
            if kind.computes and loop.thread.is_foreground:
                self._modules.shut = False
            if end is not None:
                loop.end_call = None
                end(loop, section, args, result, error)
            else:
                section.__exit__(None if error is None else type(error), error, None)
        except BaseException as failure:
            self._recover(kind, failure)

    def _recover(self, kind: Kind, error: BaseException) -> None:
        """Leave nothing of a call open. Ctrl-C goes on to the script; our own failure ends the timing."""
        self._modules.shut = self._is_off
        if (loop := self._per_thread.loop) is not None:
            loop.section = loop.end_call = None
            loop.batch.close_interrupted(kind.block, error)
        if not isinstance(error, Exception):
            raise error
        self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        reraise_if_from_handler(error)
        self.switch_off()
        warn_of_failure("the script's calls are no longer timed", error)
