"""The options of `Profiler` and `start`: their types, checks and defaults."""

from __future__ import annotations

import copy
import datetime
import os
import re
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from . import _environment
from ._data.arguments import Duration, to_seconds, whole_number
from ._data.keys import KeyLike, Stat, to_key
from ._output.outputs import OutputLike


class ProfilerOptions(TypedDict, total=False):
    total_steps: float | None
    epochs: int | None
    steps_per_epoch: int | None
    start_step: int
    step_on: KeyLike | None
    time_limit: Duration | datetime.datetime | None
    outputs: Iterable[OutputLike] | OutputLike | None
    every_seconds: Duration | None
    every_steps: int | None
    on_progress: Callable[[int], object] | None
    config: object
    dir: str | os.PathLike[str] | None
    trace: bool
    enabled: bool
    rank: int | None
    clock: Callable[[], float]
    device: bool | None
    sync: bool | Callable[[], object]


class StartOptions(ProfilerOptions, total=False):
    signals: Iterable[int] | int | None
    dump_signal: int | None
    stall_seconds: Duration | None
    lines: bool
    operators: bool


class Settings:
    """Checked options, with the environment's settings where the code gave none."""

    def __init__(self, options: Mapping[str, Any], is_default: bool = False) -> None:
        _check_names(options, is_default)
        self.is_default = is_default
        # Whether it is a separate profiler that has its folder only from the environment.
        self.is_guest = False
        given = {name: value for name, value in options.items() if value is not None}

        def option(name: str, check: Callable[[str, Any], Any], default: Any = None) -> Any:
            return check(name, given[name]) if name in given else default

        self.enabled: bool = option("enabled", _flag, True) and not _environment.disabled()

        self.total_steps, self.steps_per_epoch = _plan(
            *(option(name, _positive_count) for name in ("total_steps", "epochs", "steps_per_epoch"))
        )
        self.start_step: int = option("start_step", whole_number, 0)
        step_on = options.get("step_on", Stat.TRAIN_STEP)
        self.step_key = None if step_on is None else to_key(step_on)
        self.seconds_allowed: float | None = option("time_limit", _time_limit)

        self.outputs: list[OutputLike] | None = option("outputs", _outputs)
        self.every_seconds: float | None = option("every_seconds", _positive_seconds)
        self.every_steps: int | None = option("every_steps", _positive_count)
        self.on_progress: Callable[[int], object] | None = option("on_progress", _callable)
        self.config: dict[str, Any] = option("config", _config, {})
        self.dir: str | None = option("dir", _folder)
        self.trace: bool = option("trace", _flag, False)

        self.rank: int | None = option("rank", whole_number)
        self.clock: Callable[[], float] = option("clock", _clock, time.perf_counter)
        self.device: bool | None = option("device", _flag)
        self.sync: bool | Callable[[], object] = option("sync", _flag_or_callable, False)

        # Here None is not the default: it turns signals off, as False and [] do.
        self.signals = _signals("signals", options.get("signals", True) or ())
        self.dump_signal: signal.Signals | None = option("dump_signal", _signal)
        self.stall_seconds: float | None = option("stall_seconds", _positive_seconds)
        self.lines: bool = option("lines", _flag, True)
        self.operators: bool = option("operators", _flag, False)
        if self.enabled:
            self._read_environment()

    def for_worker(self) -> Settings:
        """The settings of a worker, which shows nothing and writes no dump: its parent does."""
        settings = Settings(
            {"enabled": False, "outputs": [], "clock": self.clock, "device": False, "rank": 0}
        )
        settings.enabled, settings.step_key = True, self.step_key
        return settings

    def for_forked_child(self, seconds_passed: float) -> Settings:
        """The same options, with the time limit that is left."""
        settings = copy.copy(self)
        if self.seconds_allowed is not None:
            settings.seconds_allowed = self.seconds_allowed - seconds_passed
        return settings

    def _read_environment(self) -> None:
        setting = _environment.setting
        if self.every_seconds is None and self.every_steps is None:
            self.every_seconds, self.every_steps = setting("PROFILEKIT_EVERY", parse_every) or (None, None)
        if self.dir is None:
            self.dir, self.is_guest = setting("PROFILEKIT_DIR", _folder), not self.is_default
        if self.rank is None:
            self.rank = setting("PROFILEKIT_RANK", _rank)
        end = _environment.text("SLURM_JOB_END_TIME")
        # A time in the past was inherited from some earlier job.
        if self.seconds_allowed is None and end.isdecimal() and int(end) > time.time():
            self.seconds_allowed = int(end) - time.time()


def parse_every(name: str, text: str) -> tuple[float | None, int | None]:
    """`every_seconds` and `every_steps`, from text such as `30s` or `100 steps`."""
    if match := re.fullmatch(r"(\d{1,15})\s*steps?", text.strip(), re.IGNORECASE):
        return None, _positive_count(name, int(match[1]))
    return _positive_seconds(name, text), None


