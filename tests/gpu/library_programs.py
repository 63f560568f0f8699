"""The programs of test_library.py. Each runs in a process of its own, and fails by an assertion with its figures."""

import ctypes
import faulthandler
import gc
import multiprocessing
import sys
from contextlib import contextmanager

import gpuslice
from gpuslice import Buffer, mr, residency

MIB, GIB = 1 << 20, 1 << 30
# About 0.3 s.
CYCLES = 500_000_000


def same(found, expected):
    assert found == expected, f"found {found!r}, expected {expected!r}"


@contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} about {words!r}")


def usage():
    return mr.default_pool(0).usage()


def installed(**options):
    import torch

    gpuslice.torch.install(**options)
    return torch


def has_context():
    driver, flags, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
    same(driver.cuInit(0), 0)
    same(driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active)), 0)
    return bool(active.value)


def torch_starts_lazily():
    torch = installed()
    torch.cuda.init()
    torch.cuda.empty_cache()
    same((torch.cuda.memory_allocated(), has_context()), (0, False))
    same((torch.empty(0, device="cuda").data_ptr(), usage().live), (0, 0))
    tensor = torch.empty(1024, device="cuda")
    gpuslice.torch.install()
    same((usage().live, residency(tensor).kind, torch.cuda.get_allocator_backend()), (4096, "device", "gpuslice"))
    with raises(gpuslice.InstallError, "maps pages already"):
        gpuslice.torch.install(ipc=True)
    with raises(RuntimeError, "ipc=True"):
        tensor.untyped_storage()._share_cuda_()


def too_late():
    import cupy
    import torch
    from numba import cuda

    _kept = torch.ones(1, device="cuda"), cupy.empty(1), cuda.device_array(1)
    for framework in (gpuslice.torch, gpuslice.cupy, gpuslice.numba):
        with raises(gpuslice.InstallError, "before its first"):
            framework.install()


def prefetch_leaves_no_error():
    import torch

    torch.ones(1, device="cuda")
    buffer = Buffer(4096, resource=mr.Prefetching(mr.Direct()))
    buffer.prefetch()
    same(ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}").cudaPeekAtLastError(), 0)
    same(torch.from_dlpack(buffer).fill_(2).sum().item(), 8192)


