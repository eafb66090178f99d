"""What stands out in a run's loop, and what removing it would gain.

Each cause in turn claims its seconds from an `Account` of the loop, so that none is counted twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from .._data.figures import Figures, Line
from .._data.keys import (
    BUILT_IN,
    CHECKPOINT,
    DATA_LOAD,
    EVAL,
    FORWARD,
    MODEL_KEYS,
    MODEL_PARTS,
    Key,
    Path,
    in_pause,
    is_model_path,
)
from .._data.loop import UNTRACKED
from .._data.tallies import Section
from .ranks import is_collective
from .trend import find_slowdown

_LEAST_STEPS = 10
_LEAST_SECONDS = 0.5
_LEAST_SHARE = 0.15
_LEAST_UNEXPLAINED_SHARE = 0.25
_LEAST_COMPUTE_SHARE = 0.5
# Past this, a speed-up says more about rounding than about the run.
_NEARLY_ALL = 0.99
# A line is named for a cause that it holds this much of; a section stands for one that it holds this much of.
_MAIN_LINE = 0.4
_MAIN_SECTION = 0.8
# A line that began near zero is all slowdown. Its growth is then the first of these shares of its mean
# cost, and what is left of it is at most the second of an early step.
_GROWN, _OF_EARLY_STEP = 0.75, 0.4
# From this evenness, a slowdown is in every part. A line that grows also slows the rest a little.
_EVEN, _EVEN_BESIDE_A_LINE = 0.5, 0.7
# Forward passes in eval mode that come this many steps apart, or more, are probably validation.
_STEPS_BETWEEN_VALIDATIONS = 5
# The model is short of launches if the GPU is busy for less than this share of the model's time.
_MOSTLY_IDLE = 0.5

ONE_OFF_CAUSES = ("setup", "warm_up")


@dataclass(frozen=True)
class Finding:
    """One cause of lost time."""

    cause: str
    """`data`, `loader_start`, `checkpoint`, `validation`, `code`, `gc`, `slowdown`, `launch` or `compute`;
    or, paid once, `setup` or `warm_up`."""
    seconds: float
    share: float
    """Of the loop; of the whole run for `setup` and `warm_up`."""
    speedup: float | None = None
    """How many times faster the loop would be without it. None if there is nothing to remove."""
    path: Path = ()
    line: Line | None = None
    text: str = ""
    details: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """What the text is made from."""


def find_causes(figures: Figures) -> list[Finding]:
    """The findings about the loop, largest first, and then what was paid once. They have no text yet."""
    if not can_be_judged(figures):
        return []
    if figures.jax_runs_ahead:
        return []
    account = Account(figures)
    found = [finding for claim in _CLAIMS for finding in claim(account) if finding.share >= _LEAST_SHARE]
    once = list(_paid_once(figures))
    model, rest = _compute(account), _unexplained(account)
    found = sorted([*found, *_launches(account, model)], key=lambda finding: -finding.seconds)
    # What is paid once never leads, so the model's work is named then even if it is the smaller part.
    if not found and model.share >= (_LEAST_SHARE if once and not rest else _LEAST_COMPUTE_SHARE):
        found.append(model)
    if rest is not None:
        found = sorted([*found, rest], key=lambda each: -each.seconds) if rest.speedup else [*found, rest]
    found += account.remarks
    return found + once if found else []


def can_be_judged(figures: Figures) -> bool:
    """Not if it is too short to tell; nor if it only times one function, and has no loop that we know of."""
    if figures.step > figures.start_step:
        return figures.step - figures.start_step >= _LEAST_STEPS and figures.loop.seconds >= _LEAST_SECONDS
    sections = figures.foreground
    calls = max((each.count for path, each in sections.items() if path[-1] in BUILT_IN), default=0)
    times_one_function = len(sections) == 1 and not figures.is_launched
    has_loop = calls >= _LEAST_STEPS or (bool(figures.lines) and not times_one_function)
    return has_loop and figures.loop.seconds >= _LEAST_SECONDS


class Account:
    """The loop's seconds that no cause has claimed yet, by path and by line."""

    def __init__(self, figures: Figures) -> None:
        self.figures = figures
        self.whole = figures.loop.seconds
        self.paths = dict(figures.loop.own)
        self.lines = [line for line in figures.lines if line.path in self.paths]
        # The collector's seconds by path; and those that what was last claimed had set off.
        self.garbage: dict[Path, float] = {}
        self._garbage_claimed = 0.0
        # Findings that claim no seconds, and so come last.
        self.remarks: list[Finding] = []
        self.eval_is_work = _is_eval_the_work(figures)
        self.pause_keys = figures.pause_keys - ({EVAL} if self.eval_is_work else set())

    def may_launch(self, path: Path) -> bool:
        """Whether the model's kernels may be launched here, and keep the device busy during any line."""
        holds_steps = path in self.figures.loop_marks.holding_steps
        has_model_section = any(is_model_path(other) for other in self.paths if other[: len(path)] == path)
        return is_model_path(path) or ((holds_steps or not path) and not has_model_section)

    def is_model(self, line: Line) -> bool:
        return line.kind == "model" or (line.kind == "wait" and self.may_launch(line.path))

    def seconds(self, paths: Iterable[Path]) -> float:
        return sum(self.paths[path] for path in paths)

    def with_key(self, key: Key) -> list[Path]:
        """The unclaimed paths that are, or lie inside, a section with this key."""
        return [path for path, seconds in self.paths.items() if key in path and seconds]

    def claim(self, paths: Iterable[Path]) -> tuple[float, list[Line]]:
        """Take all that is left of these paths."""
        paths = set(paths)
        lines = [line for line in self.lines if line.path in paths]
        seconds, self.lines = self.seconds(paths), [line for line in self.lines if line.path not in paths]
        self.paths.update(dict.fromkeys(paths, 0.0))
        self._garbage_claimed = self._garbage_of(lines)
        return seconds, lines

    def claim_lines(self, wanted: Callable[[Line], bool]) -> tuple[float, list[Line]]:
        lines = list(filter(wanted, self.lines))
        self.lines = [line for line in self.lines if not wanted(line)]
        self._garbage_claimed = self._garbage_of(lines)
        return sum(self.take(line.path, line.seconds) for line in lines), lines

    def _garbage_of(self, lines: list[Line]) -> float:
        sampled = sum(line.gc_seconds for line in self.figures.lines)
        return (
            sum(self.garbage.values()) * sum(line.gc_seconds for line in lines) / sampled if sampled else 0.0
        )

    def take(self, path: Path, seconds: float, weight: Callable[[Line], float] | None = None) -> float:
        """Take up to this much of one path; and from its lines too, in proportion to `weight`."""
        seconds = max(0.0, min(seconds, self.paths[path]))
        self.paths[path] -= seconds
        if weight and (total := sum(weight(line) for line in self.lines if line.path == path)):
            self.lines = [
                replace(line, seconds=max(0.0, line.seconds - seconds * weight(line) / total))
                if line.path == path
                else line
                for line in self.lines
            ]
        return seconds

    def finding(
        self, cause: str, seconds: float, path: Path = (), line: Line | None = None, **details: Any
    ) -> Finding:
        """For what has just been claimed. `stays` among the details is the part that cannot be removed.

        The collections that it set off are counted under `gc`, but they would go with it.
        """
        details["garbage"], self._garbage_claimed = self._garbage_claimed, 0.0
        removed = (seconds - details.get("stays", 0.0) + details["garbage"]) / self.whole
        speedup = 1 / (1 - removed) if 0 < removed < _NEARLY_ALL else None
        return Finding(cause, seconds, min(1.0, seconds / self.whole), speedup, path, line, details=details)