def parse_steps_or_duration(name: str, text: str) -> tuple[float | None, int | None]:
    """As `parse_every`, except that a plain number is steps."""
    if re.fullmatch(r"\s*[+-]?[\d.,_]+(e\d+|k)?\s*", text, re.IGNORECASE):
        return None, parse_count(name, text)
    return parse_every(name, text)


def parse_count(name: str, text: str) -> int:
    """A positive whole number as people type it: `200`, `1,000`, `10_000`, `1e4` or `10k`."""
    number = re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", text.strip().lower()).replace("k", "e3")
    # Only with an exponent may it have a point: `1.000` is a thousand to some, and one to others.
    if not re.fullmatch(r"[+-]?\d{1,15}((\.\d{1,9})?e\d{1,2})?", number):
        raise ValueError(f"{name} takes a whole number such as 2000 or 2k, not {text!r:.80}")
    return _positive_count(name, float(number))


def _check_names(options: Mapping[str, Any], is_default: bool) -> None:
    known = (StartOptions if is_default else ProfilerOptions).__optional_keys__
    for name in options:
        if name in known:
            continue
        if name in StartOptions.__optional_keys__:
            raise TypeError(
                f"{name} is an option of start() only: a Profiler installs nothing in the process"
            )
        import difflib

        similar = difflib.get_close_matches(name, known, n=1)
        raise TypeError(f"unknown option {name!r}" + (f"; did you mean {similar[0]!r}?" if similar else ""))


def _plan(total: int | None, epochs: int | None, per_epoch: int | None) -> tuple[int | None, int | None]:
    """`total_steps` and `steps_per_epoch`, from any two of the three."""
    if epochs is None:
        return total, per_epoch
    if per_epoch is None:
        if total is None:
            raise ValueError("epochs needs steps_per_epoch, or total_steps")
        if total % epochs:
            raise ValueError(
                f"total_steps={total} does not divide into epochs={epochs}; give steps_per_epoch"
            )
        return total, total // epochs
    if total not in (None, epochs * per_epoch):
        raise ValueError(f"epochs={epochs} with steps_per_epoch={per_epoch} contradicts total_steps={total}")
    return epochs * per_epoch, per_epoch


def _positive_count(name: str, value: object) -> int:
    return whole_number(name, value, least=1)


def _positive_seconds(name: str, value: object) -> float:
    if seconds := to_seconds(name, value):
        return seconds
    raise ValueError(f"{name} must be more than zero, not {value!r}")


def _time_limit(name: str, value: object) -> float:
    if isinstance(value, datetime.datetime):
        return value.timestamp() - time.time()
    return _positive_seconds(name, value)


def _flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r:.80}")
    return bool(value)


def _callable(name: str, value: object) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r:.80}")
    return value


def _flag_or_callable(name: str, value: object) -> object:
    return value if callable(value) else _flag(name, value)


def _clock(name: str, value: object) -> Any:
    reading = _callable(name, value)()
    if not isinstance(reading, (int, float)):
        raise TypeError(f"{name} must return seconds as a float, not {reading!r:.80}")
    return value


def _outputs(name: str, value: Any) -> list[OutputLike]:
    outputs = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for output in outputs:
        if isinstance(output, type):
            raise TypeError(f"{name} takes objects, not classes: write {output.__name__}(...)")
        _callable(f"each of {name}", output)
    return outputs


def _config(name: str, value: object) -> dict[str, Any]:
    from ._data.config import plain_config  # its patterns are slow to compile

    return plain_config(value)


def _folder(name: str, value: object) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name} must be a path, not {value!r:.80}")
    folder = os.path.abspath(os.path.expanduser(value))  # the program may change directory later
    if os.path.isfile(folder):
        raise ValueError(f"{name} must be a folder, but {folder} is a file")
    return str(folder)


def _rank(name: str, text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{name} must be a whole number from 0 up, not {text!r}")
    return int(text)


def _signal(name: str, value: Any) -> signal.Signals:
    try:
        number = signal.Signals[value.upper()] if isinstance(value, str) else signal.Signals(value)
    except (KeyError, ValueError):
        raise ValueError(f"{name}: {value!r:.80} is not a signal") from None
    if number.name in ("SIGKILL", "SIGSTOP"):
        raise ValueError(f"{name}: {number.name} cannot be caught")
    return number


def _signals(name: str, value: Any) -> tuple[signal.Signals, ...]:
    if value is True:
        return tuple(number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP"))
    numbers = tuple(_signal(name, one) for one in ([value] if isinstance(value, (int, str)) else value))
    for number in numbers:
        if number.name in _NOT_FOR_ENDING:
            raise ValueError(f"{name}: {number.name} is not a request to end; dump_signal prints and goes on")
    return numbers


# These do not end a process by default, or come from a fault that a handler cannot outlive.
_NOT_FOR_ENDING = {f"SIG{name}" for name in "CHLD CONT URG WINCH TSTP TTIN TTOU SEGV BUS FPE ILL".split()}  # noqa: SIM905
