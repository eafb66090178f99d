"""A distributed job: which rank this process is, and passing its figures to rank 0."""

from __future__ import annotations

import collections
import json
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from .._analysis.ranks import merge
from .._data import codec
from .._data.figures import Interval
from .._data.maps import FrozenMap, KeyMap, PathMap
from .._environment import text
from .._errors import ignoring
from .._snapshot import Snapshot
from .._threads import HiddenThread

# Figures go to rank 0 throughout the run, since a rank may be killed, or the store destroyed before the end.
_FIRST_GAP = 0.25
_BACK_OFF = 1.3
_LONGEST_GAP = 30.0
# How long the totals wait for the other ranks; less after a signal, whose dump has a deadline.
_PATIENCE = 3.0
_PATIENCE_IN_FAILURE = 1.5

# Ranks make the same runs in the same order, so a run's number names it in the store. Default runs
# are numbered separately from the others, since a single rank may make a `Profiler` of its own.
_runs_made: collections.Counter[str] = collections.Counter()


class Identity(NamedTuple):
    rank: int = 0
    world_size: int = 1


class DistributedJob:
    """One run's part in a job. A process on its own is rank 0 of a job of one."""

    def __init__(self) -> None:
        self.identity = Identity()
        self._given_rank: int | None = None
        # Which runs this one is numbered among; None if it keeps out of the store.
        self._series: str | None = None
        self._store_key: str | None = None
        self._group: Callable[[], object] | None = None
        self._known_from_framework = False
        self._exchange: StoreExchange | None = None
        self._gap, self._next_share = _FIRST_GAP, 0.0

    @property
    def name(self) -> str | None:
        """A name that all ranks of this job share, and that jobs running beside it do not."""
        launched = self._given_rank is None or self._exchange is not None
        return _launch_name(self.identity.world_size) if launched and self.identity.world_size > 1 else None

    def configure(self, rank: int | None, is_default: bool, has_outputs: bool) -> None:
        """Take new settings. A given `rank` takes the process out of its job, unless the group agrees."""
        self._given_rank = rank
        # A profiler with no outputs is a library's, and stays out of the job's store.
        self._series = "default" if is_default else "own" if has_outputs else None
        self._group = self._exchange = None
        self._known_from_framework = False
        self.identity = Identity() if rank is None else Identity(rank, rank + 1)
        self.update_identity()

    def update_identity(self) -> None:
        """Look up the rank again: a process group may be made after the run begins, or go before it ends."""
        if (torch := _torch_distributed()) is not None:
            if self._group is None or self._group() is not torch.group.WORLD:
                self._group = weakref.ref(torch.group.WORLD)
                if self._adopt(Identity(torch.get_rank(), torch.get_world_size())):
                    self._join_store(torch)
        elif (host := _jax_host()) is not None:
            self._adopt(host)
        elif not self._known_from_framework and self._given_rank is None:
            self.identity = _identity_from_environment()

    def share_if_due(self, take_snapshot: Callable[[], Snapshot]) -> None:
        """Send this rank's figures, often at first and then every 30 s."""
        if time.monotonic() < self._next_share and (self._exchange is not None or not _torch_distributed()):
            return
        if _torch_distributed():
            self.update_identity()
        if self._exchange is not None:
            self._next_share = time.monotonic() + self._gap
            self._gap = min(self._gap * _BACK_OFF, _LONGEST_GAP)
            self._exchange.share(take_snapshot(), patience=0.0)

    def with_other_ranks(self, totals: Snapshot) -> Snapshot:
        """Send the totals; on rank 0, return them with the other ranks compared."""
        exchange = self._exchange
        if exchange is None:
            return totals
        hurried = totals.ending is not None and (totals.ending.failed or not totals.final)
        exchange.share(totals, _PATIENCE_IN_FAILURE if hurried else _PATIENCE)
        return totals if self.identity.rank else merge([totals, *exchange.received()], exchange.is_working)

    def _adopt(self, identity: Identity) -> bool:
        """Take a framework's identity, unless the user gave another rank. Say whether it was taken."""
        self._known_from_framework = True
        if self._given_rank in (None, identity.rank):
            self.identity = identity
        return self.identity == identity

    def _join_store(self, torch: Any) -> None:
        if self.identity.world_size == 1 or not self._series:
            return
        if self._store_key is None:
            _runs_made[self._series] += 1
            self._store_key = f"profilekit/{self._series}{_runs_made[self._series]}"
        with ignoring(Exception):  # the getter is private
            store = torch.distributed_c10d._get_default_store()  # noqa: SLF001
            self._exchange = StoreExchange(store, self._store_key, self.identity)
            self._next_share = 0.0


