"""What ran, and with which settings: of one run, and as the differences between runs."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wcwidth import wrap

from .._data.about import About
from .._data.figures import Figures
from .tables import PAGE_WIDTH
from .text import printable, shorten, width

_SHORT_COMMIT = 12
_LABEL_WIDTH = len("Versions  ")
_ROOM = PAGE_WIDTH - _LABEL_WIDTH
# On a terminal, for each fact and for the config.
_MAX_LINES = 3
_WHERE_ALL_IS = "see --format markdown or html"


def facts(about: About) -> dict[str, str]:
    """What ran, as labels and uncut text. What is unknown is left out."""
    every = {
        "Command": " ".join([about.script, *map(_quoted, about.arguments)]).strip(),
        "Commit": about.commit,
        "Host": about.host,
        "Device": about.device,
        "Versions": ", ".join(f"{name} {version}" for name, version in about.versions.items()),
    }
    return {label: text for label, text in every.items() if text}


def summary(about: About) -> str:
    """Such as `train.py on node17 at commit 3fa9c1d2e4b5`."""
    pieces = (("", about.script), ("on ", about.host), ("at commit ", about.commit[:_SHORT_COMMIT]))
    return " ".join(words + text for words, text in pieces if text)


def _quoted(word: str) -> str:
    """Quote a word only if its ends would be unclear. `shlex.quote` alone would also quote `***`."""
    return shlex.quote(word) if not word or re.search(r"""[\s'"]""", word) else word


def settings_of(config: Mapping[str, Any]) -> dict[str, str]:
    """A config as text, under dotted names."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in _config_entries(config)
    }


def trainer_settings(figures: Figures) -> dict[str, str]:
    own = figures.own_config
    return settings_of({name: value for name, value in figures.config.items() if name not in own})


def about_lines(figures: Figures, encoding: str) -> list[str]:
    """What ran and the program's own config, in a few lines for a terminal. Cuts are marked."""
    blocks = {}
    for label, text in facts(figures.about).items():
        text = printable(text, encoding)
        if label == "Versions":
            lines, _ = _filled(re.split(r"(?<=,) ", text), " ")
        else:
            lines = wrap(text[: 2 * _MAX_LINES * _ROOM], _ROOM, break_on_hyphens=False)
        blocks[label] = lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], f"... {_WHERE_ALL_IS}"]
    blocks["Config"] = _brief_config(figures, encoding)
    return [
        f"{'' if index else label:{_LABEL_WIDTH}}{line}"
        for label, lines in blocks.items()
        for index, line in enumerate(lines)
    ]


def _brief_config(figures: Figures, encoding: str) -> list[str]:
    own = [printable(f"{name}={value}", encoding) for name, value in settings_of(figures.own_config).items()]
    lines, shown = _filled(own, "  ", _MAX_LINES)
    amounts = ((len(own) - shown, "more"), (len(trainer_settings(figures)), "from the trainer"))
    if rest := " and ".join(f"{amount:,} {words}" for amount, words in amounts if amount):
        lines.append(f"{'+ ' * bool(lines)}{rest}: {_WHERE_ALL_IS}")
    return lines


def _filled(items: Sequence[str], gap: str, most: int | None = None) -> tuple[list[str], int]:
    """Pack whole items into at most `most` lines. Returns the lines, and how many items fitted."""
    lines: list[str] = []
    for index, item in enumerate(items):
        if lines and width(lines[-1] + gap + item) <= _ROOM:
            lines[-1] += gap + item
        elif len(lines) == most:
            return lines, index
        else:
            lines.append(shorten(item, _ROOM))
    return lines, len(items)


def comparable_facts(about: About) -> dict[str, str]:
    """One entry for each thing that may differ between runs, with each option on its own."""
    every = {
        "Script": about.script,
        "Commit": about.commit[:_SHORT_COMMIT],
        "Host": about.host,
        "Device": about.device,
        **about.versions,
    }
    return {**{label: text for label, text in every.items() if text}, **_options(about.arguments)}


def _options(arguments: Sequence[str]) -> dict[str, str]:
    """Each option of a command line, with its value. Positional words come under `Arguments`."""
    found: dict[str, list[str]] = {}
    flag = "Arguments"
    for word in arguments:
        if setting := re.fullmatch(r"([\w.+~/@-]+)=(.*)", word, re.DOTALL):
            # The sign keeps `torch=1` apart from the version of torch.
            name = setting[1] if word.startswith("-") else f"{setting[1]}="
            found.setdefault(name, []).append(setting[2])
            flag = "Arguments"
        elif re.match(r"--?[^\W\d]", word):
            found.setdefault(flag := word, [])
        else:
            found.setdefault(flag, []).append(word)
    return {name: " ".join(map(_quoted, words)) or "given" for name, words in found.items()}


def differing(sides: Sequence[Mapping[str, str]]) -> list[str]:
    """The names whose values are not the same on all sides."""
    names = dict.fromkeys(name for side in sides for name in side)
    return [name for name in names if len({side.get(name) for side in sides}) > 1]


def config_lines(config: Mapping[str, Any], encoding: str, columns: int = PAGE_WIDTH) -> list[str]:
    """`name=value`, as many to a line as fit. No value is cut or split, so each can be searched for."""
    lines = ["profilekit: config"]
    for name, value in _config_entries(config):
        text = "  " + printable(f"{name}={value}", encoding)
        if width(lines[-1] + text) > columns:
            lines.append("")
        lines[-1] += text
    return lines


def _config_entries(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each name and value, with nested names joined by dots."""
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from _config_entries(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
