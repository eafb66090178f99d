"""Finding out what is running, with no import, no subprocess and no lock."""

from __future__ import annotations

import functools
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._data.about import RELEASE, About, plain_arguments, plain_text
from .._data.maps import FrozenMap
from .._errors import ignoring
from .._record.devices import cuda_device, initialised
from . import Reading, Sensor


class AboutSensor(Sensor):
    """Gives `Snapshot.about`. What it cannot find out stays empty."""

    def __init__(self) -> None:
        self._program = _Program()
        self._commit = self._accelerator = ""
        # The commit of each repository, as it was when first read.
        self._commits: dict[str, str] = {}
        self._main: object = None
        self._may_change = True
        with ignoring(Exception):
            self._identify()
            if os.path.basename(self._program.script) == "profilekit":
                self._read_commits_ahead()

    def poll(self, elapsed: float, stepped: bool) -> None:
        with ignoring(Exception):
            self._follow_launcher()
        if stepped:
            self._may_change = False
        self._look_for_accelerator(may_ask=True)

    def read(self, reading: Reading) -> None:
        with ignoring(Exception):
            self._follow_launcher()
        accelerator = self._look_for_accelerator(may_ask=reading.may_wait)
        with ignoring(Exception):
            reading.fields["about"] = _about(
                self._program, _host(), tuple(_versions()), accelerator or _processor(), self._commit
            )

    def _identify(self) -> None:
        self._main = sys.modules.get("__main__")
        self._program = _program(_namespace(self._main))
        self._commit = self._commit_at(self._program.file)

    def _follow_launcher(self) -> None:
        """Identify the program again if a launcher has replaced `__main__`, or `-m` has now found it."""
        if self._program.script == "-m" or (
            self._may_change and sys.modules.get("__main__") is not self._main
        ):
            self._identify()
            self._may_change = False

    def _read_commits_ahead(self) -> None:
        """Under `profilekit run`, read the likely commits now. By the first poll they may have changed."""
        self._commit_at("")
        for word in self._program.arguments:
            if word.endswith(".py"):
                self._commit_at(os.path.abspath(word))
                return

    def _commit_at(self, file: str) -> str:
        """The commit of the repository around the user's file, or else around the working directory."""
        with ignoring(OSError, ValueError):
            if git := _git_folder(_own_folder(file) or os.getcwd()):
                if git not in self._commits:
                    self._commits[git] = _head(git)
                return self._commits[git]
        return ""

    def _look_for_accelerator(self, may_ask: bool) -> str:
        """The accelerator's name, or only its kind unless `may_ask`: asking a hung device would block."""
        if not self._accelerator:
            with ignoring(Exception):
                for kind, name_of in _initialised_accelerators():
                    if not may_ask:
                        return kind
                    self._accelerator = kind  # this stays if asking fails
                    self._accelerator = str(name_of()) or kind
                    break
        return self._accelerator


@functools.lru_cache(maxsize=4)
def _about(
    program: _Program, host: str, versions: tuple[tuple[str, str], ...], device: str, commit: str
) -> About:
    return About(
        script=plain_text(program.script),
        arguments=_masked(program.arguments),
        host=plain_text(host),
        versions=FrozenMap((name, plain_text(version)) for name, version in versions),
        device=plain_text(device),
        commit=commit,
    )


_masked = functools.lru_cache(maxsize=2)(plain_arguments)


def _namespace(module: object) -> Mapping[str, Any]:
    """A module's namespace, read so that a lazy module is not loaded."""
    try:
        return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


# The program


class _Program(NamedTuple):
    script: str = ""
    arguments: tuple[str, ...] = ()
    """Not yet masked."""
    file: str = ""

    def __repr__(self) -> str:  # error reporters print the locals of each frame
        return f"<program {self.script}>"


def _program(main: Mapping[str, Any]) -> _Program:
    """The script and its arguments. `main` is the namespace of `__main__`."""
    first, *rest = list(map(str, getattr(sys, "argv", None) or [""]))
    # Python deletes `__file__` when the script's last line has run.
    file = str(main.get("__file__") or getattr(main.get("__loader__"), "path", ""))
    module = getattr(main.get("__spec__"), "name", "__main__").removesuffix(".__main__")
    if "get_ipython" in main and not file:  # the arguments are the kernel's
        if "ipykernel" not in sys.modules:
            return _Program("<interactive>")
        notebook = str(main.get("__vsc_ipynb_file__") or main.get("__session__") or "")
        return _Program(notebook if notebook.endswith(".ipynb") else "<notebook>")
    if module != "__main__":
        return _Program(module, _typed_after("-m", module) or tuple(rest), file)
    if first in ("", "-"):
        return _Program("<stdin>" if file == "<stdin>" else file or "<interactive>", tuple(rest))
    if first in ("-c", "-m"):
        return _Program(first, tuple(rest))
    return _Program(first, _typed_after(first) or tuple(rest), file or os.path.abspath(first))


def _typed_after(*words: str) -> tuple[str, ...]:
    """What follows these words on Python's own command line. Programs take options out of `sys.argv`."""
    typed = tuple(sys.orig_argv)
    for index in range(1, len(typed)):
        if typed[index : index + len(words)] == words:
            return typed[index + len(words) :]
    return ()


