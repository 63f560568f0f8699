"""Puts PyTorch's tensors on the cards' default pools."""

import threading

from gpuslice import _native
from gpuslice.errors import InstallError

__all__ = ["install"]

_installing = threading.Lock()


def install(*, ipc: bool = False) -> None:
    """Call this before PyTorch first uses the GPU. It starts no driver, and a second call changes nothing.

    With `ipc`, tensors can be shared with other processes: the pools then hold plain allocations, and cannot move
    pages. The first call for each build of PyTorch compiles a shim, which takes a few seconds.
    """
    import torch

    if torch.version.cuda is None:
        raise InstallError(f"the shim needs a CUDA build of PyTorch, and {torch.__version__} is not one")
    with _installing:
        if torch.cuda.get_allocator_backend() != "gpuslice":
            _load_shim(ipc)
        elif ipc:
            _native.make_default_pools_shareable()


def _load_shim(ipc: bool) -> None:
    import ctypes
    from pathlib import Path

    import torch

    from gpuslice.torch import _build

    if torch.cuda.is_initialized():
        raise InstallError("PyTorch has started CUDA already; call install() before its first use of the GPU")
    cuda_major = int(torch.version.cuda.split(".")[0])
    path = _build.library(Path(torch.__file__).parent, torch.__version__, cuda_major, torch.compiled_with_cxx11_abi())
    try:
        shim = ctypes.CDLL(str(path))
    except OSError as error:
        raise InstallError(f"PyTorch's shim cannot be loaded: {error}; delete it, to have it built again") from error
    if ipc:
        _native.make_default_pools_shareable()
    shim.gpuslice_install.restype = ctypes.c_char_p
    if refusal := shim.gpuslice_install(ctypes.c_void_p(_native.shim_table())):
        raise InstallError(refusal.decode())
