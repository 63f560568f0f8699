"""How each framework makes an empty tensor of one of the format's types."""

import importlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

from gpuslice.errors import InvalidError, UnsupportedError

# The names that PyTorch, NumPy and ml_dtypes agree on.
TYPE_NAMES = {
    "BOOL": "bool",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F4": "float4_e2m1fn_x2",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# Their tensors are bytes, each with parts of several elements of the last dimension.
PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
# These take an array from NumPy: the module, and its function.
CONVERTERS = {
    "flax": ("jax.numpy", "asarray"),
    "jax": ("jax.numpy", "asarray"),
    "tf": ("tensorflow", "convert_to_tensor"),
    "tensorflow": ("tensorflow", "convert_to_tensor"),
    "mlx": ("mlx.core", "array"),
    "paddle": ("paddle", "to_tensor"),
}


def packed_shape(name: str, dtype: str, shape: list[int]) -> list[int]:
    if (bits := PACKED_BITS.get(dtype)) is None:
        return shape
    if shape[-1] * bits % 8:
        raise InvalidError(f"the rows of {name!r}, of {shape[-1]} elements of {dtype}, are no whole bytes")
    return [*shape[:-1], shape[-1] * bits // 8]


@cache
def _torch_type(dtype: str) -> Any:
    import torch

    if found := getattr(torch, TYPE_NAMES.get(dtype, "uint8"), None):
        return found
    raise UnsupportedError(f"PyTorch {torch.__version__} has no type for {dtype}")


@cache
def _numpy_type(dtype: str) -> Any:
    name = "uint8" if dtype in PACKED_BITS else TYPE_NAMES[dtype]
    is_foreign = name.startswith(("bfloat", "float8"))
    return importlib.import_module("numpy").dtype(
        getattr(importlib.import_module("ml_dtypes"), name) if is_foreign else name
    )


class NumPy:
    """Also for the frameworks that take an array from it."""

    def __init__(self, convert: Callable[[Any], Any] | None = None) -> None:
        self.numpy, self.finish = importlib.import_module("numpy"), convert or (lambda array: array)
        self.fills_in_place, self.empty_like = convert is None, self.numpy.empty_like

    def on_device(self) -> Any:
        return nullcontext()

    def empty(self, dtype: str, shape: list[int], on_host: bool = False) -> Any:
        return self.numpy.empty(shape, _numpy_type(dtype))

    def pack(self, view: Any) -> Any:
        return self.finish(self.numpy.array(view, order="C"))


class CuPy(NumPy):
    def __init__(self, device: Any) -> None:
        self.cupy = importlib.import_module("cupy")
        ordinal = str(device).lower().removeprefix("cuda").removeprefix(":")
        self.device = self.cupy.cuda.Device(int(ordinal) if ordinal not in ("", "cpu") else None).id
        super().__init__(self._upload)
        self.fills_in_place, self.empty_like = True, self.cupy.empty_like

    def on_device(self) -> Any:
        return self.cupy.cuda.Device(self.device)

    def _upload(self, array: Any) -> Any:
        with self.on_device():
            return self.cupy.asarray(array)

    def empty(self, dtype: str, shape: list[int], on_host: bool = False) -> Any:
        with self.on_device():
            return (self.numpy if on_host else self.cupy).empty(shape, _numpy_type(dtype))


class Torch:
    def __init__(self, device: Any) -> None:
        self.torch = importlib.import_module("torch")
        self.device = self.torch.device(device.strip().lower() if isinstance(device, str) else device)
        self.fills_in_place, self.empty_like = self.device.type in ("cpu", "cuda", "npu"), self.torch.empty_like

    def on_device(self) -> Any:
        return nullcontext()

    def empty(self, dtype: str, shape: list[int], on_host: bool = False) -> Any:
        device = self.device if self.fills_in_place and not on_host else "cpu"
        return self.torch.empty(shape, dtype=_torch_type(dtype), device=device)

    def finish(self, tensor: Any) -> Any:
        return tensor if self.fills_in_place else tensor.to(self.device)

    def pack(self, view: Any) -> Any:
        # Not every type can be copied as itself.
        stand_in = view.view(self.torch.uint8) if view.element_size() == 1 else view
        return stand_in.to(self.device, memory_format=self.torch.contiguous_format, copy=True).view(view.dtype)


Framework = NumPy | Torch


def framework_named(framework: str, device: Any) -> Framework:
    name = framework.strip().lower()
    if name in ("pt", "torch", "pytorch"):
        return Torch(device)
    if name == "cupy":
        return CuPy(device)
    if name not in ("np", "numpy", *CONVERTERS):
        raise InvalidError(f"the framework {framework!r} is none of pt, numpy, cupy, flax, tf, mlx and paddle")
    if device != "cpu":
        raise InvalidError(f"the device {device!r} can be chosen only for pt and cupy, not for {framework!r}")
    if name in CONVERTERS:
        module, function = CONVERTERS[name]
        return NumPy(getattr(importlib.import_module(module), function))
    return NumPy()
