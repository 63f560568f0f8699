"""Has Transformers read its checkpoints through this package."""

import importlib
import math
from typing import Any

from gpuslice.errors import InstallError
from gpuslice.safetensors._frameworks import PACKED_BITS, Torch
from gpuslice.safetensors._loading import Slice, safe_open

# A tensor that changes its type is read in parts, so that both types are never held whole.
CAST_BYTES = 16 << 20


def _place(source: Slice, device: Any, dtype: Any) -> Any:
    framework, shape = Torch("cpu" if device is None else device), source.get_shape()
    on_device = Slice(source._checkpoint, source._name, framework)
    is_cast = dtype is not None and dtype != framework.empty(source.get_dtype(), [0], on_host=True).dtype
    if not is_cast or source._bytes <= CAST_BYTES or source.get_dtype() in PACKED_BITS:
        return on_device[...].to(dtype=dtype)
    tensor = framework.torch.empty(shape, dtype=dtype, device=framework.device)
    rows = math.ceil(shape[0] * CAST_BYTES / source._bytes)
    for start in range(0, shape[0], rows):
        tensor[start : start + rows] = on_device[start : start + rows]
    return tensor


def install() -> None:
    """From now on, `from_pretrained` reads each tensor straight to its device. A second call changes nothing."""
    try:
        models, loading = (
            importlib.import_module(f"transformers.{it}") for it in ("modeling_utils", "core_model_loading")
        )
        opener, usual = models.safe_open, loading._materialize_copy
    except (ImportError, AttributeError) as error:
        raise InstallError(f"this needs Transformers 5, with its usual way of loading: {error}") from error

    def materialize(tensor: Any, device: Any = None, dtype: Any = None) -> Any:
        return (_place if isinstance(tensor, Slice) else usual)(tensor, device, dtype)

    if opener is not safe_open:
        vars(models)["safe_open"], vars(loading)["_materialize_copy"] = safe_open, materialize
