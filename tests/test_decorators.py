import asyncio
import functools
import gc
import inspect
import re
import types
import weakref

import pytest
from pytest import approx

import profilekit
from profilekit import Stat, track


def test_a_function_keeps_its_name_docstring_and_signature(make, clock):
    profiler = make()

    def scale(x: int, /, *, by: float = 2) -> float:
        """Scales."""
        clock.advance(1)
        return x * by

    tracked = profiler.track(scale)
    assert tracked(2, by=3) == 6
    assert (tracked.__name__, tracked.__doc__) == ("scale", "Scales.")
    assert inspect.signature(tracked) == inspect.signature(scale)
    assert profiler.snapshot()["scale"].total == 1


@pytest.mark.parametrize(
    ("source", "args", "kwargs"),
    [
        ("lambda: locals()", (), {}),
        ("lambda a, b=2, /, c=3, *rest, d, e=5, **more: locals()", (1,), {"d": 4, "a": 0}),
        ("lambda a, b=2, /, c=3, *rest, d, e=5, **more: locals()", (1, 9, 8, 7, 6), {"d": 4, "e": 0}),
        ("lambda *, type, BaseException=1: locals()", (), {"type": 3}),
        ("lambda _function_, _result_=1, 名=2: locals()", (1,), {"名": 5}),
    ],
)
def test_arguments_reach_the_function_as_they_would_undecorated(make, source, args, kwargs):
    function = eval(source)
    tracked = make().track("f")(function)
    assert tracked(*args, **kwargs) == function(*args, **kwargs)
    with pytest.raises(TypeError) as theirs:
        function(*range(2), rest=1)
    with pytest.raises(TypeError, match=re.escape(str(theirs.value))):
        tracked(*range(2), rest=1)


def test_methods_and_descriptors_work_in_either_order(make):
    profiler = make()
    timed = profiler.track("work")

    class Model:
        stored = 0

        @timed
        def method(self):
            return self

        above_class = timed(classmethod(lambda cls: cls))
        below_class = classmethod(timed(lambda cls: cls))
        above_static = timed(staticmethod(lambda x: x))
        below_static = staticmethod(timed(lambda x: x))
        below_property = property(timed(lambda self: 1))
        cached = timed(functools.cached_property(lambda self: object()))

        @timed
        @functools.cache  # noqa: B019
        def memo(self, x):
            return self, x

        @timed
        @property
        def above_property(self):
            return self.stored

        @above_property.setter
        def above_property(self, value):
            self.stored = value

    class Child(Model):
        pass

    model = Child()
    model.above_property = 5
    assert (model.method(), model.above_class(), Child.below_class()) == (model, Child, Child)
    assert (model.above_static(1), Child.below_static(2)) == (1, 2)
    assert (model.below_property, model.above_property, model.memo(3)) == (1, 5, (model, 3))
    assert model.cached is model.cached
    assert profiler.snapshot()["work"].count == 9


def test_bare_track_names_descriptors_and_objects(make):
    profiler = make()

    class Model:
        @profiler.track
        @classmethod
        def build(cls):
            return cls

        @profiler.track
        @property
        def size(self):
            return 3

        def __call__(self):
            return 4

    assert (Model.build(), Model().size, profiler.track(Model())()) == (Model, 3, 4)
    assert [path[0].label for path in profiler.snapshot().sections] == ["build", "size", "Model"]


def test_a_callable_object_keeps_its_type_and_attributes(make, clock):
    profiler = make()

    class Augment:
        strength = 1

        def __call__(self, x, **options):
            clock.advance(1)
            return x + self.strength

    original = Augment()
    tracked = profiler.track("augment")(original)
    tracked.strength = 10
    assert (tracked(1), original.strength, isinstance(tracked, Augment)) == (11, 10, True)
    assert inspect.signature(tracked) == inspect.signature(original)
    assert profiler.snapshot()["augment"].total == 1


def test_a_decorated_class_can_be_made_checked_and_subclassed(make):
    profiler = make()

    @profiler.track("build")
    class Model:
        def __init__(self, width):
            super(Model, self).__init__()  # noqa: UP008
            self.width = width

    class Wider(Model):
        pass

    assert isinstance(Model(3), Model)
    assert (Wider(4).width, issubclass(Wider, Model)) == (4, True)
    assert profiler.snapshot()["build"].count == 2


def test_a_tracked_module_stays_tracked_when_moved(make):
    torch = pytest.importorskip("torch")
    profiler = make()
    model = profiler.track("model")(torch.nn.Linear(2, 1)).to("cpu").eval()
    assert (model(torch.ones(2)).shape, model.training, profiler.snapshot()["model"].count) == (
        (1,),
        False,
        1,
    )


