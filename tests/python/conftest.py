"""The installed package, on simulated cards: gpuslice run --simulate cuda --device all -- pytest tests/python"""

import ctypes
import gc
import os
import subprocess
import sys
import textwrap

import pytest
from gpuslice import mr


def pytest_sessionstart():
    if "GPUSLICE_SIM_VENDOR" not in os.environ:
        pytest.exit(f"These tests need two simulated cards. {__doc__}", 2)


@pytest.fixture(autouse=True)
def fresh_pools():
    yield
    gc.collect()
    for card in range(2):
        mr.reset_current(card)
        mr.default_pool(card).set_maximum(None)
        mr.default_pool(card).trim()


@pytest.fixture
def program():
    """Runs a program in a process of its own, and gives its output."""

    def run(text, **variables):
        command = [sys.executable, "-c", textwrap.dedent(text)]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=30)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


class Driver:
    """Work as another library would queue it, on card 0."""

    def __init__(self):
        self.library, self.spin = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        context, module = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", ctypes.byref(module), b".visible .entry spin(.param .u64 nanoseconds) {}")
        self.call("cuModuleGetFunction", ctypes.byref(self.spin), module, b"spin")

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*(ctypes.c_uint64(it) if type(it) is int else it for it in arguments)) == 0

    def keep_busy(self, stream, seconds=0.1):
        nanoseconds = ctypes.c_uint64(int(seconds * 1e9))
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
        self.call("cuLaunchKernel", self.spin, 1, 1, 1, 1, 1, 1, 0, stream.handle, arguments, 0)

    def fill_late(self, buffer, value, stream):
        self.keep_busy(stream)
        self.call("cuMemsetD8Async", buffer.ptr, value, buffer.size, stream.handle)

    def read(self, ptr, size, stream):
        out = ctypes.create_string_buffer(size)
        self.call("cuMemcpyAsync", out, ptr, size, stream.handle)
        stream.synchronize()
        return out.raw


@pytest.fixture(scope="session")
def driver():
    return Driver()