# Which rank this is


def _torch_distributed() -> Any:
    """`torch.distributed` if the program has a process group now, else None."""
    module: Any = sys.modules.get("torch.distributed")
    return module if hasattr(module, "is_initialized") and module.is_initialized() else None


def _jax_host() -> Identity | None:
    """This host's place in a JAX job. It reads private state, as `jax.process_index()` starts a backend."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is not None and getattr(state, "client", None) is not None:
        return Identity(state.process_id, state.num_processes)
    bridge: Any = sys.modules.get("jax._src.xla_bridge")
    # The hosts of a TPU pod find each other without `jax.distributed`.
    if getattr(bridge, "_default_backend", None) is not None and bridge.process_count() > 1:
        return Identity(bridge.process_index(), bridge.process_count())
    return None


def _identity_from_environment() -> Identity:
    # `RANK` is also a common name for other things, such as a LoRA's rank, so it needs a job around it.
    world_size, rank = _number("WORLD_SIZE") or 0, _number("RANK")
    # SLURM comes last: under srun, all of torchrun's children inherit one SLURM_PROCID.
    # And SLURM_NTASKS would not do: it is also set for a batch script that starts one process.
    for number, size in (
        (rank if rank is not None and rank < world_size else None, "WORLD_SIZE"),
        (_lightning_rank(world_size), "WORLD_SIZE"),
        (_number("OMPI_COMM_WORLD_RANK"), "OMPI_COMM_WORLD_SIZE"),
        (_number("PMI_RANK"), "PMI_SIZE"),
        (_number("SLURM_PROCID"), "SLURM_STEP_NUM_TASKS"),
    ):
        if number is not None:
            return Identity(number, max(number + 1, _number(size) or 1))
    return Identity()


def _lightning_rank(world_size: int) -> int | None:
    node, local = _number("NODE_RANK"), _number("LOCAL_RANK")
    if local is None:
        return node or None  # the first process of a node has no LOCAL_RANK until the trainer starts
    if node is None and local >= world_size:
        return None  # it was left in the shell, with no job around it
    # Lightning does not publish the node's size. Until the process group exists we only need to
    # know whether this is rank 0, and any size gives that.
    return (node or 0) * (_number("LOCAL_WORLD_SIZE") or local + 1) + local


def _launch_name(world_size: int) -> str:
    # If each node's launcher is an `srun` step of its own, the ranks do not share the step's id.
    tasks = _number("SLURM_STEP_NUM_TASKS")
    step_is_whole_job = tasks is None or tasks * (_number("LOCAL_WORLD_SIZE") or 1) >= world_size
    step = text("SLURM_STEP_ID") if step_is_whole_job else ""
    parts = (text("SLURM_JOB_ID"), step, text("PMIX_NAMESPACE"), text("TORCHELASTIC_RUN_ID"))
    return "/".join(filter(None, parts))


def _number(name: str) -> int | None:
    return int(text(name)) if text(name).isdecimal() else None


def agree(name: str, proposal: str) -> str | None:
    """The value that the first rank to call this proposed; None outside a job. No rank waits for another."""
    torch = _torch_distributed()
    if torch is not None and torch.get_world_size() > 1:
        with ignoring(Exception):  # the getter is private, and the store may be gone
            store = torch.distributed_c10d._get_default_store()  # noqa: SLF001
            return str(store.compare_set(f"profilekit/{name}", "", proposal).decode())
    return None


# Passing figures to rank 0


class StoreExchange:
    """Passes JSON through torch.distributed's store, with no collective.

    A store call can block past its timeout, so each is made on a thread, and waited for under a deadline.

    Keys outlive an elastic restart, and launchers do not agree on how many there have been. So rank 0
    counts its own launches in the store, and each message carries the count that its sender saw.
    """

    def __init__(self, store: Any, prefix: str, identity: Identity) -> None:
        self._store = store
        self._prefix = prefix
        self._identity = identity
        self._launch: int | None = None
        self._messages: dict[int, dict[str, Any]] = {}
        self._thread: HiddenThread | None = None
        self._failed = False

    @property
    def is_working(self) -> bool:
        """Whether the store is still there. torchrun's agent hosts it, or rank 0 while it has a group."""
        exists = text("TORCHELASTIC_USE_AGENT_STORE") == "True" or _torch_distributed() is not None
        return exists and not self._failed  # calls to a store that is gone would fill the log

    def share(self, snapshot: Snapshot, patience: float) -> None:
        """Send these figures or, on rank 0, fetch the others'. Wait at most `patience` seconds."""
        give_up = time.monotonic() + patience
        if (self._thread is None or self._thread.join(patience)) and self.is_working:
            try:
                self._thread = HiddenThread(lambda: self._exchange(snapshot, give_up))
            except RuntimeError:  # some releases of Python 3.12 start no thread in an exit hook
                self._failed = True
            else:
                self._thread.join(give_up - time.monotonic())

    def received(self) -> list[Snapshot]:
        snapshots = []
        for rank, message in self._messages.copy().items():
            with ignoring(ValueError, RecursionError):
                snapshot = codec.decode(message["figures"], Snapshot)
                snapshots.append(replace(snapshot, rank=rank, world_size=self._identity.world_size))
        return snapshots

    def _exchange(self, snapshot: Snapshot, give_up: float) -> None:
        rank = self._identity.rank
        try:
            if self._launch is None and hasattr(self._store, "clone"):
                # A client of our own never blocks the program's. Nor does it keep a destroyed
                # group's server alive, whose stale keys would break the next group.
                self._store = self._store.clone()
            if rank or self._launch is None:
                self._launch = self._store.add(f"{self._prefix}/launches", 0 if rank else 1)
            if rank:
                message = {"launch": self._launch, "final": snapshot.final, "figures": _compared(snapshot)}
                self._store.set(f"{self._prefix}/{rank}", json.dumps(message))
            else:
                # Stop a little early, so that this thread is out of torch before the process ends.
                self._fetch(until=give_up - 0.1 if snapshot.final else 0.0)
        except Exception:
            self._failed = True

    def _fetch(self, until: float) -> None:
        """Read the other ranks' messages, until each has sent its totals or the time is up."""
        waiting = list(range(1, self._identity.world_size))
        while True:
            for rank in waiting:
                key = f"{self._prefix}/{rank}"
                if self.is_working and self._store.check([key]):
                    message = json.loads(self._store.get(key))
                    # In the first launch a rank may have sent its figures before rank 0 began to count.
                    if max(1, message["launch"]) == self._launch:
                        self._messages[rank] = message
            waiting = [rank for rank in waiting if not self._messages.get(rank, {}).get("final")]
            if not waiting or time.monotonic() > until:
                return
            time.sleep(0.02)


def _compared(snapshot: Snapshot) -> dict[str, Any]:
    """The part of a snapshot that rank 0 needs."""
    return replace(
        snapshot,
        resources=replace(snapshot.resources, history=()),
        history=(),
        interval=Interval(),
        config=FrozenMap(),
        config_from_trainer=(),
        values=KeyMap(),
        background=PathMap(),
    ).to_dict()
