"""The outputs that `dir=` and `trace=` ask for."""

from __future__ import annotations

from .._options import Settings
from .._output.base import Output
from .._record.recorder import Recorder


def savers(settings: Settings, recorder: Recorder) -> list[Output]:
    return []
