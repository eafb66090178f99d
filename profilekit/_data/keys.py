"""Keys: enum members and strings, reduced to text so that saved runs need no enum."""

from __future__ import annotations

import enum
import re
import weakref
from collections import namedtuple
from collections.abc import Iterable


class Stat(enum.Enum):
    """Built-in keys. Members of your own enums, and strings, work everywhere that these do."""

    DATA_LOAD = "Data load"
    TRAIN_STEP = "Train step"
    FORWARD = "Forward"
    BACKWARD = "Backward"
    OPTIMIZER = "Optimizer"
    EVAL = "Eval"
    CHECKPOINT = "Checkpoint"
    LOSS = "Loss"


class Key(namedtuple("Key", ["label", "origin"], defaults=[""])):
    """A key as snapshots hold it. `origin` is `module:Enum.MEMBER`, or empty for a string."""

    __slots__ = ()
    label: str
    origin: str

    @property
    def token(self) -> str:
        """The key as one string, which hashes faster than a tuple or an enum member."""
        return self.origin or f"'{self.label}"


KeyLike = enum.Enum | str
Path = tuple[Key, ...]

# Sections, values and rates each keep this many names apart; later ones are pooled.
MAX_NAMES = 2000
POOLED = Key("(other)", "profilekit:pooled")

_enum_names: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_enum_names[Stat] = "profilekit:Stat"
_enums_with_name: dict[str, int] = {}


def to_key(key: object) -> Key:
    """Raises TypeError or ValueError for anything that is not a usable key."""
    if isinstance(key, enum.Enum):
        name = key.name or repr(key.value)  # combined flags have no name
        label = key.value if isinstance(key.value, str) and key.value else name
        return Key(label, f"{_enum_name(type(key))}.{name}")
    if isinstance(key, str):
        if not key:
            raise ValueError("a key cannot be an empty string")
        return Key(str(key))
    if isinstance(key, Key):
        return key
    raise TypeError(f"a key is an enum member or a string, not {type(key).__name__}: {key!r:.80}")


def _enum_name(kind: type) -> str:
    if kind not in _enum_names:
        # A spawned worker imports the main module under another name.
        module = "__main__" if kind.__module__ == "__mp_main__" else kind.__module__
        name = f"{module}:{kind.__qualname__}"
        copies = _enums_with_name[name] = _enums_with_name.get(name, 0) + 1
        _enum_names[kind] = name if copies == 1 else f"{name}#{copies}"
    return _enum_names[kind]


def may_mean(wanted: Key, held: Key) -> bool:
    """Whether a look-up that found no exact key could mean this one.

    A label matches a member, so that a dump can be read without its enum. An enum from `__main__` matches one
    of the same name in any module, since the script may since have been imported.
    """
    if not wanted.origin:
        return wanted.label == held.label
    wanted_module, _, wanted_member = wanted.origin.partition(":")
    held_module, _, held_member = held.origin.partition(":")
    modules = {wanted_module, held_module}
    return wanted_member == held_member and (len(modules) == 1 or "__main__" in modules)


DATA_LOAD = to_key(Stat.DATA_LOAD)
EVAL = to_key(Stat.EVAL)
CHECKPOINT = to_key(Stat.CHECKPOINT)
TRAIN_STEP = to_key(Stat.TRAIN_STEP)
FORWARD = to_key(Stat.FORWARD)
OPTIMIZER = to_key(Stat.OPTIMIZER)
# The parts of a step that are the model's own work.
MODEL_PARTS = frozenset(map(to_key, (Stat.FORWARD, Stat.BACKWARD, Stat.OPTIMIZER)))
MODEL_KEYS = MODEL_PARTS | {TRAIN_STEP}
_MODEL_NAME = r"(?i)forward|backward|optimi[sz]er|train.?step|\b(fwd|bwd|train|update|model)\b"
BUILT_IN = frozenset(map(to_key, Stat))


def pause_keys(declared: Iterable[Key]) -> frozenset[Key]:
    """The keys of pauses: Eval, Checkpoint, and those that the program has given to `expect`."""
    return frozenset((EVAL, CHECKPOINT, *declared))


def in_pause(path: Path, pauses: frozenset[Key]) -> bool:
    """Whether this section is a pause or lies inside one."""
    return not pauses.isdisjoint(path)


def is_pause(path: Path, pauses: frozenset[Key]) -> bool:
    """Whether this section is a pause that no other pause encloses."""
    return path[-1] in pauses and not in_pause(path[:-1], pauses)


def is_model_path(path: Path) -> bool:
    """Whether it is, or lies inside, a section that is known or named to be the model's work."""
    is_named = any(key in MODEL_KEYS or re.search(_MODEL_NAME, key.label) for key in path[-1:])
    return is_named or not MODEL_PARTS.isdisjoint(path)
