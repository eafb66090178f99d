import enum

import pytest

from profilekit import Stat


class Phase(enum.Enum):
    EVAL = "Eval"
    AUGMENT = 2


def test_members_of_different_enums_are_different_keys(make, clock):
    def same_name():
        return enum.IntEnum("Twin", {"A": 1})

    class Text(str, enum.Enum):
        A = "a"

    keys = [Stat.EVAL, Phase.EVAL, "Eval", same_name().A, same_name().A, Text.A, "a"]
    profiler = make()
    for seconds, key in enumerate(keys, 1):
        with profiler.track(key):
            clock.advance(seconds)
        profiler.record(key, seconds)
    snapshot = profiler.snapshot()
    assert [snapshot[key].total for key in keys] == [1, 2, 3, 4, 5, 6, 7]
    assert [snapshot.values[key].last for key in keys] == [1, 2, 3, 4, 5, 6, 7]


def test_a_label_is_the_value_if_text_and_else_the_name(make):
    profiler = make()
    with profiler.track(Phase.EVAL), profiler.track(Phase.AUGMENT):
        pass
    snapshot = profiler.snapshot()
    assert snapshot["Eval", "AUGMENT"].count == 1
    assert Stat.EVAL not in snapshot


def test_equal_strings_are_one_key(make):
    profiler = make()
    for _ in range(3):
        with profiler.track("".join(["lay", "er"])):
            pass
    assert profiler.snapshot()["layer"].count == 3


@pytest.mark.parametrize("key", [3, None, b"x", ["a"], ("a", "b"), 1.5])
def test_a_key_of_the_wrong_type_is_refused_at_once(make, key):
    profiler = make()
    for use in (profiler.track, profiler.tic, lambda key: profiler.record(key, 1)):
        with pytest.raises(TypeError, match=type(key).__name__):
            use(key)


def test_an_enum_class_is_no_key(make):
    with pytest.raises(TypeError, match="enum member"):
        make().track(Stat)


def test_toc_without_tic_names_the_key(make):
    with pytest.raises(ValueError, match=r"Stat\.EVAL.*no matching tic"):
        make().toc(Stat.EVAL)


def test_keys_made_in_a_loop_are_pooled_with_one_warning_each(make, clock, capsys):
    profiler = make()
    for i in range(10_000):
        with profiler.track(f"step {i}"), profiler.track(f"inner {i}"):
            clock.advance(1)
        profiler.record(f"value {i}", i)
        profiler.count(**{f"unit{i}": 1})
    with profiler.track(Stat.CHECKPOINT):
        clock.advance(1)
    snapshot = profiler.snapshot()
    assert len(snapshot.sections) == 2002
    assert (snapshot["(other)"].total, snapshot.untracked) == (9000, 0)
    assert snapshot[Stat.CHECKPOINT].total == 1
    assert (len(snapshot.values), snapshot.values["(other)"].count) == (2001, 8000)
    assert (len(snapshot.units), snapshot.units["(other)"]) == (2001, 8000)
    assert capsys.readouterr().err.count("pooled") == 3
