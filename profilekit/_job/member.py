"""One run's part in a distributed job."""

from __future__ import annotations

import collections
import contextlib
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._analysis.ranks import merge
from .._environment import text
from .._snapshot import Snapshot
from .exchange import Exchange
from .identity import Identity, distributed, from_environment, launch

# Figures go to rank 0 all along, since a rank may be killed, or the store destroyed before the end.
_FIRST_GAP = 0.25
_BACK_OFF = 1.3
_LONGEST_GAP = 30.0
# How long the totals wait for the other ranks; less after a signal, whose dump has a deadline.
_PATIENCE = 3.0
_PATIENCE_IN_FAILURE = 1.5

# Ranks make the same runs in the same order, so a run's number names it in the store. Default runs
# are counted apart, as one rank alone may well time something with a profiler of its own.
_runs_made: collections.Counter[str] = collections.Counter()


class Member:
    def __init__(self) -> None:
        self.identity = Identity()
        self._given_rank: int | None = None
        self._series: str | None = None
        self._name: str | None = None
        self._group: Callable[[], object] | None = None
        self._exchange: Exchange | None = None
        self._gap, self._next_share = _FIRST_GAP, 0.0

    @property
    def job(self) -> str | None:
        launched = self._given_rank is None or self._exchange is not None
        return launch() if launched and self.identity.world_size > 1 else None

    def configure(self, rank: int | None, is_default: bool, shows: bool) -> None:
        """A given rank takes the process out of its job, unless the process group agrees with it."""
        self._given_rank = rank
        # A library that times itself in silence has no business with the job's store.
        self._series = "default" if is_default else "own" if shows else None
        self._group = self._exchange = None
        self.identity = Identity() if rank is None else Identity(rank, rank + 1)
        self.look_around()

    def look_around(self) -> None:
        """A process group may come after the run begins, and go before it ends."""
        group = distributed()
        if group is None:
            if self._group is None and self._given_rank is None:
                self.identity = from_environment()
        elif self._group is None or self._group() is not group.group.WORLD:
            identity = Identity(group.get_rank(), group.get_world_size())
            self._group = weakref.ref(group.group.WORLD)
            if self._given_rank in (None, identity.rank):
                self.identity = identity
                if identity.world_size > 1 and self._series:
                    self._join(group, self._series)

    def _join(self, group: Any, series: str) -> None:
        if self._name is None:
            _runs_made[series] += 1
            self._name = f"profilekit/{launch()}/{series}{_runs_made[series]}"
        with contextlib.suppress(Exception):  # the getter is private
            store = group.distributed_c10d._get_default_store()
            self._exchange = Exchange(store, self._name, self.identity, self._store_lives)
            self._next_share = 0.0

    def _store_lives(self) -> bool:
        """torchrun's agent hosts the store; otherwise rank 0 does, for as long as it has a group."""
        return text("TORCHELASTIC_USE_AGENT_STORE") == "True" or distributed() is not None

    def keep_in_touch(self, take_snapshot: Callable[[], Snapshot]) -> None:
        if distributed():
            self.look_around()
        if self._exchange is not None and time.monotonic() >= self._next_share:
            self._next_share = time.monotonic() + self._gap
            self._gap = min(self._gap * _BACK_OFF, _LONGEST_GAP)
            self._exchange.share(take_snapshot(), patience=0.0)

    def conclude(self, totals: Snapshot) -> Snapshot:
        """On rank 0, the totals with the other ranks compared."""
        exchange = self._exchange
        if exchange is None:
            return totals
        hurried = totals.ending is not None and (totals.ending.failed or not totals.final)
        exchange.share(totals, _PATIENCE_IN_FAILURE if hurried else _PATIENCE)
        return totals if self.identity.rank else merge([totals, *exchange.heard()], exchange.working)
