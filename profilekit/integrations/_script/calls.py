"""Wrapping a library's functions, so that each outermost call is timed and the loop hears of it."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, ClassVar

from ..._data.keys import Stat
from ..._default import default_run, verbs
from ..._errors import reraise_if_from_handler
from ..._notices import warn_of_failure
from ..._record.block import Block
from ..._record.compilers import never_compiled, skip, when_compiled
from ..._record.context import CONTEXT
from ..._record.interrupts import try_covers_entry
from ..._record.provisional import ProvisionalCall
from .loop import Loop
from .steps import Steps

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Call:
    """A library call under way. Making one opens its section, unless the script has that open itself."""

    block: ClassVar[Block]
    # Whether it runs the model, whether it may be part of a validation, and whether it shows training.
    computes: ClassVar[bool] = False
    may_validate: ClassVar[bool] = False
    trains: ClassVar[bool] = False
    # Whether its arguments end with the dict of keywords.
    takes_keywords: ClassVar[bool] = False
    changes_arguments: ClassVar[bool] = False
    # Where only some calls are timed: a static method that is given the patches and the arguments.
    is_timed: ClassVar[Any] = None

    _opened = False
    _provisional: ProvisionalCall | None = None

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self.loop = loop
        loop.call = self
        self._open()

    @when_compiled(lambda self, args, kwargs: (args, kwargs))
    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """What to pass on to torch."""
        return args, kwargs

    def end(self, result: Any, error: BaseException | None) -> None:
        self.loop.call = None
        self._close(error)

    def _open(self) -> None:
        loop, block = self.loop, self.block
        top = loop.registry.innermost() if CONTEXT.must_check else loop.thread.stack.top
        self._opened = block.key not in top.path
        if not self._opened:
            return
        if self.may_validate and not loop.in_training and loop.batch.can_hold(top, block.key):
            self._provisional = loop.batch.open(block)
        else:
            block.__enter__()

    def _close(self, error: BaseException | None, earlier: float = 0.0) -> None:
        """Finish the call. `earlier` is its time before it was last suspended."""
        if self._provisional is not None:
            self.loop.batch.close(self.block, self._provisional, error, is_call=True)
        elif self._opened and (error is not None or earlier):
            self.block.close(error, earlier)
        elif self._opened:
            self.block.__exit__(None, None, None)

    def _suspend(self) -> float:
        """Close the section without counting a call, and return its seconds."""
        if self._provisional is not None:
            self.loop.batch.close(self.block, self._provisional, None, is_call=False)
            return self._provisional.seconds
        return self.block.suspend() if self._opened else 0.0


class Save(Call):
    """One save, however many files it writes."""

    block = verbs.track(Stat.CHECKPOINT)

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        loop.interrupting()
        super().__init__(loop, args)


class _Untimed(Call):
    """A module call that a trainer makes. Its callback has the sections; this only shuts the gate."""

    block = verbs.track(Stat.FORWARD)
    computes = True

    def _open(self) -> None:
        pass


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
        self._others = _Gate()

    def switch_on(self) -> None:
        self.pid = os.getpid()
        self._modules.shut = self._others.shut = False

    def switch_off(self) -> None:
        self._modules.shut = self._others.shut = True

    @when_compiled()
    def note_optimizer(self) -> None:
        self.has_optimizer = True
        self._before_training()

    def expects_training(self) -> bool:
        return self.has_optimizer or "optax" in sys.modules

    def steps(self) -> Steps | None:
        """Those of the run that is under way in this process, if there is one."""
        registry = verbs.link.registry
        if registry is None or self._others.shut:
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
        if loop is not None and not self._others.shut:
            try:
                loop.finish(failed)
            except Exception as error:
                self._give_up(error)

    def timed(self, original: Callable[..., Any], kind: type[Call], *subject: object) -> Callable[..., Any]:
        """The function, with each call made a `kind`. That is given `subject` before the arguments."""
        begin, end = self.begin, self.end
        gate = self._modules if kind.computes and kind.may_validate else self._others

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if _compiling() or gate.shut or (call := begin(kind, subject + args, kwargs)) is None:
                return original(*args, **kwargs)
            try:
                if kind.changes_arguments:
                    args, kwargs = call.arguments(args, kwargs)
                result = original(*args, **kwargs)
            except BaseException as error:
                end(call, None, error)
                raise
            end(call, result, None)
            return result

        skip(wrapper.__code__)
        return functools.update_wrapper(wrapper, original)

    @when_compiled()
    def begin(self, kind: type[Call], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        """None if this call is not to be timed."""
        if self._others.shut or (kind.is_timed and not kind.is_timed(self, args)):
            return None
        try:
            if verbs.link.registry is None and kind.trains:
                self._before_training()
            loop = self._per_thread.loop
            if loop is None or loop.registry is not verbs.link.registry:
                if (steps := self.steps()) is None:
                    return None
                loop = self._per_thread.loop = Loop(steps)
                if loop.thread.is_foreground and not loop.run.has_trainer:
                    loop.run.end_setup()
            if loop.run.has_trainer:
                if not kind.computes:
                    return None
                kind = _Untimed
            if loop.call is not None:
                return None
            call = kind(loop, (*args, kwargs) if kind.takes_keywords else args)
            if kind.computes and loop.thread.is_foreground:
                self._modules.shut = True
            return call
        except BaseException as error:
            self._recover(kind, error)
            return None

    @when_compiled()
    @try_covers_entry
    def end(self, call: Call, result: object, error: BaseException | None) -> None:
        try:
            if not self._others.shut:
                if call.computes and call.loop.thread.is_foreground:
                    self._modules.shut = False
                call.end(result, error)
        except BaseException as failure:
            self._recover(type(call), failure)

    def _recover(self, kind: type[Call], error: BaseException) -> None:
        """Leave nothing of a call open. Ctrl-C goes on to the script; our own failure ends the timing."""
        self._modules.shut = self._others.shut
        if self._per_thread.loop is not None:
            self._per_thread.loop.call = None
            self._per_thread.loop.batch.close_interrupted(kind.block, error)
        if not isinstance(error, Exception):
            raise error
        self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        reraise_if_from_handler(error)
        self.switch_off()
        warn_of_failure("the script's calls are no longer timed", error)
