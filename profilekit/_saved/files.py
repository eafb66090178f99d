"""The names of a run's files, and reading and writing them safely."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from .._data.codec import FormatError
from .._errors import ignoring

DUMP = ".json"
OPERATORS = ".operators.json"
TIMELINE = ".trace.json"
DUMP_NAME = re.compile(
    r"profilekit-\d{8}T\d{6}\.\d{6}Z-(?P<process>[0-9a-f]{4})[0-9a-f]{2}-rank(?P<rank>\d+)\.json"
)
# A typical dump is some tens of kilobytes.
MAX_BYTES = 128 * 2**20

_writes = itertools.count()


def name_prefix(started_at: float, token: str) -> str:
    """A file's name up to its rank. Names sort by the start of their runs."""
    seconds, microseconds = divmod(round(started_at * 1e6), 10**6)
    start = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
    return f"profilekit-{start}.{microseconds:06}Z-{token}-rank"


def write_json(path: Path, data: object) -> None:
    """Write atomically: a reader sees the old file or the new one, even if the writer dies."""
    content = json.dumps(data, allow_nan=False, separators=(",", ":")).encode()
    # tempfile's files are private to their owner. The counter keeps a signal's write apart from a report's.
    partial = path.with_name(f".{path.name}.{next(_writes)}.tmp")
    # `os.makedirs` would swallow a TimeoutError that a signal handler raised inside it.
    for folder in reversed(path.parents):
        if not os.access(folder, os.F_OK):
            with ignoring(FileExistsError):
                os.mkdir(folder)
    try:
        partial.write_bytes(content + b"\n")
        os.replace(partial, path)
    except BaseException:
        with ignoring(OSError):
            partial.unlink()
        raise


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the path at the front of a FormatError."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def read_json(path: Path) -> object:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise FormatError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
    if not content.strip():
        raise FormatError("the file is empty")
    try:
        return json.loads(content)
    except RecursionError:
        raise FormatError("nested too deeply to be profilekit data") from None
    except ValueError as error:
        raise FormatError(f"not JSON, or cut short ({error})") from None
