"""Numbers as short text, all ASCII."""

from __future__ import annotations

import math

import humanize

UNKNOWN = "-"


def duration(seconds: float | None) -> str:
    """Three figures up to a minute, then whole units. humanize rounds 47 hours to "a day"."""
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    if seconds <= 0:
        return "0 s"
    if seconds >= 59.95:
        return clock_span(seconds)
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0)):  # noqa: B007
        if seconds / size < 999.5:
            break
    return f"{_three_figures(seconds / size)} {unit}"


def clock_span(seconds: float) -> str:
    """To the second under an hour, and to the minute above: `42s`, `9m 42s`, `1d 21h 36m`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    hours, minutes = divmod(round(seconds / 60), 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours}h {minutes:02}m" if days else f"{hours}h {minutes:02}m"


def _three_figures(amount: float) -> str:
    return f"{amount:.{2 if amount < 9.995 else 1 if amount < 99.95 else 0}f}"


def count(amount: int) -> str:
    """Exact below ten million; then `12.3M`, `1.2B`."""
    return humanize.intcomma(amount) if amount < 10**7 else compact(amount)


def compact(amount: float | None) -> str:
    """For rates and large amounts: `0.25`, `538`, `12.3k`, `2.5M`, `30B`."""
    if amount is None or not math.isfinite(amount):
        return UNKNOWN
    if not 999.5 <= amount < 999.5e12:
        return f"{amount:.3g}"
    digits, _, prefix = humanize.metric(float(f"{amount:.3g}")).partition(" ")
    return f"{float(digits):g}{prefix.replace('G', 'B')}"


def number(value: float | None) -> str:
    """A recorded value, to four figures."""
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e7 else f"{value:.4g}"


def share(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def size(byte_count: int) -> str:
    return humanize.naturalsize(byte_count, binary=True)


def round_size(byte_count: int) -> str:
    """As `size`, but `64 GiB` for `64.0 GiB`."""
    return size(byte_count).replace(".0 ", " ")


def steps(step: int, total: int | None) -> str:
    """`1,200/10,000` or `1.2B/30B`."""
    if total is None:
        return count(step)
    return f"{count(step) if total < 10**7 else compact(step)}/{count(total)}"


def factor(times: float) -> str:
    """`2.0x` or `12x`."""
    return f"{times:.{1 if times < 9.95 else 0}f}x"