def torch_statistics():
    torch = installed()
    cuda = torch.cuda

    def take(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    kept = take(MIB), take(1)
    take(64 * MIB)
    same((cuda.memory_allocated(), cuda.max_memory_allocated()), (MIB + 512, 65 * MIB + 512))
    same(torch.accelerator.memory_allocated(), MIB + 512)
    cuda.reset_peak_memory_stats()
    take(8 * MIB)
    private = cuda.MemPool()
    with cuda.use_mem_pool(private):
        inside = take(20 * MIB)
    take(2 * MIB)
    same((usage().live, cuda.memory_allocated()), (MIB + 512, 21 * MIB + 512))
    same((cuda.max_memory_allocated(), cuda.memory_reserved()), (23 * MIB + 512, usage().reserved + 20 * MIB))
    del kept, inside, private
    take(GIB)
    free = cuda.mem_get_info()[0]
    cuda.empty_cache()
    same((cuda.memory_allocated(), cuda.memory_reserved(), usage().reserved), (0, 0, 0))
    assert cuda.mem_get_info()[0] - free >= GIB, (free, cuda.mem_get_info())
    assert cuda.max_memory_reserved() >= GIB, cuda.memory_summary()

    cuda.memory._record_memory_history()
    take(12345)
    assert 12345 in [event["size"] for event in cuda.memory._snapshot()["device_traces"][0]]


def torch_out_of_memory():
    torch = installed()
    cuda = torch.cuda

    def take(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    for size in (200 * GIB, 1 << 62):
        with raises(cuda.OutOfMemoryError, "CUDA out of memory"):
            take(size)
    kept = take(2 * GIB)
    with raises(cuda.OutOfMemoryError, "tensors hold 2.00 GiB"):
        take(2 * GIB)
    same(cuda.memory_stats()["num_ooms"], 3)
    del kept
    # Each allocator takes what the other has cached. An external stream's tensors are the native one's.
    stream = gpuslice.Stream()
    with cuda.stream(cuda.ExternalStream(stream.handle)):
        take(2 * GIB)
    same(usage().reserved, 0)
    take(2 * GIB)
    cuda.set_per_process_memory_fraction(0.25)
    with raises(cuda.OutOfMemoryError, "fraction"):
        take(GIB + MIB)
    same((take(GIB // 2).numel(), round(cuda.get_per_process_memory_fraction(), 2)), (GIB // 2, 0.25))


def torch_record_stream():
    torch = installed()
    side, private = torch.cuda.Stream(), torch.cuda.MemPool()

    def trial():
        source, copy = torch.ones(MIB, device="cuda"), torch.zeros(MIB, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(CYCLES)
            copy.copy_(source)
        source.record_stream(side)
        del source
        _later = [torch.full((MIB,), 2.0, device="cuda") for _ in range(8)]
        torch.cuda.synchronize()
        same(copy.cpu().unique().tolist(), [1])

    # The second time, no growth of the pool can hide a race by waiting.
    trial()
    trial()
    with torch.cuda.use_mem_pool(private):
        trial()
        trial()


def torch_graph_with_a_fork():
    torch = installed()
    source, graph, side = torch.ones(MIB, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    dies_in_capture = [source * 3 + 1]
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            forked = source * 3 + 1
        dies_in_capture.clear()
        main.wait_stream(side)
        result = forked * 2
        del forked
        with raises(torch.OutOfMemoryError, "CUDA out of memory"):
            torch.empty(200 * GIB, dtype=torch.uint8, device="cuda")
    # The graph's generator has a few words beside the source.
    same(usage().live // MIB, source.nbytes // MIB)
    later = []
    for stream in (torch.cuda.current_stream(), main, side):
        with torch.cuda.stream(stream):
            later += [torch.full((MIB,), 7.0, device="cuda") for _ in range(4)]
    source.fill_(2)
    torch.cuda.synchronize()
    graph.replay()
    same((result.unique().tolist(), torch.cat(later).unique().tolist()), ([14], [7]))
    del graph, result, later, source
    torch.cuda.empty_cache()
    same((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()), (0, 0))


def torch_cudnn_benchmark():
    torch = installed()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    layer, images = torch.nn.Conv2d(16, 32, 3), torch.randn(8, 16, 32, 32)
    expected = layer(images)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        found = layer.cuda()(images.cuda())
    found.sum().backward()
    torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=1e-3)
    assert max(event.device_memory_usage for event in profile.events()) >= found.nbytes, profile.key_averages()


def torch_compiled(mode=None):
    torch = installed()
    from torch._inductor import config, cudagraph_trees

    config.compile_threads = 1
    config.triton.slow_path_cudagraph_asserts = True

    def start(x):
        return x * 2 + 1

    def finish(x, adds):
        return x + 3 if adds else x * x

    first, second = torch.compile(start, mode=mode), torch.compile(finish, mode=mode)
    # The late branch makes a graph tree go back to a checkpoint.
    for step in range(8):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.full((4096,), float(step), device="cuda")
        middle = first(x)
        end = second(middle, step < 4)
        same((middle.tolist(), end.tolist()), (start(x).tolist(), finish(start(x), step < 4).tolist()))
        del middle, end
    if mode:
        tree = cudagraph_trees.get_container(0).tree_manager
        assert tree and tree.debug_checkpointing_counter > 0, "no checkpoint was restored"
    assert torch.cuda.memory_allocated() >= usage().live >= x.nbytes, (torch.cuda.memory_allocated(), usage())


def torch_graph_trees():
    torch_compiled("reduce-overhead")


def double_in_place(pipe, installs):
    import torch

    if installs:
        gpuslice.torch.install(ipc=True)
    theirs, own = pipe.recv(), torch.full((8,), 5.0, device="cuda")
    theirs.mul_(2)
    torch.cuda.synchronize()
    del theirs
    pipe.send(own)
    pipe.recv()


def torch_ipc():
    spawn, children = multiprocessing.get_context("spawn"), []
    for installs in (False, True):
        ours, theirs = spawn.Pipe()
        children.append((ours, spawn.Process(target=double_in_place, args=(theirs, installs), daemon=True)))
        children[-1][1].start()
        theirs.close()
    torch = installed(ipc=True)
    before = torch.zeros(100, device="cuda")
    for pipe, child in children:
        shared = torch.ones(8, device="cuda")
        pipe.send(shared)
        same((pipe.recv().tolist(), shared.tolist(), before.sum().item()), ([5] * 8, [2] * 8, 0))
        pipe.send("done")
        child.join()
        same(child.exitcode, 0)


def exchange():
    import cupy

    torch = installed()
    stream, side = gpuslice.Stream(), torch.cuda.Stream()
    buffer = Buffer.from_host(bytes(256), stream)
    writer = torch.from_dlpack(buffer).fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        torch.cuda._sleep(CYCLES)
        writer.fill_(3)
    with torch.cuda.stream(side):
        same(torch.from_dlpack(buffer).tolist(), [3] * 256)
    views = [cupy.from_dlpack(buffer), cupy.asarray(buffer)]
    same([(view.data.ptr, view.get().tolist()) for view in views], [(buffer.ptr, [3] * 256)] * 2)
    same(torch.as_tensor(buffer, device="cuda").data_ptr(), buffer.ptr)
    same(torch.from_dlpack(buffer.__dlpack__()).data_ptr(), buffer.ptr)
    same([Buffer.from_host(b"x", other).tobytes() for other in (side, cupy.cuda.Stream())], [b"x"] * 2)
    del buffer, writer
    same(usage().live, 256)
    del views
    gc.collect()
    same(usage().live, 0)


def cupy_and_numba():
    import cupy
    import numpy

    # numba-cuda still names an alias that NumPy 2.5 has removed.
    numpy.row_stack = numpy.vstack
    from numba import cuda

    for framework in (gpuslice.cupy, gpuslice.numba) * 2:
        framework.install()

    @cuda.jit
    def double(values):
        values[cuda.grid(1)] *= 2

    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.arange(1024, dtype="f4")
        same(float(array.sum()), 523776)
    other = cuda.to_device(numpy.ones(1024, "f4"))
    double[4, 256](other)
    same((other.copy_to_host().sum(), usage().live, cupy.get_default_memory_pool().total_bytes()), (2048, 8192, 0))
    with raises(cupy.cuda.memory.OutOfMemoryError, "Out of memory"):
        cupy.empty(200 * GIB, "u1")
    with raises(gpuslice.UnsupportedError, "ipc=True"):
        other.get_ipc_handle()
    del array, other
    gc.collect()
    same(usage().live, 0)


def rmm_buffers():
    import rmm

    gpuslice.rmm.install()
    gpuslice.rmm.install()
    buffer = rmm.DeviceBuffer.to_device(b"abcd")
    same((buffer.tobytes(), usage().live), (b"abcd", 4))
    with raises(MemoryError, "out of memory"):
        rmm.DeviceBuffer(size=200 * GIB)
    del buffer
    same(usage().live, 0)
    rmm.reinitialize(managed_memory=True)
    with raises(gpuslice.InstallError, "ManagedMemoryResource"):
        gpuslice.rmm.install()


def alternate():
    import cupy
    import torch

    for phase in (1, 2, 3):
        tensors = [torch.full((GIB // 4,), phase, dtype=torch.uint8, device="cuda") for _ in range(12)]
        same([tensor[-1].item() for tensor in tensors], [phase] * 12)
        del tensors
        array = cupy.full(3 * GIB, phase, "u1")
        same(array[-1].item(), phase)
        del array


def alternating_phases():
    gpuslice.torch.install()
    gpuslice.cupy.install()
    alternate()
    assert 3 * GIB <= usage().peak_reserved < 3.1 * GIB, usage()


def alternating_phases_run_out_on_two_pools():
    with raises(MemoryError, "Out of memory"):
        alternate()


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later(100, exit=True)
    globals()[sys.argv[1]]()
