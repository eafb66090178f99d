"""Everything that is known of a run at one moment. `Snapshot` adds the ways to show it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .about import About
from .keys import Key, KeyLike, Path, pause_keys
from .loop import Loop, find_loop, on_device
from .maps import FrozenMap, KeyMap, PathMap
from .tallies import Section, Value, add_into, rates_of, ratio

TRIAL_ENDED = "trial ended"


@dataclass(frozen=True)
class Place:
    """An innermost section, and how long the program had been in it."""

    path: Path
    seconds: float


@dataclass(frozen=True)
class Ending:
    """Why totals are being given."""

    reason: str
    """`finished`, `exit`, `Ctrl-C`, `trial ended`, or the name of an exception or of a signal."""
    place: Place | None = None
    failed: bool = False
    """An exception, Ctrl-C or a fatal signal ended the run."""
    final: bool = True
    """False for the totals that `dump_signal` asks for, after which the run goes on."""
    line: Line | None = None
    """Where the program was when a signal came."""


@dataclass(frozen=True)
class Deadline:
    """The run against its time limit. All but `seconds_left` are `None` until there is an ETA."""

    seconds_left: float
    fits: bool | None = None
    """Whether the run ends in time, with its closing validation and checkpoint."""
    overrun: float | None = None
    """Seconds by which it misses the limit; 0 if it fits."""
    last_step: int | None = None
    """The step that it will have reached at the limit."""


@dataclass(frozen=True)
class Lap:
    """One section's finished calls within an interval."""

    count: int
    total: float
    device_total: float | None = None
    """For `count` calls, at the mean of those that the device finished in the interval."""

    @property
    def mean(self) -> float | None:
        return ratio(self.total, self.count)


@dataclass(frozen=True)
class Interval:
    """What happened since the last report. It lists only what was active."""

    seconds: float = 0.0
    steps: int = 0
    sections: PathMap[Lap] = field(default_factory=PathMap)
    values: KeyMap[float] = field(default_factory=KeyMap)
    """The mean of each value; NaN or infinite if any recording was."""
    units: FrozenMap[str, float] = field(default_factory=FrozenMap)
    device_busy: float | None = None

    @property
    def rates(self) -> FrozenMap[str, float | None]:
        return rates_of(self.units, self.seconds)

    @property
    def step_time(self) -> float | None:
        return ratio(self.seconds, self.steps)


@dataclass(frozen=True)
class Point:
    """The running totals at the end of one step. Two points give the interval between them."""

    elapsed: float
    step: int
    paused: float = 0.0
    """Foreground seconds in pauses."""
    units: FrozenMap[str, float] = field(default_factory=FrozenMap)
    sections: tuple[float, ...] | None = None
    """The totals of `LoopMarks.paths`, as far as those had been seen."""
    gc_seconds: float = 0.0


@dataclass(frozen=True)
class LoopMarks:
    """What is needed, beside the history, to find the loop in a run."""

    start: Point | None = None
    """Where set-up ended."""
    resumes: tuple[Point, ...] = ()
    end: float | None = None
    """In a run with no steps, the elapsed time at which its loop ended."""
    paths: tuple[Path, ...] = ()
    """The sections that each point lists."""
    holding_steps: tuple[Path, ...] = ()
    """The sections that are steps, or enclose them."""
    trainings: tuple[int, ...] = ()
    """The steps after which another model began to train, as in a sweep."""
    profiled_until: int = 0
    """Steps up to this one count as warm-up, since torch.profiler has slowed some of them."""


@dataclass(frozen=True)
class Line:
    """One of the program's own lines, and its time in the loop."""

    file: str
    number: int
    function: str
    seconds: float = 0.0
    path: Path = ()
    """The section that was open; empty for Untracked."""
    library: str = ""
    """The library function that it was mostly in."""
    kind: str = ""
    """`model` for the model's own work, `wait` for waiting for a device, `copy` for a copy to one,
    `receiving` for taking a batch over from a worker, `loader` for a DataLoader's other work; or empty."""
    group: str = ""
    """A name shared by lines that are one cost, such as those of an inner loop."""
    gc_seconds: float = 0.0
    """Time in collections that it set off, which is no part of `seconds`."""
    growth: float = 0.0
    """Seconds per step in the loop's last quarter, less those in its first."""


