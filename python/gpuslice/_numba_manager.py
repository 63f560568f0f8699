"""Numba's plug-in. Numba names no stream, so each allocation and free waits for the card."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba import cuda

from gpuslice._native import Buffer, memory_info, synchronize
from gpuslice.errors import UnsupportedError


class Manager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    interface_version = 1

    def initialize(self) -> None:
        self.card = int(self.context.device.id)

    def memalloc(self, size: int) -> Any:
        buffer = Buffer(max(size, 1), card=self.card)
        synchronize(self.card)
        # Numba's queue holds frees back within `defer_cleanup`, and otherwise runs them at once.
        pending = self.deallocations
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(buffer.ptr),
            size,
            finalizer=lambda: pending.add_item(wait_for_users, buffer, buffer.size),
        )

    @contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        try:
            with super().defer_cleanup():
                yield
        finally:
            self.deallocations.clear()

    def get_memory_info(self) -> Any:
        return cuda.MemoryInfo(*memory_info(self.card))

    def get_ipc_handle(self, memory: Any) -> Any:
        try:
            return super().get_ipc_handle(memory)
        except Exception as error:
            raise UnsupportedError(
                "another process can open only plain allocations, and a pool maps pages; "
                "call gpuslice.numba.install(ipc=True) in the process that makes the array"
            ) from error


def wait_for_users(buffer: Buffer) -> None:
    synchronize(buffer.card)
