"""The text of the totals."""

import pytest
from wcwidth import wcswidth

from profilekit import Stat


def row(table, label):
    (line,) = [line for line in table.splitlines() if line.startswith(label + "  ")]
    return line[len(label) :].split()


def test_the_table_gives_the_account_longest_first(make, clock):
    profiler = make(total_steps=10_000)
    for _ in range(1200):
        with profiler.track(Stat.TRAIN_STEP):
            clock.advance(0.02)
        with profiler.track(Stat.DATA_LOAD):
            clock.advance(0.05)
    with profiler.track(Stat.EVAL), profiler.track(Stat.DATA_LOAD):
        clock.advance(10)
    clock.advance(6)
    assert profiler.finish().table().splitlines()[:7] == [
        "profilekit: finished at step 1,200/10,000 after 1m 40s",
        "Section      Calls   Total  Share     Mean      p50      p99      Max",
        "Data load    1,200  1m 00s  60.0%  50.0 ms  50.0 ms  50.0 ms  50.0 ms",
        "Train step   1,200  24.0 s  24.0%  20.0 ms  20.0 ms  20.0 ms  20.0 ms",
        "Eval             1  10.0 s  10.0%   10.0 s   10.0 s   10.0 s   10.0 s",
        "  Data load      1  10.0 s  10.0%   10.0 s   10.0 s   10.0 s   10.0 s",
        "Untracked           6.00 s   6.0%",
    ]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (2.5e-7, "250 ns"),
        (0.00099996, "1.00 ms"),
        (0.25, "250 ms"),
        (9.996, "10.0 s"),
        (59.97, "1m 00s"),
        (3599.7, "1h 00m"),
        (45 * 3600 + 36 * 60, "1d 21h 36m"),
    ],
)
def test_durations_keep_their_precision(make, seconds, text):
    profiler = make()
    profiler.add_time("x", seconds)
    assert " ".join(row(profiler.snapshot().table(), "x *")[1:]).startswith(text)


@pytest.mark.parametrize(
    ("amount", "text"), [(538, "538/s"), (999_999, "1M/s"), (2_500_000, "2.5M/s"), (3e10, "30B/s")]
)
def test_rates_are_short(make, clock, amount, text):
    profiler = make()
    profiler.count(items=amount)
    clock.advance(1)
    assert row(profiler.snapshot().table(), "items")[-1] == text


@pytest.mark.parametrize("label", ["x" * 300, "数据加载" * 20, "a\nb\x1b[2J\r\u202e", "1.50", "\ud800"])
def test_any_label_stays_one_aligned_line_within_80_columns(make, clock, label):
    class AnErrorWithAVeryLongNameIndeedThatGoesOnAndOn(Exception):
        pass

    with (
        pytest.raises(Exception, match="stop"),
        make(total_steps=9_999_999, start_step=9_000_000) as profiler,
    ):
        profiler.record(label, 123456.789)
        with profiler.track("outer"), profiler.track(label):
            profiler.count(**{label: 1})
            clock.advance(200_000)
            raise AnErrorWithAVeryLongNameIndeedThatGoesOnAndOn("stop")
    lines = profiler.snapshot().table().split("\n")
    assert all(line.isprintable() and wcswidth(line) <= 80 for line in lines)
    header = next(i for i, line in enumerate(lines) if line.startswith("Section"))
    assert len({wcswidth(line) for line in lines[header : header + 3]}) == 1
    assert lines[header + 3].startswith("Untracked")
