"""Taking numbers from devices without waiting, and waiting for them on request.

Only libraries that the program has imported and set up are touched.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator

from .._threads import native
from .compilers import when_compiled
from .context import CONTEXT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def take_scalar(what: str, value: Any) -> Any:
    """A float; or a copy on the device, for `read_scalar`; or None if there is no number to take.

    Raises TypeError or ValueError, naming `what`, for anything but one real number.
    """
    torch = sys.modules.get("torch")
    tensor: Any = getattr(torch, "Tensor", ())
    if type(value) is tensor and value.is_cpu:
        try:  # each question put to a tensor takes a microsecond, so the checks wait for a failure
            return float(value.item())
        except (RuntimeError, TypeError):
            pass
    if isinstance(value, tensor):
        return _take_tensor(what, value, torch)
    if isinstance(value, (int, float)):
        return float(value)
    CONTEXT.notice_jax()
    if CONTEXT.tracing():
        return None
    shape = getattr(value, "shape", ())
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__") or _is_complex(value):
        raise TypeError(f"{what} must be a real number, not {type(value).__name__}: {value!r:.80}")
    if math.prod(shape) != 1:
        raise ValueError(f"{what} must be one number, not an array of shape {tuple(shape)}")
    if hasattr(value, "is_ready") and not value.is_ready():
        return value  # JAX arrays never change, so it needs no copy
    return read_scalar(value)


class _Copy:
    """A tensor's number on its way from a device. Only the thread that made it asks after it."""

    __slots__ = ("_cuda", "_event", "_tensor", "_thread")

    def __init__(self, tensor: Any, torch: Any) -> None:
        self._thread, self._cuda = native.get_ident(), torch.cuda
        self._event: Any = None
        # Either copy lets go of the autograd graph and of any larger tensor that this is a view of,
        # and keeps the number if the program later changes the original in place.
        if tensor.is_cuda:
            self._tensor = tensor.detach().to("cpu", non_blocking=True)  # into pinned memory
            self._event = torch.cuda.Event(enable_timing=True)
            self._event.record(torch.cuda.current_stream(tensor.device))
        else:
            self._tensor = tensor.detach().clone()

    def is_ready(self) -> bool:
        """Other devices cannot be asked, so their numbers are read in batches, whatever the wait."""
        if native.get_ident() != self._thread:
            return False
        return self._event is None or (not self._cuda.is_current_stream_capturing() and self._event.query())

    def item(self) -> Any:
        if self._event is not None and not self._event.query():
            self._event.synchronize()
        return self._tensor.item()


def is_ready(scalar: Any) -> bool:
    """Whether `read_scalar` would return at once, or fail at once."""
    try:
        return type(scalar) is float or bool(scalar.is_ready())
    except RuntimeError:
        return True


def read_scalar(scalar: Any) -> float:
    """Waits for the device if it must."""
    return float(scalar.item() if hasattr(scalar, "item") else scalar)


def _is_complex(value: Any) -> bool:
    return isinstance(value, complex) or getattr(getattr(value, "dtype", None), "kind", "") == "c"


def _take_tensor(what: str, tensor: Any, torch: Any) -> Any:
    if tensor.numel() != 1:
        raise ValueError(f"{what} must be one number, not a tensor of shape {tuple(tensor.shape)}")
    if tensor.is_complex():
        raise TypeError(f"{what} must be a real number, not {tensor.dtype}")
    try:
        if type(tensor) is torch.Tensor and tensor.is_cpu:
            return None  # it has no one value, as under vmap
        if tensor.is_cuda and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return None
        return _Copy(tensor, torch)
    except RuntimeError:
        return None


def initialised(backend: str) -> Any:
    """`torch.cuda` or `torch.xpu` if the program is using it, else None. After a fork it is not."""
    module: Any = getattr(sys.modules.get("torch"), backend, None)
    return module if hasattr(module, "is_initialized") and module.is_initialized() else None


def jax_arrays_to_come() -> Iterator[Any]:
    """The arrays that JAX is still computing. It starts no backend."""
    bridge: Any = sys.modules.get("jax._src.xla_bridge")
    if getattr(bridge, "_default_backend", None) is not None:
        yield from (array for array in sys.modules["jax"].live_arrays() if not is_ready(array))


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