@functools.lru_cache(maxsize=8)
def _own_folder(file: str) -> str:
    """The file's folder; empty if it is installed, as the repository there may be pyenv's."""
    folder = os.path.dirname(os.path.realpath(file)) if file else ""
    library = os.path.realpath(os.path.dirname(os.__file__))
    is_installed = (
        os.path.dirname(file) == os.path.dirname(sys.executable or "")
        or (folder + os.sep).startswith(library + os.sep)
        or not {"site-packages", "dist-packages"}.isdisjoint(folder.split(os.sep))
    )
    return "" if is_installed else folder


# The libraries and the machine

_LIBRARIES = (
    "torch",
    "jax",
    "jaxlib",
    "tensorflow",
    "keras",
    "flax",
    "lightning",
    "pytorch_lightning",
    "transformers",
    "accelerate",
    "deepspeed",
    "diffusers",
    "peft",
    "trl",
    "datasets",
    "timm",
    "torchvision",
    "torch_xla",
    "triton",
    "flash_attn",
    "numpy",
)
# Each is a name, a module, and the attribute that holds the version.
_VERSIONS = [(name, name, "__version__") for name in _LIBRARIES]
_VERSIONS[1:1] = [("cuda", "torch.version", "cuda"), ("rocm", "torch.version", "hip")]
_PYTHON = sys.version.split()[0] + ("t" if "t" in getattr(sys, "abiflags", "") else "")


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", _PYTHON
    yield "profilekit", RELEASE
    for name, module_name, attribute in _VERSIONS:
        if (module := sys.modules.get(module_name)) is not None:
            names = _namespace(module)
            # Hugging Face's lazy modules keep theirs in `_objects`.
            holder = names if attribute in names else names.get("_objects")
            if isinstance(holder, dict) and isinstance(version := holder.get(attribute), str):
                yield name, str(version)  # torch's own subclass compares by parsing


def _host() -> str:
    return os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")


def _initialised_accelerators() -> Iterator[tuple[str, Any]]:
    """Each one's kind, and a function that asks for its name."""
    torch = _namespace(sys.modules.get("torch"))
    if "cuda" in torch and (cuda := initialised("cuda")):
        yield "CUDA device", lambda: cuda.get_device_name(cuda_device(cuda))
    if "xpu" in torch and (xpu := initialised("xpu")):
        yield "XPU device", xpu.get_device_name
    # JAX's public functions would start a backend, or wait for the lock of one that is starting.
    backend = _namespace(sys.modules.get("jax._src.xla_bridge")).get("_default_backend")
    if backend is not None and backend.platform != "cpu":
        yield f"{backend.platform.upper()} device", lambda: backend.local_devices()[0].device_kind


@functools.cache
def _processor() -> str:
    if model := re.search(r"^model name\s*:(.+)", _first_text("/proc/cpuinfo"), re.MULTILINE):
        name = " ".join(model[1].split())
    else:
        name = os.uname().machine if hasattr(os, "uname") else os.environ.get("PROCESSOR_ARCHITECTURE", "")
    return f"CPU ({name})" if name else "CPU"


# Git

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_SYMBOLIC_REFS = 5
_MAX_PACKED_BYTES = 32 * 2**20


def _git_folder(folder: str) -> str:
    """The git folder of the nearest repository; empty if there is none.

    Like git, it stays on one file system: above a mount there may be an automounter, which can be slow.
    """
    device = os.stat(folder).st_dev
    while True:
        git = os.path.join(folder, ".git")
        if os.access(os.path.join(git, "HEAD"), os.F_OK):
            return git
        if (link := _first_text(git)).startswith("gitdir: "):  # a worktree or a submodule
            return os.path.join(folder, link.removeprefix("gitdir: "))
        parent = os.path.dirname(folder)
        if parent == folder or os.stat(parent).st_dev != device:
            return ""
        folder = parent


def _head(git: str) -> str:
    """The commit that is checked out. Empty before the first commit, and with the reftable format."""
    # A worktree has a HEAD of its own, and shares the branches.
    shared = os.path.join(git, _first_text(os.path.join(git, "commondir")))
    text = _first_text(os.path.join(git, "HEAD"))
    for _ in range(_MAX_SYMBOLIC_REFS):
        if not text.startswith("ref: refs/"):
            break
        ref = text.removeprefix("ref: ")
        text = _first_text(os.path.join(shared, ref))
        if not text:
            packed = os.path.join(shared, "packed-refs")
            status = os.stat(packed)
            text = _packed_ref(packed, ref, (status.st_ino, status.st_mtime_ns, status.st_size))
    return text if _HASH.fullmatch(text) else ""


@functools.lru_cache(maxsize=4)
def _packed_ref(file: str, ref: str, edition: object) -> str:
    """A ref's commit in `packed-refs`. The file may be large, so this is cached until `edition` changes."""
    before, found, _ = _first_bytes(file, _MAX_PACKED_BYTES).partition(os.fsencode(f" {ref}\n"))
    return os.fsdecode(before[before.rfind(b"\n") + 1 :]) if found else ""


def _first_text(file: str) -> str:
    return os.fsdecode(_first_bytes(file, 4096)).strip()


def _first_bytes(file: str, most: int) -> bytes:
    """The start of a readable, regular file; otherwise empty. Opening a pipe would block."""
    with ignoring(OSError):
        if os.access(file, os.R_OK) and stat.S_ISREG(os.stat(file).st_mode):
            with open(file, "rb", buffering=0) as stream:
                return stream.read(most)
    return b""