@dataclass(frozen=True)
class Usage:
    """One reading of the machine. CPU times are running totals in seconds, and memory is in bytes."""

    elapsed: float
    step: int
    cpu: float
    workers_cpu: float
    cpu_denied: float | None
    """How long the loop's thread has waited for a core."""
    memory: int
    workers_memory: int
    room: int | None
    """What more could be taken before the nearest limit."""
    device_busy: float | None = None
    device_memory: int | None = None


@dataclass(frozen=True)
class Resources:
    """What the run had and used of the machine. Memory is in bytes."""

    cores: int | None = None
    gc_seconds: float | None = None
    cpu: float | None = None
    """Cores kept busy in the loop, by the process and its workers."""
    memory: int | None = None
    """Their peak together."""
    memory_limit: int | None = None
    memory_growth: float | None = None
    """Bytes per step; None unless it is steady and goes on."""
    device_busy: float | None = None
    """The share of the loop in which the GPU ran a kernel, from 0 to 1."""
    device_seconds: float = field(default=0.0, repr=False)
    """The time that `device_busy` covers."""
    device_memory: int | None = None
    device_memory_limit: int | None = None
    device_memory_growth: float | None = None
    history: tuple[Usage, ...] = field(default=(), repr=False)
    """A bounded sample of this process's part of the run."""


@dataclass(frozen=True)
class Operator:
    """One of torch's operators, per step."""

    name: str
    calls: float
    seconds: float
    share: float
    """Of the time of all operators."""
    on_device: bool = False


@dataclass(frozen=True)
class Loader:
    """The settings of the torch DataLoader that feeds the loop."""

    workers: int
    is_persistent: bool


@dataclass(frozen=True)
class Spread:
    """One section's seconds across the ranks."""

    min: float
    median: float
    max: float
    slowest: int
    """The rank with the maximum."""


@dataclass(frozen=True)
class Straggler:
    """The rank that holds the others back."""

    rank: int
    seconds: float
    """Per step, over the median of the others."""
    path: tuple[Key, ...]
    """The section that it loses them in; empty for untracked code."""


@dataclass(frozen=True)
class Ranks:
    """A distributed job's ranks compared."""

    world_size: int
    missing: tuple[int, ...]
    per_step: bool
    """Whether the spreads are per step; in a job with no steps they are totals."""
    sections: PathMap[Spread]
    untracked: Spread
    rates: FrozenMap[str, float]
    """The whole job's units per second."""
    straggler: Straggler | None = None


@dataclass(frozen=True)
class ResumePoint:
    """The totals that a run was given by `load_state_dict`, which may be another rank's."""

    step: int
    elapsed: float
    foreground: PathMap[Section] = field(default_factory=PathMap)
    units: FrozenMap[str, float] = field(default_factory=FrozenMap)


@dataclass(frozen=True)
class Lineage:
    """Which process a dump is from, for telling a folder's run from its helpers."""

    process: str
    ancestors: tuple[str, ...] = ()
    is_guest: bool = False
    """It is a separate `Profiler` that found the folder in `PROFILEKIT_DIR`, as a library's may."""
    scope: str = ""
    """The boot and the pid namespace in which the names hold."""


