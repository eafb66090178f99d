"""An output that logs each report's figures to an MLflow run."""

from __future__ import annotations

import functools
import os
import queue
import signal
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlparse

from .._errors import ignoring
from .._imports import require
from .._notices import warn
from .._output.outputs import Output
from .._render.scalars import tracker_scalars
from .._snapshot import Snapshot
from .._threads import HiddenThread

__all__ = ["MLflow"]

_mlflow = require("mlflow", "mlflow")
_fluent = require("mlflow", "mlflow.tracking.fluent")
_Metric = require("mlflow", "mlflow.entities").Metric

# How long the totals wait for the server. On a signal, all outputs together have four seconds.
_SECONDS_AT_END, _SECONDS_ON_SIGNAL = 4.0, 2.0
# The oldest reports are dropped when more than this many wait.
_BACKLOG = 100


class _Target(NamedTuple):
    uri: str
    run_id: str
    # Unix time. If the run ended before it, nothing is logged.
    open_since: float = 0.0


class MLflow(Output):
    """Logs `Snapshot.scalars()` under `profilekit/`, and the totals under `profilekit_totals/`.

    It uses the given run or run id, or else the program's active run at each report. Totals that
    come after that run has ended still go to it. `tracking_uri` defaults to the program's.
    """

    def __init__(self, run: Any = None, *, tracking_uri: str | None = None) -> None:
        run_id = getattr(getattr(run, "info", None), "run_id", run)
        if run is not None and not isinstance(run_id, str):
            raise TypeError(f"MLflow takes a run or its id, not {run!r:.80}")
        self._run_id: str | None = run_id
        self._uri = tracking_uri
        self._last: _Target | None = None
        self._sender: _Sender | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": None, "_sender": None}

    @property
    def refresh_seconds(self) -> None:
        # This is asked as the run starts. At exit, Python 3.12 would no longer start the thread.
        self._own_sender()

    def __call__(self, snapshot: Snapshot) -> None:
        target = self._target(snapshot)
        if target is None:
            return
        # The file store cannot hold both a/b and a/b/c, so a section's path is joined with dots.
        log = functools.partial(
            _log, target, tracker_scalars(snapshot, separator="."), snapshot.step, time.time()
        )
        # The file store has no locks either, so from a thread we could show the program a half-written file.
        sender = None if urlparse(target.uri).scheme in ("", "file") else self._own_sender()
        if sender is None:
            log()
            return
        sender.add(log)
        if snapshot.ending is not None and snapshot.ending.final:
            on_signal = snapshot.ending.reason in signal.Signals.__members__
            seconds = _SECONDS_ON_SIGNAL if on_signal else _SECONDS_AT_END
            if not sender.finish(seconds):
                warn(
                    f"MLflow did not answer in {seconds:g} s, so it may lack the last reports and the totals"
                )
        if sender.error is not None:
            raise sender.error

    def release(self) -> None:
        sender, self._sender, self._last = self._sender, None, None
        if sender is not None:
            sender.finish(0)

    def _target(self, snapshot: Snapshot) -> _Target | None:
        if run_id := self._run_id or _active_run_id():
            if self._last is None or self._last.run_id != run_id:
                self._last = _Target(self._uri or _mlflow.get_tracking_uri(), run_id)
            return self._last
        if snapshot.ending is None:
            return None
        if self._last is None and (run_id := _ended_run_id()):  # it may have fitted between two reports
            return _Target(self._uri or _mlflow.get_tracking_uri(), run_id, snapshot.started_at or 0.0)
        return self._last

    def _own_sender(self) -> _Sender | None:
        if self._sender is None or self._sender.pid != os.getpid():
            self._sender = None
            with ignoring(RuntimeError):  # no thread can be started
                self._sender = _Sender()
        return self._sender


class _Sender:
    """Makes calls in order on a thread of its own, until one of them fails."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.error: Exception | None = None
        self._calls: deque[Callable[[], None]] = deque(maxlen=_BACKLOG)
        self._goes_on: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread = HiddenThread(self._work)

    def add(self, call: Callable[[], None]) -> None:
        self._calls.append(call)
        if self._goes_on.empty():
            self._goes_on.put(True)

    def finish(self, seconds: float) -> bool:
        """Let the thread end after the waiting calls, and say whether it did so within this time."""
        self._goes_on.put(False)
        return self._thread.join(seconds)

    def _work(self) -> None:
        try:
            while self._goes_on.get():
                while self._calls:
                    self._calls.popleft()()
        except Exception as error:
            self.error = error


def _log(target: _Target, scalars: dict[str, float], step: int, now: float) -> None:
    """Log through a client, because `mlflow.log_metrics` makes a new run if its thread has none."""
    client = _mlflow.MlflowClient(target.uri)
    if target.open_since and (client.get_run(target.run_id).info.end_time or 0) < target.open_since * 1000:
        return
    metrics = [_Metric(name, value, int(now * 1000), step) for name, value in scalars.items()]
    client.log_batch(target.run_id, metrics, synchronous=True)


def _active_run_id() -> str | None:
    """This thread's run, or else another's: the totals on a signal come from a thread that has none."""
    run = _mlflow.active_run()
    if run is None:
        with ignoring(AttributeError):
            run = _fluent._get_latest_active_run()  # noqa: SLF001
    return None if run is None else str(run.info.run_id)


def _ended_run_id() -> str | None:
    """The run that ended last. `mlflow.last_active_run()` waits for the server, and knows only one thread."""
    with ignoring(AttributeError):
        ended = _fluent._last_active_run_id  # noqa: SLF001
        return next(filter(None, [ended.get(), *ended.get_all_thread_values().values()]), None)
    return None
