"""How PyTorch's shim is built and cached, with a stand-in for the compiler. tests/gpu has the shim itself."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from gpuslice import InstallError
from gpuslice.torch import _build


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """No real CUDA has the version 99."""
    write(tmp_path / "site/torch/lib/libc10_cuda.so")
    write(tmp_path / "site/nvidia/cu99/include/cuda_runtime_api.h", "#define CUDART_VERSION  99000")
    write(tmp_path / "site/nvidia/cuda_nvcc/include/crt/host_defines.h")
    write(tmp_path / "cxx", f'echo "$@" >> {tmp_path}/runs; for out; do :; done; : > $out; sleep .2; echo whole > $out')
    monkeypatch.setenv("CXX", f"sh {tmp_path}/cxx")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda version="2.11", cuda=99: _build.library(tmp_path / "site/torch", version, cuda, True)


def test_it_is_built_once_for_each_pytorch(build, tmp_path, monkeypatch):
    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(lambda _: build().read_text(), range(4))) == ["whole\n"] * 4
    assert build("2.12") != build()
    first, _second = (tmp_path / "runs").read_text().splitlines()
    assert "cu99/include -idirafter" in first
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert build().exists()


def test_what_is_missing_is_named(build, tmp_path, monkeypatch):
    with pytest.raises(InstallError, match="headers of CUDA 98.*cuda_runtime_api.h.*CUDA_HOME"):
        build(cuda=98)
    write(tmp_path / "cxx", 'for out; do :; done; : > $out; echo "no member named x" >&2; exit 1')
    for _ in range(2):
        with pytest.raises(InstallError, match="(?s)did not build against 2.11.*no member named x"):
            build()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InstallError, match=r"needs a C\+\+ compiler"):
        build()
