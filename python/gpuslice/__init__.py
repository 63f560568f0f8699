"""Pointer residency, memory resources, file IO and task graphs for GPUs. Importing this starts no driver."""

import atexit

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
    Graph,
    Kernel,
    Module,
    Region,
    Residency,
    Run,
    Runner,
    Stream,
    StreamPool,
    __version__,
    card_count,
    current_card,
    drain_runs,
    file_traffic,
    memory_info,
    read,
    residency,
    synchronize,
    write,
)
from gpuslice.errors import (
    DriverError,
    Error,
    InstallError,
    InvalidError,
    NoCardError,
    OutOfMemoryError,
    TaskError,
    UnsupportedError,
)

# A host function cannot run once Python has begun to exit.
atexit.register(drain_runs)

# The frameworks' modules are left out, so that `import *` does not hide the frameworks themselves.
__all__ = [
    "Buffer",
    "DriverError",
    "Error",
    "File",
    "Future",
    "Graph",
    "InstallError",
    "InvalidError",
    "Kernel",
    "Module",
    "NoCardError",
    "OutOfMemoryError",
    "Region",
    "Residency",
    "Run",
    "Runner",
    "Stream",
    "StreamPool",
    "TaskError",
    "UnsupportedError",
    "__version__",
    "card_count",
    "current_card",
    "file_traffic",
    "memory_info",
    "mr",
    "read",
    "residency",
    "synchronize",
    "write",
]
