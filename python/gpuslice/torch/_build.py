"""Builds the shim against the installed PyTorch, once."""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gpuslice.errors import InstallError

SOURCES = Path(__file__).parent


def compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {named[0]}, which was not found" if named else "none was found"
    raise InstallError(f"PyTorch's shim needs a C++ compiler, and {missing}; install g++, or set CXX")


def header_folders(torch: Path) -> Iterator[Path]:
    """PyTorch's own packages come first, since they match it."""
    for packages in (torch.parent, *map(Path, sys.path)):
        yield from sorted(packages.glob("nvidia/cu*/include"))
    nvcc = shutil.which("nvcc")
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), nvcc and Path(nvcc).resolve().parents[1]]
    for home in map(Path, filter(None, [*homes, sys.prefix, "/usr/local/cuda", "/usr"])):
        yield home / "include"
        yield from sorted(home.glob("targets/*/include"))
    yield torch.parent / "triton/backends/nvidia/include"


def runtime_major(folder: Path) -> int | None:
    header = folder / "cuda_runtime_api.h"
    version = header.is_file() and re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
    return int(version[1]) // 1000 if version else None


def cuda_headers(torch: Path, major: int) -> list[Path]:
    """NVIDIA's packages keep the `crt` folder apart from the runtime's headers, which include it."""
    folders = list(dict.fromkeys(header_folders(torch)))
    runtime = [folder for folder in folders if runtime_major(folder) == major]
    crt = [folder for folder in runtime + folders if (folder / "crt/host_defines.h").is_file()]
    if not (runtime and crt):
        missing = "crt/host_defines.h" if runtime else "cuda_runtime_api.h"
        raise InstallError(
            f"PyTorch's shim needs the headers of CUDA {major}, and {missing} is in none of "
            f"{', '.join(map(str, folders))}; install the CUDA toolkit, or set CUDA_HOME"
        )
    return [runtime[0], crt[0]]


def library(torch: Path, version: str, cuda_major: int, cxx11_abi: bool) -> Path:
    """The shim for the PyTorch in the folder `torch`. One that is cached needs no compiler."""
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", f"-D_GLIBCXX_USE_CXX11_ABI={cxx11_abi:d}"]
    digest = hashlib.sha256(repr((version, flags, os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION"))).encode())
    for source in [*sorted(SOURCES.glob("*.h")), SOURCES / "shim.cpp", torch / "lib/libc10_cuda.so"]:
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuslice"
    built = cache / f"torch-{digest.hexdigest()[:24]}.so"
    if built.exists():
        return built

    command = [*compiler(), *flags, str(SOURCES / "shim.cpp"), f"-I{torch / 'include'}"]
    runtime, crt = cuda_headers(torch, cuda_major)
    command += [f"-I{runtime}", f"-idirafter{crt}", f"-L{torch / 'lib'}", "-lc10_cuda", "-lc10"]
    try:
        build_once(command, built, version)
    except OSError as error:
        raise InstallError(f"PyTorch's shim cannot be built in {cache}: {error}; set XDG_CACHE_HOME") from error
    return built


def build_once(command: list[str], built: Path, version: str) -> None:
    """The ranks of a job start together: one builds, and the others wait. Nobody sees half a file."""
    built.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with built.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if built.exists():
            return
        # The lock may not reach the other machines that share this folder.
        partial = built.with_suffix(f".{os.uname().nodename}.partial")
        done = subprocess.run([*command, "-o", partial], capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise InstallError(
                f"the shim, which is written for PyTorch 2.11, did not build against {version}:\n"
                f"{shlex.join(command)}\n{done.stderr[:4000]}"
            )
        partial.replace(built)
