import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import gpuslice
import pytest
from gpuslice import Buffer, Stream, mr


def test_the_wheel_has_the_command_and_the_types():
    command = shutil.which("gpuslice", path=Path(sys.executable).parent)
    assert subprocess.check_output([command, "--version"], text=True).split() == ["gpuslice", gpuslice.__version__]
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(gpuslice.__path__[0]))


def test_importing_starts_no_driver(program):
    text = """
        import os, gpuslice
        gpuslice._native.make_default_pools_shareable()
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        print("libcuda" in open("/proc/self/maps").read(), gpuslice.card_count())
    """
    assert (program(text), gpuslice.card_count()) == ("False 1", 2)


def test_a_machine_without_cards_says_so(program):
    text = """
        import os, gpuslice
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        try:
            gpuslice.Buffer(1)
        except gpuslice.NoCardError as error:
            print(error)
    """
    assert program(text).startswith("no GPU was found")


def test_live_objects_do_not_spoil_the_exit(program):
    text = """
        from gpuslice import *
        plain = mr.Direct()
        mr.set_current(mr.Pool(mr.Callback(plain.allocate, plain.deallocate)))
        kept = Buffer(8, Stream()), Buffer(8).__dlpack__(), StreamPool().get()
        print(len(kept))
    """
    assert program(text) == "3"


@pytest.mark.parametrize("waits", ["drop", "tobytes", "synchronize", "trim"])
def test_other_threads_run_while_a_call_waits(driver, waits):
    stream, pool = Stream(), mr.Pool()
    buffers = [Buffer(8, stream, mr.Direct() if waits == "drop" else pool)]
    driver.keep_busy(stream, 0.4)
    if waits == "trim":
        buffers.clear()
    call = {
        "drop": buffers.clear,
        "tobytes": lambda: buffers[0].tobytes(),
        "synchronize": stream.synchronize,
        "trim": pool.trim,
    }[waits]
    ran_at = []
    other = threading.Timer(0.05, lambda: ran_at.append(time.monotonic()))
    other.start()
    call()
    returned_at = time.monotonic()
    other.join()
    assert ran_at[0] < returned_at - 0.1


def test_a_drop_gives_up_the_gil_when_the_pool_is_busy(driver):
    kept, _freed = [Buffer(8)], Buffer(8).size
    driver.keep_busy(SimpleNamespace(handle=0), 0.4)
    ran_at = []
    others = [threading.Thread(target=mr.default_pool().trim)]
    others.append(threading.Timer(0.1, lambda: ran_at.append(time.monotonic())))
    started_at = time.monotonic()
    for other in others:
        other.start()
    time.sleep(0.05)
    kept.clear()
    for other in others:
        other.join()
    assert (ran_at[0] < started_at + 0.3, mr.default_pool().usage().live) == (True, 0)


def test_a_hit_in_the_default_pool_keeps_the_gil():
    Buffer(8)
    may_run, order, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: may_run.wait() and order.append("other"))
    sys.setswitchinterval(10)
    other.start()
    may_run.set()
    for _ in range(20_000):
        Buffer(8)
    order.append("own")
    sys.setswitchinterval(interval)
    other.join()
    assert (order, mr.default_pool().usage().live) == (["own", "other"], 0)
