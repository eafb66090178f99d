"""What ran, and a command line in the form in which it is kept."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from .maps import FrozenMap

# As in setup.cfg. Asking importlib.metadata would import modules and search the disk.
RELEASE = "0.1.0"

MAX_ARGUMENTS = 200
MAX_TEXT = 500
MAX_COMMAND = 10_000
# Text is masked before it is cut, since a cut can remove what shows a secret to be one.
_TEXT_SEARCHED = 5 * MAX_TEXT


@dataclass(frozen=True)
class About:
    """What is unknown is empty."""

    script: str = ""
    """A path, the module after `-m`, or one of `-c`, `<stdin>`, `<interactive>` and `<notebook>`."""
    arguments: tuple[str, ...] = ()
    """With secrets masked. Past the limits, a last item says how many are left out."""
    host: str = ""
    versions: FrozenMap[str, str] = field(default_factory=FrozenMap)
    """Of `python`, `profilekit`, and the training libraries that the program has imported."""
    device: str = ""
    """The accelerator's name if the program has initialised one, and otherwise the CPU's."""
    commit: str = ""
    """The git commit that was checked out when the run began."""


def plain_arguments(words: Sequence[str]) -> tuple[str, ...]:
    """A command line with its secrets masked, cut to the limits."""
    if not words:
        return ()
    from .secrets import mask_arguments  # its patterns are slow to compile

    searched, room = [], MAX_COMMAND
    for word in words[:MAX_ARGUMENTS]:
        if (room := room - min(len(word), MAX_TEXT)) < 0:
            break
        searched.append(word[:_TEXT_SEARCHED])
    kept = tuple(map(plain_text, mask_arguments(searched)))
    return kept if len(kept) == len(words) else (*kept, f"... {len(words) - len(kept):,} more")


def plain_text(text: str) -> str:
    """An exact `str` of bounded length, with bytes that were not UTF-8 spelled as `\\xff`."""
    text = re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text[: MAX_TEXT + 1])
    text = text.encode("utf-8", "backslashreplace").decode()
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT - 3]}..."
