"""Finding a JAX loop's steps: the outermost transformed functions that take a gradient."""

from __future__ import annotations

import functools
import operator
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from ..._data.keys import Stat
from ..._default import verbs
from ..._errors import ignoring
from ..._record.block import Block
from ..._record.compilers import notice_imports
from ..._record.context import CONTEXT
from ..._record.proxies import is_known_by_name
from ..._sensors.frames import is_own
from .calls import Kind, Patches
from .loop import NO_SECTION, Loop, OpenSection
from .steps import Evidence

_STEP, _FORWARD = verbs.track(Stat.TRAIN_STEP), verbs.track(Stat.FORWARD)


class _Gradients(threading.local):
    """How many a thread has taken or traced. If a call has raised the number, it holds one."""

    taken = 0


_gradients = _Gradients()


class Function:
    """What is known of a function that the script has given to JAX."""

    _known: ClassVar[dict[int, Function]] = {}

    def __init__(self, function: object) -> None:
        code = getattr(getattr(function, "func", function), "__code__", None)
        self.is_own = code is not None and is_own(code)
        self.has_been_called = self.takes_gradient = self.is_eager = False
        # Whether it is no part of an update: it takes no gradient, and returns no state.
        self.is_aside = False
        self.gradient: Function | None = None
        # The places of the arguments that are its batch.
        self.batch: list[int] = []
        self.kind = Kind(
            _STEP,
            lambda loop, args, kwargs: _Call(self, loop, (*args, *kwargs.values())).end,
            is_timed=lambda patches, args: not CONTEXT.tracing(),
        )

    @classmethod
    def of(cls, function: object) -> Function:
        """The same for each transform of one function, since JAX traces that only once."""
        if (known := cls._known.get(id(function))) is None:
            known = cls(function)
            with ignoring(TypeError):  # it can have no weak reference
                weakref.finalize(function, cls._known.pop, id(function), None)
                cls._known[id(function)] = known
        return known


def patch_jax(patches: Patches, jax: Any) -> None:
    notice_imports()
    for name in ("jit", "pmap", "grad", "value_and_grad"):
        if hasattr(jax, name):
            setattr(jax, name, _transform(getattr(jax, name), patches, is_gradient="grad" in name))
            getattr(jax, name).__module__ = "jax"  # where pickle will find it
    vjp = jax.vjp

    @functools.wraps(vjp)
    def take_gradient(*args: Any, **kwargs: Any) -> Any:
        _gradients.taken += 1
        return vjp(*args, **kwargs)

    jax.vjp, take_gradient.__module__ = take_gradient, "jax"


def _transform(original: Callable[..., Any], patches: Patches, is_gradient: bool) -> Callable[..., Any]:
    @functools.wraps(original)
    def transform(*args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        if (given := args[0] if args else kwargs.get("fun")) is None:  # it has made a decorator
            return _transform(made, patches, is_gradient)
        function = Function.of(given)
        if is_gradient:  # it is a function apart from the loss, which the script may also call to validate
            function.gradient = function.gradient or Function(made)
            function = function.gradient
            function.takes_gradient = function.is_eager = True
        return Transformed(made, patches.timed(made, function.kind), function)

    return transform


class Transformed:
    """Stands in for what JAX made of a function. Unlike wrapt's proxies, it leaves `__wrapped__` alone."""

    __slots__ = ("__dict__", "__weakref__", "_function", "_made", "_timed")

    def __init__(self, made: Any, timed: Callable[..., Any], function: Function) -> None:
        self._made, self._timed, self._function = made, timed, function
        functools.update_wrapper(self, made)
        self.__wrapped__ = getattr(made, "__wrapped__", made)

    def call_jitted(self, /, *args: Any, **kwargs: Any) -> Any:
        _gradients.taken += self._function.takes_gradient  # JAX may not trace it again for a caller
        before = _gradients.taken
        result = self._timed(*args, **kwargs)
        self._function.takes_gradient |= _gradients.taken != before
        return result

    __call__ = call_jitted  # the sampler knows it by that name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._made, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._made)

    def __repr__(self) -> str:
        return repr(self._made)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is what JAX made, and needs no profilekit."""
        return self.__qualname__ if is_known_by_name(self) else (operator.itemgetter(0), ((self._made,),))


class _Call:
    """An outermost call of a transformed function. What its first call was is known only afterwards."""

    def __init__(self, function: Function, loop: Loop, args: tuple[Any, ...]) -> None:
        self._function, self._args = function, args
        self._gradients, self._start = _gradients.taken, loop.registry.clock()
        if function.is_aside and loop.steps.evidence == Evidence.UPDATE:
            loop.registry.note_jax_backlog()
        loop.section = NO_SECTION
        if function.has_been_called and (block := self._block(loop)):
            loop.section = block
            block.__enter__()

    def _block(self, loop: Loop) -> Block | None:
        """Its section, unless the script has its own for it."""
        function = self._function
        is_forward = function.is_own and loop.steps.is_inference
        block = _STEP if function.takes_gradient else _FORWARD if is_forward else None
        return None if block is None or block.key in loop.registry.innermost().path else block

    def end(
        self, loop: Loop, section: OpenSection, args: object, result: Any, error: BaseException | None
    ) -> None:
        function, steps = self._function, loop.steps
        if error is not None:
            section.close(error)
            return
        was_traced = _gradients.taken != self._gradients
        function.takes_gradient |= was_traced
        if not function.has_been_called:
            function.has_been_called, function.batch = True, _batch_among(self._args, result)
            gives_state = set(_shapes(result)) >= set(_shapes(self._args[:1]))
            function.is_aside = function.is_own and not (function.takes_gradient or gives_state)
        batch = [self._args[place] for place in function.batch if place < len(self._args)]
        if section is NO_SECTION and (block := self._block(loop)):
            section = block
            loop.registry.open_earlier(block.key, self._start)
        if function.takes_gradient:
            steps.saw(Evidence.UPDATE)
            begins_step = steps.begins_step(function)
            loop.training(Evidence.UPDATE, batch if begins_step else None)
            if was_traced and not function.is_eager:
                steps.note_model(_shapes(self._args[:1]))
            if not begins_step:
                section.suspend()
                return
            if steps.epochs is not None:
                steps.epochs.stepping()
            section.__exit__(None, None, None)
        elif function.is_own and steps.saw(Evidence.BATCH):
            section.__exit__(None, None, None)
            if steps.begins_step(function):
                loop.working(batch)
                steps.count()
        else:
            section.__exit__(None, None, None)
            loop.evaluating()


def _shapes(tree: object) -> list[Any]:
    return [getattr(leaf, "shape", ()) for leaf in sys.modules["jax"].tree_util.tree_leaves(tree)]


def _batch_among(args: tuple[Any, ...], result: object) -> list[int]:
    """The last arguments that share a first axis and, unlike weights and state, do not come back."""
    returned, size = set(_shapes(result)), None
    places: list[int] = []
    for place in reversed(range(len(args))):
        shapes = [shape for shape in _shapes(args[place]) if shape]
        sizes = {shape[0] for shape in shapes}
        is_key = shapes == [(2,)]
        if len(sizes) == 1 and not is_key and not returned.issuperset(shapes) and size in (None, *sizes):
            places, size = [place, *places], sizes.pop()
    return places
