"""The outputs that `dir=` and `trace=` ask for."""

from __future__ import annotations

from .._options import Settings
from .._output.base import Output
from .._record.recorder import Recorder
from .writers import DumpWriter


def savers(settings: Settings, recorder: Recorder) -> list[Output]:
    return [DumpWriter(settings.dir, recorder)] if settings.dir else []
