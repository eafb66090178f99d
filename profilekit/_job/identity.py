"""Which rank this process is."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from .._environment import text


class Identity(NamedTuple):
    rank: int = 0
    world_size: int = 1


def distributed() -> Any:
    """`torch.distributed` if the program has a process group now, else None."""
    module: Any = sys.modules.get("torch.distributed")
    return module if hasattr(module, "is_initialized") and module.is_initialized() else None


def from_environment() -> Identity:
    # SLURM comes last: under srun, all of torchrun's children inherit one SLURM_PROCID.
    # And SLURM_NTASKS would not do: it is also set for a batch script that starts one process.
    for rank, size in (
        (_number("RANK"), "WORLD_SIZE"),
        (_lightning_rank(), "WORLD_SIZE"),
        (_number("OMPI_COMM_WORLD_RANK"), "OMPI_COMM_WORLD_SIZE"),
        (_number("PMI_RANK"), "PMI_SIZE"),
        (_number("SLURM_PROCID"), "SLURM_STEP_NUM_TASKS"),
    ):
        if rank is not None:
            return Identity(rank, max(rank + 1, _number(size) or 1))
    return Identity()


def launch() -> str:
    """What the launcher tells all of a job's ranks alike, and an elastic restart changes."""
    names = ("SLURM_JOB_ID", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    return "/".join(filter(None, map(text, names)))


def _lightning_rank() -> int | None:
    node, local = _number("NODE_RANK"), _number("LOCAL_RANK")
    if local is None:
        return node or None  # the first process of a node has no LOCAL_RANK until the trainer starts
    # Lightning does not publish the node's size. Until the process group exists, zero or not will do.
    return (node or 0) * (_number("LOCAL_WORLD_SIZE") or local + 1) + local


def _number(name: str) -> int | None:
    return int(text(name)) if text(name).isdecimal() else None
