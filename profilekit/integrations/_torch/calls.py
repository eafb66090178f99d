"""One class for each kind of torch call: the section that it is, and what it tells of the loop."""

from __future__ import annotations

import sys
from typing import Any, ClassVar

from ..._data.keys import Stat
from ..._default import verbs
from ..._record.block import Block
from ..._record.provisional import ProvisionalCall
from .loop import LoaderPass, Loop

# Where a loader's iterator keeps its `LoaderPass`.
_PASS = "_profilekit_pass"


class Call:
    """A torch call under way. Making one opens its section, unless the script has that open itself."""

    block: ClassVar[Block]
    # Whether it runs the model, and whether it may be part of a validation.
    computes: ClassVar[bool] = False
    may_validate: ClassVar[bool] = False

    _opened = False
    _provisional: ProvisionalCall | None = None

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self.loop = loop
        self.around, loop.call = loop.call, self
        self._open()

    def end(self, result: Any, error: BaseException | None) -> None:
        self.loop.call = self.around
        self._close(error)

    def _open(self) -> None:
        loop, block = self.loop, self.block
        top = loop.registry.innermost()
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


class StartPass(Call):
    """`iter(loader)`."""

    block = verbs.track(Stat.DATA_LOAD)
    may_validate = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._pass = loop.starting_pass(args[0])
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        if error is not None:
            super().end(result, error)
            return
        self.loop.call = None
        self._pass.start_up = self._suspend()
        if hasattr(result, "__dict__"):
            setattr(result, _PASS, self._pass)


class Fetch(Call):
    """`next` on a loader's iterator."""

    block = verbs.track(Stat.DATA_LOAD)
    may_validate = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        # A pass that began while we were not listening has none yet.
        self._pass: LoaderPass = vars(args[0]).get(_PASS) or vars(args[0]).setdefault(_PASS, LoaderPass())
        loop.fetching(self._pass)
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        loop, this = self.loop, self._pass
        loop.call = None
        if isinstance(error, StopIteration):
            self._suspend()
            loop.exhausted(this)
            return
        self._close(error)
        if self._provisional is not None:
            self._provisional.pass_start_up = this.start_up
        this.start_up = None
        loop.fetched(this)


class Update(Call):
    """`optimizer.step`."""

    block = verbs.track(Stat.OPTIMIZER)
    _earlier = 0.0

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._optimizer = args[0]
        loop.training()
        super().__init__(loop, args)

    def pause(self) -> None:
        """For the forward and backward of a closure, which are no part of the optimizer's time."""
        self._earlier += self._suspend()

    def resume(self) -> None:
        self._open()

    def end(self, result: Any, error: BaseException | None) -> None:
        self.loop.call = None
        self._close(error, self._earlier)
        if error is None:
            self.loop.updated(self._optimizer)


class _Computation(Call):
    """A call that runs the model. It may be inside an optimizer's closure."""

    computes = True
    _is_call = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        if isinstance(loop.call, Update):
            loop.call.pause()
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        around = self.loop.call = self.around
        if self._is_call or error is not None:
            self._close(error)
        else:
            self._suspend()
        if isinstance(around, Update):
            around.resume()


class Forward(_Computation):
    """An outermost call of a module."""

    block = verbs.track(Stat.FORWARD)
    may_validate = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        module, torch = args[0], sys.modules["torch"]
        # As a call of its own, the criterion would halve the mean.
        self._is_call = not isinstance(module, torch.nn.modules.loss._Loss)  # noqa: SLF001
        if self._is_call:
            loop.forwarding(module, getattr(module, "training", False), torch.is_grad_enabled())
        super().__init__(loop, args)


class Backward(_Computation):
    """`torch.autograd.backward`, which `loss.backward` calls."""

    block = verbs.track(Stat.BACKWARD)

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        loop.training()
        super().__init__(loop, args)


class Save(Call):
    """`torch.save`."""

    block = verbs.track(Stat.CHECKPOINT)

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        loop.interrupting()
        super().__init__(loop, args)
