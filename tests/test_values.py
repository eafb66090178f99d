"""`record` and `count`."""

import json
import math
import weakref

import numpy as np
import pytest
from pytest import approx

from profilekit import Stat


def test_a_value_has_exact_figures(make):
    profiler = make()
    for i in range(5000):
        profiler.record(Stat.LOSS, float(i))
    profiler.record(Stat.LOSS, 5000)
    value = profiler.snapshot().values[Stat.LOSS]
    assert (value.count, value.last, value.mean, value.min, value.max) == (5001, 5000, 2500, 0, 5000)


def test_nan_and_infinity_spoil_nothing(make):
    profiler = make()
    for value in (1, math.inf, 3, -math.inf, math.nan):
        profiler.record(Stat.LOSS, value)
        profiler.count(samples=value if value != -math.inf else 0)
    profiler.record("only nan", math.nan)
    snapshot = profiler.snapshot()
    loss = snapshot.values[Stat.LOSS]
    assert (loss.count, loss.nonfinite, loss.mean, loss.min, loss.max) == (5, 3, 2, 1, 3)
    assert math.isnan(loss.last)
    assert (snapshot.values["only nan"].mean, snapshot.units["samples"]) == (None, 4)
    assert "nan" in snapshot.table()
    json.dumps(snapshot.to_dict(), allow_nan=False)


def test_rates_are_summed_units_over_summed_time(make, clock):
    profiler = make()
    for seconds in (0.1, 1.9):
        with profiler.track("render"):
            clock.advance(seconds)
            profiler.count(rays=100)
    clock.advance(2)
    snapshot = profiler.snapshot()
    assert (snapshot["render"].rates["rays"], snapshot.rates["rays"]) == (approx(100), approx(50))


@pytest.mark.parametrize("value", [np.float32(1.5), np.float64(1.5), np.array(1.5), np.array([[1.5]])])
def test_numpy_scalars_are_taken(make, value):
    profiler = make()
    profiler.record("x", value)
    profiler.count(units=value)
    assert (profiler.snapshot().values["x"].last, profiler.snapshot().units["units"]) == (1.5, 1.5)


@pytest.mark.parametrize(
    ("value", "message"),
    [("1.5", "not str"), (None, "NoneType"), (1j, "complex"), (np.ones(3), r"shape \(3,\)")],
)
def test_what_is_not_one_number_is_refused(make, value, message):
    with pytest.raises((TypeError, ValueError), match=f"Loss.*{message}"):
        make().record(Stat.LOSS, value)


def test_negative_amounts_are_refused(make):
    profiler = make()
    profiler.count(samples=1)
    for wrong in (
        lambda: profiler.count(samples=-1),
        lambda: profiler.step(-1),
        lambda: profiler.add_time("x", -1.0),
    ):
        with pytest.raises(ValueError, match="-1"):
            wrong()


def test_a_tensor_gives_its_number_and_lets_its_graph_go(make):
    torch = pytest.importorskip("torch")
    profiler = make()
    weight = torch.ones(3, requires_grad=True)
    loss = (weight * 2).sum()
    profiler.record(Stat.LOSS, loss)
    profiler.count(tokens=torch.tensor([7]))
    reference = weakref.ref(weight)
    del weight, loss
    assert reference() is None
    assert (profiler.snapshot().values[Stat.LOSS].last, profiler.snapshot().units["tokens"]) == (6, 7)
    with pytest.raises(ValueError, match="shape"):
        profiler.record(Stat.LOSS, torch.ones(2))


def test_a_device_tensor_is_read_later_as_it_was_when_recorded(make):
    torch = pytest.importorskip("torch")
    reads = []

    class OnDevice(torch.Tensor):
        def item(self):
            reads.append(True)
            return super().item()

    profiler = make()
    running = torch.zeros(()).as_subclass(OnDevice)
    for _ in range(20):
        running += 1
        profiler.record(Stat.LOSS, running)
        profiler.count(tokens=running)
    profiler.record(Stat.LOSS, 0.0)
    profiler.record(Stat.LOSS, torch.zeros((), device="meta"))
    assert not reads
    snapshot = profiler.snapshot()
    assert (snapshot.values[Stat.LOSS].mean, snapshot.values[Stat.LOSS].last, snapshot.units["tokens"]) == (
        10,
        0,
        210,
    )
