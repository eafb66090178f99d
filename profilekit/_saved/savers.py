"""The outputs that `dir=` and `trace=` ask for."""

from __future__ import annotations

import os

from .._notices import warn
from .._options import Settings
from .._output.base import Output
from .._record.recorder import Recorder
from .writers import DumpWriter, TimelineWriter


def savers(settings: Settings, recorder: Recorder) -> list[Output]:
    outputs: list[Output] = [DumpWriter(settings.dir, recorder)] if settings.dir else []
    if settings.trace:
        folder = settings.dir or os.getcwd()
        if not settings.dir:
            warn(f"trace=True has no dir=, so the timeline will be written to {folder}")
        outputs.append(TimelineWriter(folder, recorder))
    return outputs
