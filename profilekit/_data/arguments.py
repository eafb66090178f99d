"""Checking the whole numbers and durations that users pass, as people type them."""

from __future__ import annotations

import datetime
import math
import numbers
import operator
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Duration = float | str | datetime.timedelta

_UNITS = {
    name: seconds
    for seconds, names in [
        (1e-3, "ms msec msecs millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    ]
    for name in names.split()
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_PART = rf"({_NUMBER})\s*([a-z]+)\.?(?:\s*,)?\s*(?:and\s+)?"
_SLURM_WITH_DAYS = r"(\d+)-(\d+)(?::([0-5]?\d))?(?::([0-5]?\d))?"
_CLOCK = r"(?:(\d+) days?, )?(\d+):([0-5]?\d):([0-5]?\d(?:\.\d+)?)"
_FORMS = "write seconds, or text such as 30s, 5 min, 1h30m or 1-12:00:00"
_MAX_LENGTH = 100


def to_seconds(name: str, duration: object) -> float:
    """A duration in seconds, finite and not negative. Error messages begin with `name`."""
    if isinstance(duration, datetime.timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _parse(name, duration)
    elif isinstance(duration, numbers.Real) and not isinstance(duration, bool):
        seconds = float(duration)
    else:
        raise TypeError(f"{name} must be a duration, not {duration!r:.80}: {_FORMS}")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {duration!r}")
    return seconds


def _parse(name: str, typed: str) -> float:
    text = typed.strip().strip("'\"").lower()
    if len(text) <= _MAX_LENGTH:
        if re.fullmatch(rf"[+-]?{_NUMBER}(?:e[+-]?\d+)?", text):
            return float(text)
        if match := re.fullmatch(_SLURM_WITH_DAYS, text) or re.fullmatch(_CLOCK, text):
            days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if match := re.fullmatch(r"(\d+):(\d+)", text):
            first, second = match.groups()
            raise ValueError(f"{name}={typed!r} is ambiguous: write {first}h{second}m or {first}m{second}s")
        if re.fullmatch(f"(?:{_PART})+", text):
            parts = [(float(amount), _UNITS.get(unit, 0)) for amount, unit in re.findall(_PART, text)]
            units = [unit for _, unit in parts]
            if all(units) and len(set(units)) == len(units):
                return sum(amount * unit for amount, unit in parts)
    raise ValueError(f"{name}={typed!r:.120} is not a duration: {_FORMS}")


def whole_number(name: str, number: Any, least: int = 0) -> int:
    """Check and convert any integer type, or a whole float such as `30e9`."""
    if isinstance(number, float):
        if not number.is_integer():
            raise ValueError(f"{name} must be a whole number, not {number!r}")
        number = int(number)
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {number!r:.80}")
    whole = operator.index(number)
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, not {whole}")
    return whole
