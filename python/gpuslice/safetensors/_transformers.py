"""Has Transformers read its checkpoints through this package."""

import importlib
from typing import Any

from gpuslice.errors import InstallError
from gpuslice.safetensors._frameworks import PACKED_BITS, Torch
from gpuslice.safetensors._loading import Slice, safe_open

# A tensor that changes its type is read in parts, so that both types are never held whole.
CAST_BYTES = 16 << 20


def _parts(shape: list[int], size: int) -> list[tuple[Any, ...]]:
    """Indexes that cover a tensor of `size` bytes, and take at most `CAST_BYTES` each."""
    if rows := CAST_BYTES * shape[0] // size:
        return [(slice(start, start + rows),) for start in range(0, shape[0], rows)]
    return [(row, *part) for row in range(shape[0]) for part in _parts(shape[1:], size // shape[0])]


def _place(source: Slice, device: Any, dtype: Any) -> Any:
    framework, shape = Torch("cpu" if device is None else device), source.get_shape()
    on_device = Slice(source._checkpoint, source._name, framework)
    is_cast = dtype is not None and dtype != framework.empty(source.get_dtype(), [0], on_host=True).dtype
    if not is_cast or source._bytes <= CAST_BYTES or source.get_dtype() in PACKED_BITS:
        return on_device[...].to(dtype=dtype)
    tensor = framework.torch.empty(shape, dtype=dtype, device=framework.device)
    for part in _parts(shape, source._bytes):
        tensor[part] = on_device[part]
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
