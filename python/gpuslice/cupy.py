"""Puts CuPy's arrays on the cards' current resources, which are the default pools unless they were set."""

import gc
from typing import Any

from gpuslice._native import Buffer, default_pool
from gpuslice.errors import InstallError, OutOfMemoryError

__all__ = ["allocator", "install"]


def allocator(size: int) -> Any:
    """What `install` gives to `cupy.cuda.set_allocator`. It also serves `cupy.cuda.using_allocator`."""
    from cupy import cuda

    card, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
    try:
        buffer = Buffer(size, stream, None, card)
    except OutOfMemoryError:
        # As in CuPy's own pool: arrays may be held only by cycles.
        gc.collect()
        try:
            buffer = Buffer(size, stream, None, card)
        except OutOfMemoryError as error:
            raise cuda.memory.OutOfMemoryError(size, default_pool(card).usage().live) from error
    return cuda.MemoryPointer(cuda.UnownedMemory(buffer.ptr, size, buffer, card), 0)


def install() -> None:
    """Call this before CuPy makes its first array. A second call changes nothing."""
    import cupy

    if cupy.cuda.get_allocator() is allocator:
        return
    own = cupy.get_default_memory_pool()
    if used := own.used_bytes():
        raise InstallError(f"CuPy has {used} bytes of arrays in its own pool; call install() before its first array")
    own.free_all_blocks()
    cupy.cuda.set_allocator(allocator)
