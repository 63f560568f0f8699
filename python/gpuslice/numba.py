"""Puts Numba's device arrays on the cards' current resources, which are the default pools unless they were set."""

from gpuslice import _native
from gpuslice.errors import InstallError

__all__ = ["install"]


def install(*, ipc: bool = False) -> None:
    """Call this before Numba first uses the GPU. A second call changes nothing.

    With `ipc`, arrays can be shared with other processes: the pools then hold plain allocations, and cannot move pages.
    """
    from numba import cuda
    from numba.cuda.cudadrv import driver

    from gpuslice._numba_manager import Manager

    # Numba fills this in when it makes its first context, and has no public way to ask.
    if driver._memory_manager not in (None, Manager):
        raise InstallError("Numba has a memory manager already; call install() before its first use of the GPU")
    if ipc:
        _native.make_default_pools_shareable()
    cuda.set_memory_manager(Manager)