def _is_eval_the_work(figures: Figures) -> bool:
    """True for inference; and for forward passes in eval mode that come with every update, as rollouts do."""
    paths = figures.foreground
    if not any(path[-1] in MODEL_KEYS and EVAL not in path for path in paths):
        calls = _gathered(figures, EVAL).count
        return calls >= figures.step - figures.start_step or any(path[-1] in MODEL_KEYS for path in paths)
    if not is_eval_a_guess(figures):
        return False
    section, forwards = _gathered(figures, EVAL), (each for path, each in paths.items() if EVAL in path[:-1])
    is_frequent = figures.step - figures.start_step < _STEPS_BETWEEN_VALIDATIONS * section.count
    return is_frequent or sum(each.total for each in forwards) < section.total / 2


def is_eval_a_guess(figures: Figures) -> bool:
    """An adapter saw forward passes with no backward, and no loader fed them."""
    return figures.eval_is_inferred and not any(
        EVAL in path and DATA_LOAD in path for path in figures.foreground
    )


def _gathered(figures: Figures, key: Key) -> Section:
    """Every foreground section with this key, wherever it is nested."""
    return sum((section for path, section in figures.foreground.items() if path[-1] == key), Section())


def _main_line(lines: Iterable[Line], seconds: float) -> Line | None:
    """The largest line, if it or its group holds much of these seconds."""
    largest = max(_groups(lines), key=_seconds, default=[])
    return largest[0] if largest and _seconds(largest) >= _MAIN_LINE * seconds else None


