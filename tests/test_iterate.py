import io
import itertools
from collections import abc

import pytest
from pytest import approx

from profilekit import Stat


class Loader:
    batch_size = 32

    def __init__(self, clock, start_up=0):
        self.clock, self.start_up = clock, start_up

    def __len__(self):
        return 10

    def __iter__(self):
        self.clock.advance(self.start_up)
        return self.batches()

    def batches(self):
        for i in range(10):
            self.clock.advance(0.05)
            yield i


def test_the_wait_is_timed_and_exhaustion_is_no_call(make, clock):
    profiler = make()
    for _ in profiler.iterate(Loader(clock)):
        clock.advance(0.1)
    snapshot = profiler.snapshot()
    section = snapshot[Stat.DATA_LOAD]
    assert (section.count, section.errors, section.mean) == (10, 0, approx(0.05))
    assert snapshot.untracked == approx(1)


def test_starting_workers_adds_time_but_no_call(make, clock):
    profiler = make()
    assert list(profiler.iterate(Loader(clock, start_up=3))) == list(range(10))
    section = profiler.snapshot()[Stat.DATA_LOAD]
    assert (section.count, section.total) == (10, approx(3.5))
    assert (section.passes, section.first_wait) == (1, approx(3.05))


def test_it_is_reusable_and_passes_on_length_and_attributes(make, clock):
    profiler = make()
    loader = profiler.iterate(Loader(clock), key="fetch")
    assert (len(loader), loader.batch_size, isinstance(loader, Loader)) == (10, 32, True)
    assert [sum(loader) for _ in range(3)] == [45] * 3
    assert profiler.snapshot()["fetch"].count == 30


def test_an_iterator_stays_one_and_needs_no_length(make):
    profiler = make()
    stream = profiler.iterate(x for x in range(3))
    assert (next(stream), list(stream), list(stream)) == (0, [1, 2], [])
    assert not hasattr(stream, "__len__")
    with pytest.raises(TypeError):
        len(stream)
    snapshot = profiler.snapshot()
    assert (snapshot[Stat.DATA_LOAD].count, snapshot.eta) == (3, None)


def test_an_iterator_that_goes_on_after_an_error_still_does(make):
    profiler = make()
    numbers = iter(profiler.iterate(map(int, ["1", "x", "3"])))
    assert next(numbers) == 1
    with pytest.raises(ValueError):
        next(numbers)
    assert next(numbers) == 3
    assert profiler.snapshot()[Stat.DATA_LOAD].errors == 1


def test_fetches_nest_under_the_section_that_is_open(make, clock):
    profiler = make()
    loader = profiler.iterate(Loader(clock))
    with profiler.track(Stat.EVAL):
        for done, _ in enumerate(loader, 1):
            assert profiler.snapshot().evaluation == (done, 10)
    snapshot = profiler.snapshot()
    assert (snapshot[Stat.EVAL, Stat.DATA_LOAD].count, snapshot.evaluation) == (10, None)
    assert Stat.DATA_LOAD not in snapshot


def test_it_stays_timed_inside_a_with_block(make):
    profiler = make()
    with profiler.iterate(io.StringIO("a\nb\n")) as lines:
        assert list(lines) == ["a\n", "b\n"]
    assert profiler.snapshot()[Stat.DATA_LOAD].count == 2


def test_what_is_not_iterable_is_refused_at_once(make):
    with pytest.raises(TypeError, match="iterable, not int"):
        make().iterate(5)


class Epochs:
    """A loader that is its own iterator, and notes each call that it gets."""

    def __init__(self):
        self.calls, self.given = [], 0

    def __iter__(self):
        self.calls.append("iter")
        self.given = 0
        return self

    def __next__(self):
        self.calls.append("next")
        if self.given == 3:
            raise StopIteration
        self.given += 1
        return self.given

    def __len__(self):
        self.calls.append("len")
        return 3


class Delegating(Epochs):
    def __iter__(self):
        self.calls.append("iter")
        return iter("ab")


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("kind", [Epochs, Delegating])
@pytest.mark.parametrize(
    "use",
    [
        lambda loader: [list(loader) for _ in range(3)],
        lambda loader: [next(loader), [x for x in loader], next(iter(iter(loader)))],  # noqa: C416
        lambda loader: [list(itertools.islice(loader, 2)) for _ in range(2)],
    ],
)
def test_a_loader_gets_exactly_the_calls_that_it_would_without_us(make, enabled, kind, use):
    profiler, plain, tracked = make(enabled=enabled, every_seconds=1e-9, outputs=[id]), kind(), kind()
    with profiler.track(Stat.EVAL):
        assert use(profiler.iterate(tracked)) == use(plain)
        profiler.finish()
    assert tracked.calls == plain.calls


def test_each_epoch_of_a_loader_that_is_its_own_iterator_is_a_pass(make):
    profiler = make()
    loader = profiler.iterate(Epochs())
    assert [sum(loader) for _ in range(3)] == [6] * 3
    section = profiler.snapshot()[Stat.DATA_LOAD]
    assert (section.count, section.passes) == (9, 3)


@pytest.mark.parametrize("original", [[1], iter([1]), (x for x in [1]), {1}, Epochs(), Delegating()])
def test_it_has_the_protocols_of_the_original_and_no_others(make, original):
    tracked = make().iterate(original)
    for protocol in (abc.Sized, abc.Iterable, abc.Iterator, abc.Container, abc.Reversible, abc.Sequence):
        assert isinstance(tracked, protocol) == isinstance(original, protocol)
