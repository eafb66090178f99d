"""A default run whose options came from the command line, for a script that may have its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import _default
from .._process.session import Session
from .._profiler import Profiler


class _PresetSession(Session):
    def __init__(self, preset: Mapping[str, Any]) -> None:
        super().__init__(_default.verbs._switch)
        self._preset = preset

    def begin(self) -> Profiler:
        profiler = self.start({})
        self._started = False  # so the script's `start()` takes this run over, and does not end it
        return profiler

    def start(self, options: Mapping[str, Any]) -> Profiler:
        given = {name for name, value in options.items() if value is not None}
        for alternatives in ({"total_steps", "epochs"}, {"every_seconds", "every_steps"}):
            if given & alternatives:
                given |= alternatives
        preset = {name: value for name, value in self._preset.items() if name not in given}
        return super().start({**options, **preset})


def start(options: Mapping[str, Any]) -> Profiler:
    """These options also hold for each `start()` in the script, where that gives none of its own."""
    _default.reset()
    session = _default._session = _PresetSession(options)
    return session.begin()
