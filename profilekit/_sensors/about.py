"""Finding out what is running."""

from __future__ import annotations

import sys

from .._data.about import About
from . import Reading, Sensor


class AboutSensor(Sensor):
    """Gives `Snapshot.about`."""

    def read(self, reading: Reading) -> None:
        reading.fields["about"] = About(script=sys.argv[0] if sys.argv else "")
