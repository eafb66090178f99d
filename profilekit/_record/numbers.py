"""Reading numbers out of numpy, torch and JAX scalars without waiting for a device."""

from __future__ import annotations

import math
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def take(what: str, value: Any) -> Any:
    """A float; or a copy on the device, for `resolve` to read later; or None if there is no number."""
    torch = sys.modules.get("torch")
    if torch is not None and type(value) is torch.Tensor and value.is_cpu:
        try:  # each question put to a tensor takes a microsecond, so the checks wait for a failure
            return float(value.item())
        except (RuntimeError, TypeError):
            pass
    if torch is not None and isinstance(value, torch.Tensor):
        return _take_tensor(what, value, torch)
    if isinstance(value, (int, float)):
        return float(value)
    shape = getattr(value, "shape", ())
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__") or _is_complex(value):
        raise TypeError(f"{what} must be a real number, not {type(value).__name__}: {value!r:.80}")
    if math.prod(shape) != 1:
        raise ValueError(f"{what} must be one number, not an array of shape {tuple(shape)}")
    if hasattr(value, "is_ready") and not value.is_ready():
        return value  # JAX arrays never change, so it needs no copy
    return _read(value)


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
        # The copy lets go of the autograd graph and of any larger tensor that this is a view of,
        # and keeps the number if the program later changes the original in place.
        return tensor.detach().clone()
    except RuntimeError:
        return None


def _read(scalar: Any) -> float:
    return float(scalar.item() if hasattr(scalar, "item") else scalar)


def resolve(items: list[Any]) -> list[float]:
    """Waits for the device once: after the first item, the rest are ready too."""
    numbers = []
    for item in items:
        try:
            numbers.append(item if type(item) is float else _read(item))
        except Exception:  # donated, deleted, on the meta device, or the device has failed
            continue
    return numbers