def _groups(lines: Iterable[Line]) -> Iterable[list[Line]]:
    """The lines that are one cost, each list with its largest first."""
    groups: dict[object, list[Line]] = {}
    for line in sorted(lines, key=lambda line: -line.seconds):
        groups.setdefault((line.path, line.group or (line.file, line.number)), []).append(line)
    return groups.values()


def _seconds(lines: Iterable[Line]) -> float:
    return sum(line.seconds for line in lines)


def _section_of(account: Account, key: Key) -> Path:
    """The path of the largest section with this key."""
    paths = (path[: path.index(key) + 1] for path in account.with_key(key))
    return max(paths, key=account.figures.loop.total, default=())


# The causes, in the order in which they claim


def _garbage(account: Account) -> Iterator[Finding]:
    """Its seconds are measured. Only where they fell is sampled, or else taken to be everywhere."""
    seconds = account.figures.loop.gc_share * account.whole
    where = dict.fromkeys(account.paths, 0.0)
    for line in account.lines:
        where[line.path] += line.gc_seconds
    where = where if any(where.values()) else dict(account.paths)
    if seconds:
        account.garbage = {
            path: account.take(path, seconds * part / sum(where.values())) for path, part in where.items()
        }
        taken = sum(account.garbage.values())
        main = max(account.lines, key=lambda line: line.gc_seconds, default=None)
        main = main if main and main.gc_seconds >= _MAIN_LINE * taken else None
        yield account.finding("gc", taken, main.path if main else (), main)


def _straggler(account: Account) -> Iterator[Finding]:
    """This rank's wait for a slower one. The cause is what that rank loses its time in."""
    figures = account.figures
    slow = figures.ranks and figures.ranks.straggler
    if slow and slow.rank != figures.rank:
        waits_in = max(account.paths, key=lambda path: (is_collective(path), account.paths[path]))
        seconds = account.take(waits_in, slow.seconds * figures.loop.steps, lambda line: line.seconds)
        causes = {CHECKPOINT: "checkpoint", EVAL: "validation", DATA_LOAD: "data"}
        otherwise = "compute" if is_model_path(slow.path) else "code"
        cause = next((cause for key, cause in causes.items() if key in slow.path), otherwise)
        yield account.finding(cause, seconds, slow.path, rank=slow.rank)


