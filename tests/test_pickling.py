import copy
import functools
import pickle

import pytest

import profilekit
from profilekit import Stat, track


@track("double")
def double(x):
    return 2 * x


@track("cached")
@functools.cache
def cached(x):
    return 2 * x


def plain(x):
    return 2 * x


class Doubler:
    @track("method")
    def method(self, x):
        return 2 * x

    def __call__(self, x):
        return 2 * x


def through_pickle(thing):
    return pickle.loads(pickle.dumps(thing))


def through_cloudpickle(thing):
    return pickle.loads(pytest.importorskip("cloudpickle").dumps(thing))


COPIES = [through_pickle, through_cloudpickle, copy.deepcopy, copy.copy]


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize(
    ("key", "make_function"),
    [
        ("double", lambda: double),
        ("cached", lambda: cached),
        ("method", lambda: Doubler().method),
        ("object", lambda: track("object")(Doubler())),
        ("partial", lambda: track("partial")(functools.partial(plain))),
    ],
)
def test_a_copy_of_a_decorated_callable_still_records(duplicate, key, make_function):
    profilekit.start(outputs=[])
    assert duplicate(make_function())(4) == 8
    assert profilekit.snapshot()[key].count == 1


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_of_an_iterate_proxy_feeds_the_same_profiler(make, duplicate):
    profiler = make()
    assert list(duplicate(profiler.iterate([1, 2]))) == [1, 2]
    assert list(duplicate(iter(profiler.iterate([3])))) == [3]
    assert profiler.snapshot()[Stat.DATA_LOAD].count == 3


def test_a_local_function_records_in_the_process_that_unpickles_it(programs, make):
    cloudpickle = pytest.importorskip("cloudpickle")
    own = make()

    @own.track("private")
    @track("local")
    def local():
        with track("inner"):
            return 5

    (programs.folder / "function").write_bytes(cloudpickle.dumps(local))
    result = programs.run("""
        import pathlib, pickle, profilekit
        function = pickle.loads(pathlib.Path("function").read_bytes())
        print(function(), profilekit.snapshot()["local", "inner"].count)
    """)
    assert result.stdout == "5 1\n"
