"""Writes tensors from wherever they are, with no copy of them on the host."""

import os
import sys
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from gpuslice._native import save_checkpoint
from gpuslice.errors import InvalidError
from gpuslice.safetensors._frameworks import TYPE_NAMES

FORMAT_NAMES = {name: dtype for dtype, name in TYPE_NAMES.items()}


def _is_torch(tensor: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(tensor, torch.Tensor)


def _from_torch(name: str, tensor: Any) -> Any:
    if str(tensor.layout) != "torch.strided" or tensor.is_meta:
        raise InvalidError(f"{name!r} is sparse, or has no data; only dense tensors can be saved")
    if not tensor.is_contiguous():
        raise InvalidError(f"{name!r} is not contiguous; save its `.contiguous()`")
    # A conjugate or a negative can be only a flag on the same bytes.
    tensor = tensor.resolve_conj().resolve_neg()
    return tensor if tensor.device.type in ("cpu", "cuda", "npu") else tensor.cpu()


def _from_array(name: str, array: Any) -> Any:
    if not hasattr(array, "flags"):
        raise InvalidError(f"{name!r} is a {type(array).__name__}, not a tensor of PyTorch, NumPy or CuPy")
    return array.astype(array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype, "C", copy=False)


def _refuse_shared(tensors: Mapping[str, Any]) -> None:
    spans = sorted(
        (str(it.device), it.data_ptr(), it.nbytes, name) for name, it in tensors.items() if _is_torch(it) and it.nbytes
    )
    for (device, start, size, name), (other_device, other_start, _, other) in pairwise(spans):
        if device == other_device and other_start < start + size:
            raise RuntimeError(f"{name!r} and {other!r} share memory, and would not once loaded; drop or clone one")


def save_file(
    tensors: Mapping[str, Any], filename: str | os.PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    """Takes tensors of PyTorch, NumPy or CuPy. The file is replaced in one step, or not at all."""
    if not isinstance(tensors, Mapping):
        raise InvalidError(f"the tensors are a {type(tensors).__name__}, not a dict of names and tensors")
    packed = {name: (_from_torch if _is_torch(it) else _from_array)(name, it) for name, it in tensors.items()}
    _refuse_shared(packed)
    entries = []
    for name, tensor in packed.items():
        dtype, shape = FORMAT_NAMES.get(str(tensor.dtype).removeprefix("torch.")), list(tensor.shape)
        if dtype is None:
            raise InvalidError(f"the format has no type for {name!r}, which is of {tensor.dtype}")
        entries.append((name, dtype, [*shape[:-1], 2 * (shape or [1])[-1]] if dtype == "F4" else shape, tensor))
    save_checkpoint(filename, entries, metadata)