def test_a_coroutine_is_timed_across_awaits_and_can_be_cancelled(make, clock):
    profiler = make()

    @profiler.track("fetch")
    async def fetch(forever=False):
        await asyncio.sleep(0)
        clock.advance(0.05)
        await asyncio.sleep(1000 if forever else 0)
        return 7

    async def main():
        assert await fetch() == 7
        assert profiler.snapshot()["fetch"].total == approx(0.05)
        task = asyncio.create_task(fetch(forever=True))
        await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    assert inspect.iscoroutinefunction(fetch)
    asyncio.run(main())
    assert (profiler.snapshot()["fetch"].count, profiler.snapshot()["fetch"].errors) == (2, 1)


def test_a_generator_is_charged_for_its_own_work(make, clock):
    profiler = make()

    @profiler.track("read")
    def read():
        for i in range(3):
            with profiler.track("decode"):
                clock.advance(1)
            yield i
        clock.advance(0.5)

    assert inspect.isgeneratorfunction(read)
    for _ in range(2):
        for _ in read():
            with profiler.track("consume"):
                clock.advance(10)
    snapshot = profiler.snapshot()
    assert (snapshot["read"].count, snapshot["read"].total, snapshot["read"].max) == (2, 7, 3.5)
    assert (snapshot["read", "decode"].total, snapshot["consume"].total, snapshot.untracked) == (6, 60, 0)


def test_a_generator_passes_on_send_throw_close_and_return(make):
    profiler = make()
    seen = []

    @profiler.track("echo")
    def echo():
        try:
            seen.append((yield 1))
            yield 2
        except KeyError:
            yield "caught"
        finally:
            seen.append("cleaned")
        return "result"

    generator = echo()
    assert (next(generator), generator.send("sent"), generator.throw(KeyError())) == (1, 2, "caught")
    with pytest.raises(StopIteration, match="result"):
        next(generator)
    stopped_early = echo()
    next(stopped_early)
    stopped_early.close()
    assert seen == ["sent", "cleaned", "cleaned"]
    assert (profiler.snapshot()["echo"].count, profiler.snapshot()["echo"].errors) == (2, 0)


def test_a_generator_keeps_no_item_alive(make):
    class Batch:
        pass

    @make().track("read")
    def read():
        while True:
            yield Batch()

    generator = read()
    reference = weakref.ref(next(generator))
    assert reference() is None


def test_an_async_generator_is_charged_for_its_own_work(make, clock, caplog):
    profiler = make()
    cleaned, unfinished = [], []

    @profiler.track("stream")
    async def stream():
        try:
            for i in range(3):
                await asyncio.sleep(0)
                clock.advance(1)
                yield i
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async def main():
        async for _ in stream():
            clock.advance(10)
        unfinished.append(stream())  # the loop closes this one as it shuts down
        await anext(unfinished[0])

    assert inspect.isasyncgenfunction(stream)
    asyncio.run(main())
    section = profiler.snapshot()["stream"]
    assert (section.count, section.total, section.errors, cleaned) == (2, 4, 0, [True, True])
    assert not caplog.records


def test_a_failed_call_keeps_nothing_alive(make):
    class Activations:
        pass

    references = []

    @make().track(Stat.TRAIN_STEP)
    def step():
        activations = Activations()
        references.append(weakref.ref(activations))
        raise MemoryError

    gc.disable()
    try:
        try:
            step()
        except MemoryError:
            pass
        assert references[0]() is None
    finally:
        gc.enable()


def test_decorators_look_the_default_up_at_call_time(clock):
    @track(Stat.TRAIN_STEP)
    def step():
        clock.advance(1)

    for steps in (3, 5):
        profilekit.start(clock=clock, outputs=[])
        for _ in range(steps):
            step()
        assert profilekit.finish()[Stat.TRAIN_STEP].total == steps


def test_decorating_what_cannot_be_called_is_refused(make):
    with pytest.raises(TypeError, match="not list"):
        make().track("x")([])


def generator(a, /, b=2):
    yield a + b


async def async_generator(a, /, b=2):
    yield a + b


async def coroutine(a, /, b=2):
    return a + b


@pytest.mark.parametrize("function", [generator, async_generator, coroutine])
@pytest.mark.parametrize(
    "form", [lambda f: f, functools.partial, lambda f: type("Callable", (), {"__call__": staticmethod(f)})()]
)
def test_what_runs_later_refuses_wrong_arguments_at_the_call(make, function, form):
    profiler = make()
    tracked = profiler.track("work")(form(function))
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'a'"):
        tracked(b=1)

    async def use(made):
        if inspect.iscoroutine(made):
            return [await made]
        return [item async for item in made] if inspect.isasyncgen(made) else list(made)

    assert asyncio.run(use(tracked(1))) == [3]
    assert profiler.snapshot()["work"].count == 1


@pytest.mark.filterwarnings("error")
def test_a_coroutine_that_is_closed_before_it_starts_gives_no_warning(make):
    make().track("work")(functools.partial(coroutine))(1).close()
    gc.collect()
    assert inspect.iscoroutinefunction(make().track("work")(functools.partial(coroutine)))


def test_a_generator_based_coroutine_can_still_be_awaited(make):
    @make().track("work")
    @types.coroutine
    def old_style():
        yield
        return 4

    async def main():
        return await old_style()

    assert asyncio.run(main()) == 4