def _slowdown(account: Account) -> Iterator[Finding]:
    slowdown = find_slowdown(account.figures)
    if slowdown is None or sum(slowdown.lost.values()) < _LEAST_SHARE * account.whole:
        return
    path = max(slowdown.lost, key=slowdown.lost.__getitem__)
    grown = [
        replace(line, seconds=line.growth) for line in account.lines if line.path == path and line.growth > 0
    ]
    main = _main_line(grown, _seconds(grown))
    line = main and next(line for line in account.lines if replace(line, seconds=line.growth) == main)
    paces = {"early": slowdown.early, "late": slowdown.late, "denied": slowdown.denied}
    if slowdown.denied or account.figures.has_device_times:  # no line is to blame, or can be told to be
        line = None
    if slowdown.evenness >= (_EVEN_BESIDE_A_LINE if line else _EVEN) and not slowdown.denied:
        # Steps may do more work, as when episodes grow longer. Nothing is claimed, and no gain is promised.
        account.remarks.append(Finding("slowdown", 0.0, 0.0, details=paces))
        return
    lost_by_path = slowdown.lost
    if account.figures.has_device_times:  # on the host's clock it shows wherever the host waits
        lost = sum(slowdown.lost.values())
        path = path if account.paths[path] >= lost / 2 else max(account.paths, key=account.paths.__getitem__)
        lost_by_path = {path: lost}
    seconds = sum(
        account.take(each, lost, lambda line: max(0.0, line.growth)) for each, lost in lost_by_path.items()
    )
    steps = account.figures.loop.steps
    if (
        line
        and line.kind != "model"
        and line.growth * steps >= _GROWN * line.seconds
        and line.seconds - seconds <= _OF_EARLY_STEP * slowdown.early * steps
    ):
        seconds += account.claim_lines(lambda other: replace(other, seconds=line.seconds) == line)[0]
    yield account.finding("slowdown", seconds, path, line, **paces)


def _loader_starts(account: Account) -> Iterator[Finding]:
    figures, seconds, largest, each_batch = account.figures, 0.0, (0.0, UNTRACKED), False
    for path in (path for path in figures.foreground if path[-1] == DATA_LOAD):
        section, lines = figures.foreground[path], [line for line in account.lines if line.path == path]
        if section.passes >= max(_LEAST_STEPS, section.count / 2) and not in_pause(path, account.pause_keys):
            # Every wait is a start. Only samples can tell the loader's part in it from the data set's.
            in_loader = _seconds(line for line in lines if line.kind == "loader")
            is_torch = figures.loader is not None and bool(lines)
            waits, each_batch = account.paths[path] * (in_loader / _seconds(lines) if is_torch else 1), True
        else:
            waits = _waits_at_starts(figures, path, section) - figures.loop.before.get(path, 0.0)
        # A loader that cannot keep up also makes its first batch late, which is no cost of starting.
        if waits > min(account.paths[path] / 2, _LEAST_SHARE * account.whole):
            taken = account.take(path, waits, lambda line: line.seconds * (line.kind == "loader" or 0.01))
            seconds, largest = seconds + taken, max(largest, (taken, path))
    if seconds:
        # An iterator that is dropped ends its workers there, outside any fetch.
        ending, _ = account.claim_lines(lambda line: line.kind == "loader" and DATA_LOAD not in line.path)
        lines = [line for line in figures.lines if line.path == largest[1]]
        line = max(lines, key=lambda line: line.seconds, default=None)
        yield account.finding("loader_start", seconds + ending, largest[1], line, each_batch=each_batch)


