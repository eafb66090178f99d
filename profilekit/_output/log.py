"""Reports as log records."""

from __future__ import annotations

import logging
import signal
from typing import Any

from .._notices import warn
from .._render.about import config_lines
from .._render.measures import measures, titled
from .._render.progress import progress_line
from .._render.selection import Selection, Show
from .._render.text import printable
from .._render.totals import totals_table
from .._snapshot import Snapshot
from .._threads import signals_blocked
from .outputs import Output
from .verdicts import Verdicts

_TIMER_SIGNALS = [number for number in signal.Signals if number.name in ("SIGALRM", "SIGVTALRM", "SIGPROF")]
# Seconds to wait for a handler's lock. After a signal the main thread is paused for 1 s, and may hold it.
_PATIENCE = 1.5


class Log(Output):
    """Sends the config, each report and the totals through `logging`, at INFO.

    `logger` is a logger, an adapter or a logger's name. `show` is as for `Console`. Stalls, and
    news that the run will miss its time limit, are logged at WARNING.
    """

    def __init__(
        self, logger: logging.Logger | logging.LoggerAdapter[Any] | str = "profilekit", show: Show = "*"
    ) -> None:
        self._logger = logging.getLogger(logger) if isinstance(logger, str) else logger
        if not all(callable(getattr(self._logger, level, None)) for level in ("info", "warning")):
            raise TypeError(f"logger must be a logger or the name of one, not {logger!r:.80}")
        self._shown = Selection(show)
        self.release()

    def release(self) -> None:
        self._config_given = False
        self._verdicts = Verdicts()

    def __call__(self, snapshot: Snapshot) -> None:
        # `logging` swallows every exception, so an alarm's timeout must wait until we are out of it.
        with signals_blocked(_TIMER_SIGNALS):
            self._log(snapshot)

    def _log(self, snapshot: Snapshot) -> None:
        if snapshot.ending and _is_stuck(self._logger):
            warn("the totals were not logged: another thread is stuck in a log handler")
            return
        if not self._config_given and snapshot.own_config:
            self._config_given = True
            self._logger.info("\n".join(config_lines(snapshot.own_config, "utf-8")))
        if snapshot.ending:
            self._logger.info(totals_table(snapshot))
            return
        details = map(printable, titled(measures(snapshot, self._shown), snapshot))
        self._logger.info(progress_line(snapshot, details=details))
        if news := self._verdicts.news(snapshot):
            fits = snapshot.deadline and snapshot.deadline.fits
            (self._logger.info if fits else self._logger.warning)(news)

    def notice(self, text: str) -> None:
        if _is_stuck(self._logger):
            warn(text.removeprefix("profilekit: "))
        else:
            self._logger.warning(text)


def _is_stuck(logger: Any) -> bool:
    """Whether another thread holds a handler's lock and does not let go, as a hung main thread may."""
    logger = getattr(logger, "logger", logger)
    while isinstance(logger, logging.Logger):
        for lock in [handler.lock for handler in logger.handlers if handler.lock]:
            if not lock.acquire(timeout=_PATIENCE):
                return True
            lock.release()
        logger = logger.parent if logger.propagate else None
    return False
