"""Pointer residency, memory resources and file IO for GPUs. Importing this starts no driver."""

from gpuslice import cupy as cupy
from gpuslice import mr
from gpuslice import numba as numba
from gpuslice import rmm as rmm
from gpuslice import safetensors as safetensors
from gpuslice import torch as torch
from gpuslice._native import (
    Buffer,
    File,
    Future,
    Residency,
    Stream,
    StreamPool,
    __version__,
    card_count,
    current_card,
    file_traffic,
    memory_info,
    residency,
    synchronize,
)
from gpuslice.errors import (
    DriverError,
    Error,
    InstallError,
    InvalidError,
    NoCardError,
    OutOfMemoryError,
    UnsupportedError,
)

# The frameworks' modules are left out, so that `import *` does not hide the frameworks themselves.
__all__ = [
    "Buffer",
    "DriverError",
    "Error",
    "File",
    "Future",
    "InstallError",
    "InvalidError",
    "NoCardError",
    "OutOfMemoryError",
    "Residency",
    "Stream",
    "StreamPool",
    "UnsupportedError",
    "__version__",
    "card_count",
    "current_card",
    "file_traffic",
    "memory_info",
    "mr",
    "residency",
    "synchronize",
]
