"""One class for each kind of torch call: the section that it is, and what it tells of the loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from ..._data.keys import Stat
from ..._default import verbs
from ..._record.block import Block
from ..._record.hindsight import Stretch
from .loop import Loop
from .passes import Pass

if TYPE_CHECKING:
    _grad_enabled: Callable[[], bool]
    _Loss: type


# What `admit` finds a call to be.
NOT_ROUTINE, A_CALL, ONLY_TIME, AN_UPDATE = range(4)


def notice_torch(torch: Any) -> None:
    global _grad_enabled, _Loss
    _grad_enabled, _Loss = torch.is_grad_enabled, torch.nn.modules.loss._Loss


class Call:
    """Making one opens its section, unless the script has that section open itself."""

    block: ClassVar[Block]
    # Whether it runs the model, and whether it may be part of a validation.
    computes: ClassVar[bool] = False
    may_validate: ClassVar[bool] = False

    hides_modules = False
    _opened = False
    _stretch: Stretch | None = None

    @staticmethod
    def admit(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        """In the thick of training nothing needs deciding, and a call can do without an object."""
        return NOT_ROUTINE

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self.loop = loop
        self.around, loop.call = loop.call, self
        self._open()

    def end(self, result: Any, error: BaseException | None) -> None:
        self._close(error)
        self.loop.call = self.around

    def _open(self) -> None:
        loop, block = self.loop, self.block
        top = loop.recorder.innermost()
        self._opened = block.key not in top.path
        if not self._opened:
            return
        if self.may_validate and loop.is_undecided(top, block.key):
            self._stretch = loop.batch.open(block)
        else:
            block.__enter__()

    def _close(self, error: BaseException | None, call: bool = True, earlier: float = 0.0) -> float:
        """Without `call` it adds only time. Gives the seconds, where those are at hand."""
        if self._stretch is not None:
            self.loop.batch.close(self.block, self._stretch, error, call)
            return self._stretch.seconds
        if self._opened and (error is not None or earlier or not call):
            return self.block.close(error, earlier if call else None)
        if self._opened:
            self.block.__exit__(None, None, None)
        return 0.0


class StartPass(Call):
    block = verbs.track(Stat.DATA_LOAD)
    may_validate = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._pass = loop.starting_pass(args[0])
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        self._pass.start_up = self._close(error, call=error is not None)
        self.loop.call = None
        if hasattr(result, "__dict__"):
            result._profilekit_pass = self._pass


class Fetch(Call):
    block = verbs.track(Stat.DATA_LOAD)
    may_validate = True

    @staticmethod
    def admit(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        source = getattr(args[0], "_profilekit_pass", None)
        if source is None or not source.trains:
            return NOT_ROUTINE
        loop.sources = [source]
        return A_CALL

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        known: Pass | None = getattr(args[0], "_profilekit_pass", None)
        # A pass that began while we were not listening has none yet.
        self._pass = args[0]._profilekit_pass = known or Pass()
        loop.fetching(self._pass)
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        loop, this = self.loop, self._pass
        loop.call = None
        if isinstance(error, StopIteration):
            self._close(None, call=False)
            loop.exhausted(this)
            return
        self._close(error)
        if self._stretch is not None:
            self._stretch.first = this.start_up
        this.start_up = None
        loop.fetched(this)


class Update(Call):
    block = verbs.track(Stat.OPTIMIZER)
    _earlier = 0.0

    @staticmethod
    def admit(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        return NOT_ROUTINE if len(args) > 1 or kwargs else AN_UPDATE  # it may have a closure

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        self._optimizer = args[0]
        loop.training()
        super().__init__(loop, args)

    def pause(self) -> None:
        """For the forward and backward of a closure, which are no part of the optimizer's time."""
        self._earlier += self._close(None, call=False)

    def resume(self) -> None:
        self._open()

    def end(self, result: Any, error: BaseException | None) -> None:
        self._close(error, earlier=self._earlier)
        self.loop.call = None
        if error is None:
            self.loop.updated(self._optimizer)


class _Computation(Call):
    computes = True
    _is_call = True

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        if isinstance(loop.call, Update):
            loop.call.pause()
        super().__init__(loop, args)

    def end(self, result: Any, error: BaseException | None) -> None:
        self._close(error, self._is_call or error is not None)
        around = self.loop.call = self.around
        if isinstance(around, Update):
            around.resume()


class Forward(_Computation):
    block = verbs.track(Stat.FORWARD)
    may_validate = True

    @staticmethod
    def admit(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        if isinstance(args[0], _Loss):
            return ONLY_TIME
        if not (getattr(args[0], "training", False) and _grad_enabled()):
            return NOT_ROUTINE
        loop.awaits_backward = True
        return A_CALL

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        module = args[0]
        # As a call of its own, the criterion would halve the mean.
        self._is_call = not isinstance(module, _Loss)
        if self._is_call:
            loop.forwarding(module, getattr(module, "training", False), _grad_enabled())
        super().__init__(loop, args)


class Backward(_Computation):
    block = verbs.track(Stat.BACKWARD)

    @staticmethod
    def admit(loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        loop.sources, loop.awaits_backward = [], False
        return A_CALL

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        loop.training()
        super().__init__(loop, args)


class Save(Call):
    block = verbs.track(Stat.CHECKPOINT)

    def __init__(self, loop: Loop, args: tuple[Any, ...]) -> None:
        loop.interrupting()
        super().__init__(loop, args)