def _waits_at_starts(figures: Figures, path: Path, fetches: Section) -> float:
    """What starting and ending the passes over a loader took, beyond a usual wait for their first batches."""
    passes, first_wait = fetches.passes, fetches.first_wait
    if not passes and figures.steps_per_epoch and not in_pause(path, figures.pause_keys):
        # Timed without `iterate`: one long wait for each epoch is taken to be at its start.
        passes = -(-(figures.step - figures.start_step) // figures.steps_per_epoch)
        if 0 < passes < fetches.count:
            first_wait = passes * (fetches.percentile(100 * (1 - (passes - 1) / fetches.count)) or 0.0)
    if not 1 < passes < fetches.count:
        return 0.0
    usual = max(0.0, fetches.total - first_wait - fetches.last_wait) / (fetches.count - passes)
    return first_wait + fetches.last_wait - passes * usual


def _checkpoints(account: Account) -> Iterator[Finding]:
    path = _section_of(account, CHECKPOINT)
    seconds, lines = account.claim(account.with_key(CHECKPOINT))
    yield account.finding("checkpoint", seconds, path, _main_line(lines, seconds))


def _validation(account: Account) -> Iterator[Finding]:
    if not account.eval_is_work:
        path, paths = _section_of(account, EVAL), account.with_key(EVAL)
        waiting = account.seconds(each for each in paths if DATA_LOAD in each)
        seconds, lines = account.claim(paths)
        yield account.finding(
            "validation", seconds, path, _main_line(lines, seconds), is_starved=waiting > seconds / 2
        )


def _data(account: Account) -> Iterator[Finding]:
    path = _section_of(account, DATA_LOAD)
    seconds, lines = account.claim(
        each for each in account.with_key(DATA_LOAD) if not in_pause(each, account.pause_keys)
    )
    # A DataLoader's own work on each batch stays, however cheap the items become.
    stays = _seconds(line for line in lines if line.kind == "loader")
    line = _main_line((line for line in lines if line.kind not in ("loader", "receiving")), seconds)
    is_receiving = _seconds(line for line in lines if line.kind == "receiving") > seconds / 2
    stays = stays if stays < seconds / 3 else 0.0
    yield account.finding("data", seconds, path, line, stays=stays, is_receiving=is_receiving)


def _own_sections(account: Account) -> Iterator[Finding]:
    """Sections with the program's own keys, unless they hold steps or the model's work."""
    figures = account.figures
    holders = {
        path[:depth] for path in account.paths if is_model_path(path) for depth in range(len(path) + 1)
    }
    holders.update(figures.loop_marks.holding_steps)
    for path in figures.foreground:
        is_declared = path[-1] in account.pause_keys
        if not is_declared and (path[-1] in BUILT_IN or path in holders or is_model_path(path)):
            continue
        inside = [other for other, seconds in account.paths.items() if other[: len(path)] == path and seconds]
        seconds = account.seconds(inside)
        by_child = (
            account.seconds(other for other in inside if other[: len(child)] == child)
            for child in inside
            if child != path
        )
        in_model = _seconds(line for line in account.lines if line.path in inside and account.is_model(line))
        # Where one section inside it holds most, that one is named when its turn comes.
        if is_declared or (max(by_child, default=0.0) < _MAIN_SECTION * seconds and in_model < seconds / 2):
            seconds, lines = account.claim(inside)
            yield account.finding("code", seconds, path, _main_line(lines, seconds), is_section=True)


def _is_all_model(account: Account, path: Path) -> bool:
    """Whether every line of this path is taken for the model's.

    A step's own time is, unless sections or samples show that the model's work is elsewhere in it.
    """
    is_step = (
        path in account.figures.loop_marks.holding_steps
        and account.figures.foreground[path].count * 2 >= account.figures.loop.steps
    )
    if not (is_step or is_model_path(path) or (account.eval_is_work and path[-1:] == (EVAL,))):
        return False
    if not MODEL_PARTS.isdisjoint(path):
        return True
    has_sections = any(other[:-1] == path and is_model_path(other) for other in account.paths if other)
    has_samples = any(line.path == path and line.kind == "model" for line in account.figures.lines)
    return not (has_sections or has_samples)


def _lines(account: Account) -> Iterator[Finding]:
    suspects = [
        line
        for line in account.lines
        if line.kind == "copy" or not (account.is_model(line) or _is_all_model(account, line.path))
    ]
    figures, busy = account.figures, account.figures.resources.device_busy
    for group in _groups(suspects):
        if _seconds(group) < _LEAST_SHARE * account.whole:
            continue
        # Events come only at a section's edges. Within one, all that is known is how idle the GPU was.
        may_be_hidden = figures.peak_device_memory and account.may_launch(group[0].path)
        may_be_hidden = may_be_hidden and group[0].kind != "copy"
        idle = account.whole if busy is None or not may_be_hidden else (1 - busy) * account.whole
        if idle >= _LEAST_SHARE * account.whole:
            seconds, _ = account.claim_lines(group.__contains__)
            unsure = {"stays": seconds, "may_be_hidden": True} if may_be_hidden and busy is None else {}
            yield account.finding(
                "code", min(seconds, idle), group[0].path, group[0], is_group=len(group) > 1, **unsure
            )


_CLAIMS = (
    _garbage,
    _straggler,
    _slowdown,
    _loader_starts,
    _checkpoints,
    _validation,
    _data,
    _own_sections,
    _lines,
)


def _launches(account: Account, model: Finding) -> Iterator[Finding]:
    """The GPU's idle time while the host was in the model's code."""
    busy = account.figures.resources.device_busy
    if busy is not None and account.figures.has_device_times:
        idle = model.seconds - busy * account.whole
        if idle >= max(_MOSTLY_IDLE * model.seconds, _LEAST_SHARE * account.whole):
            yield account.finding("launch", idle, model.path, model.line, busy=busy)


def _compute(account: Account) -> Finding:
    """A step's own time with no sample to say otherwise is the model's too."""
    paths = [path for path in account.paths if _is_all_model(account, path) or is_model_path(path)]
    by_section = {path: account.paths[path] for path in paths}
    seconds, lines = account.claim(paths)
    more, model_lines = account.claim_lines(account.is_model)
    path = max(by_section, key=by_section.__getitem__, default=())
    # A line that only calls `backward`, the optimizer or JAX says no more than the sections do.
    telling = (
        line
        for line in [*lines, *model_lines]
        if line.kind != "wait" and (line.kind != "model" or FORWARD in line.path or not line.library)
    )
    line = _main_line(telling, seconds + more)
    return replace(
        account.finding("compute", seconds + more, path, line, by_section=by_section), speedup=None
    )


def _unexplained(account: Account) -> Finding | None:
    """What is left of the largest path. If it was sampled and no line stood out, no gain is promised."""
    path = max(account.paths, key=account.paths.__getitem__)
    seconds = account.paths[path]
    if seconds < _LEAST_UNEXPLAINED_SHARE * account.whole:
        return None
    lines = [line for line in account.lines if line.path == path]
    if account.figures.has_device_times and account.may_launch(path):
        return None  # the model's own kernels may be all that it holds
    if _seconds(lines) <= seconds / 2:
        return account.finding("code", seconds, path)
    functions: dict[object, list[Line]] = {}
    for line in lines:
        functions.setdefault((line.file, line.function), []).append(line)
    most = max(
        (each for each in functions.values() if each[0].function != "<module>"), key=_seconds, default=[]
    )
    main = most[0] if _seconds(most) >= _LEAST_SHARE * account.whole else None
    return account.finding(
        "code", seconds, path, main, stays=seconds, is_spread=True, in_function=_seconds(most) / account.whole
    )


def _paid_once(figures: Figures) -> Iterator[Finding]:
    loop = figures.loop
    warming = {path: seconds - loop.setup.get(path, 0.0) for path, seconds in loop.before.items()}
    causes = [
        ("setup", figures.setup, UNTRACKED),
        ("warm_up", loop.warm_up, max(warming, key=warming.__getitem__)),
    ]
    for cause, seconds, path in sorted(causes, key=lambda cause: -cause[1]):
        if 0 < _LEAST_SHARE * figures.elapsed <= seconds:
            yield Finding(cause, seconds, min(1.0, seconds / figures.elapsed), path=path)