@dataclass(frozen=True)
class Figures:
    """Times are seconds. What is unknown is `None`."""

    step: int = 0
    start_step: int = 0
    """The step at which `elapsed` was zero."""
    total_steps: int | None = None
    steps_per_epoch: int | None = None
    elapsed: float = 0.0
    taken_at: float | None = None
    """Unix time."""
    eta: float | None = None
    eta_range: tuple[float, float] | None = None
    deadline: Deadline | None = None
    foreground: PathMap[Section] = field(default_factory=PathMap)
    """The sections that account for the wall clock, each followed by those inside it."""
    background: PathMap[Section] = field(default_factory=PathMap)
    """Other threads, tasks and workers, `add_time`, and seconds that two sections overlap."""
    values: KeyMap[Value] = field(default_factory=KeyMap)
    units: FrozenMap[str, float] = field(default_factory=FrozenMap)
    interval: Interval = field(default_factory=Interval)
    history: tuple[Point, ...] = field(default=(), repr=False)
    """A bounded sample of the run: each of its first steps, then ever wider apart."""
    place: Place | None = None
    """The innermost open foreground section."""
    evaluation: tuple[int, int] | None = None
    """Batches done and in all, while a sized `iterate` runs inside Eval."""
    ending: Ending | None = None
    """Set on totals, and `None` on progress reports."""
    config: FrozenMap[str, Any] = field(default_factory=FrozenMap)
    peak_memory: int | None = None
    """Bytes."""
    peak_device_memory: int | None = None
    rank: int = 0
    world_size: int = 1
    job: str | None = None
    """The same on each rank of one run. Another launch of the same command may repeat it."""
    started_at: float | None = None
    """Unix time at which this process began the run, whatever it resumed from."""
    ranks: Ranks | None = None
    """Set on rank 0's totals, and by `load` of a job's folder. The other fields are one rank's."""
    declared_pauses: tuple[Key, ...] = ()
    """The keys that were given to `expect`."""
    resumed_from: ResumePoint | None = field(default=None, repr=False)
    lineage: Lineage | None = field(default=None, repr=False)
    """Set if the run writes dumps."""
    loop_marks: LoopMarks = field(default=LoopMarks(), repr=False)
    lines: tuple[Line, ...] = field(default=(), repr=False)
    """The program's own lines that hold the loop's time, largest first."""
    resources: Resources = Resources()
    loader: Loader | None = None
    is_launched: bool = False
    """`profilekit run` timed the whole script."""
    eval_is_inferred: bool = False
    """Eval is an adapter's name for forward passes that had no backward."""
    units_are_inferred: bool = False
    """An adapter counted them from the batches, since the program counts none."""
    config_from_trainer: tuple[str, ...] = field(default=(), repr=False)
    """The entries of `config` that a callback has added."""
    operators: tuple[Operator, ...] = field(default=(), repr=False)
    """The costliest, with the option `operators`."""
    jax_runs_ahead: bool = False
    """JAX was still computing when a step ended, and no samples say where the program waited for that."""
    about: About = field(default=About(), repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the fields, and nothing that was worked out from them."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @cached_property
    def loop(self) -> Loop:
        """The run without what it pays once; on the device's clock, where there are device times."""
        return on_device(find_loop(self), self) if self.has_device_times else find_loop(self)

    @property
    def setup(self) -> float:
        """The time before the first step's work began. It is part of `elapsed`."""
        return sum(self.loop.setup.values())

    @cached_property
    def sections(self) -> PathMap[Section]:
        """Foreground and background together."""
        return PathMap(add_into(dict(self.foreground.items()), self.background.items()))

    def __getitem__(self, path: KeyLike | tuple[KeyLike, ...] | Path) -> Section:
        return self.sections[path]

    def __contains__(self, path: KeyLike | tuple[KeyLike, ...] | Path) -> bool:
        return path in self.sections

    @property
    def own_config(self) -> dict[str, Any]:
        """The part of `config` that the program gave."""
        return {name: value for name, value in self.config.items() if name not in self.config_from_trainer}

    @property
    def pause_keys(self) -> frozenset[Key]:
        return pause_keys(self.declared_pauses)

    @property
    def untracked(self) -> float:
        """The wall time outside every foreground section."""
        tracked = sum(section.total for path, section in self.foreground.items() if len(path) == 1)
        return max(0.0, self.elapsed - tracked)

    @property
    def has_device_times(self) -> bool:
        return any(section.device_total is not None for section in self.foreground.values())

    @property
    def progress(self) -> float | None:
        """From 0 to 1."""
        return min(1.0, self.step / self.total_steps) if self.total_steps else None

    @property
    def epoch(self) -> int | None:
        """The epoch of the latest step, counted from 1."""
        return max(1, -(-self.step // self.steps_per_epoch)) if self.steps_per_epoch else None

    @property
    def epochs(self) -> int | None:
        return (
            -(-self.total_steps // self.steps_per_epoch)
            if self.steps_per_epoch and self.total_steps
            else None
        )

    @property
    def step_time(self) -> float | None:
        """Wall time per step of the loop, with its pauses."""
        return ratio(self.loop.seconds, self.step - self.start_step)

    @property
    def rates(self) -> FrozenMap[str, float | None]:
        """Units per wall second of the loop. One counted only outside it is per second of the run."""
        if not self.units:
            return FrozenMap()
        in_loop = rates_of(self.loop.units, self.loop.seconds)
        return FrozenMap({**rates_of(self.units, self.elapsed), **in_loop})

    @property
    def final(self) -> bool:
        """Whether the run is over."""
        return self.ending is not None and self.ending.final
