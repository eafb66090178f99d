"""Waiting for devices. Only libraries that the program has imported and set up are touched."""

from __future__ import annotations

import sys
from typing import Any

from .compilers import when_compiled


def initialised(backend: str) -> Any:
    """`torch.cuda` or `torch.xpu` if the program is using it, else None. After a fork it is not."""
    module: Any = getattr(sys.modules.get("torch"), backend, None)
    return module if hasattr(module, "is_initialized") and module.is_initialized() else None


def cuda_device(cuda: Any) -> int | None:
    """The current device; or, if using that would create a context, the only one that has one."""
    current: int = cuda.current_device()
    has_context = getattr(getattr(sys.modules["torch"], "_C", None), "_cuda_hasPrimaryContext", None)
    if has_context is None or has_context(current):
        return current
    used = [index for index in range(cuda.device_count()) if has_context(index)]
    return used[0] if len(used) == 1 else None


def synchronise() -> None:
    """Wait until torch's devices have finished their work."""
    cuda = initialised("cuda")
    if cuda and (device := cuda_device(cuda)) is not None and not cuda.is_current_stream_capturing():
        cuda.synchronize(device)
    if xpu := initialised("xpu"):
        xpu.synchronize()
    mps: Any = getattr(sys.modules.get("torch"), "mps", None)
    if hasattr(mps, "is_available") and mps.is_available():
        mps.synchronize()


@when_compiled()
def wait_for(result: Any) -> None:
    """Wait until the arrays in a result have been computed."""
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)
    elif hasattr(result, "block_until_ready"):
        result.block_until_ready()
    synchronise()
