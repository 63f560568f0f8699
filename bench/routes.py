"""Takes device memory by one route until it is refused, says why, and holds it: routes.py ROUTE CEILING_MIB"""

import os
import sys
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

MIB = 1 << 20
STEP = 128 * MIB
MAX_CONTEXTS = 16
DESCRIPTOR = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
Take = Callable[[int], object]


def ok(result: tuple[Any, ...]) -> Any:
    if int(result[0]):
        raise RuntimeError(result[0].name)
    return result[-1]


def on_device(properties: Any) -> Any:
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return properties


def physical(handle_types: Any = None) -> Any:
    properties = on_device(cu.CUmemAllocationProp())
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    if handle_types:
        properties.requestedHandleTypes = handle_types
    return ok(cu.cuMemCreate(STEP, properties, 0))


def from_pool() -> Take:
    properties = on_device(cu.CUmemPoolProps())
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    pool = ok(cu.cuMemPoolCreate(properties))
    return lambda _: ok(cu.cuMemAllocFromPoolAsync(STEP, pool, 0))


def graph_node(_: int) -> None:
    stream = ok(cu.cuStreamCreate(1))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    ok(cu.cuMemAllocAsync(STEP, stream))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0)), stream))
    ok(cu.cuStreamSynchronize(stream))


def array(_: int) -> None:
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.Depth, shape.NumChannels = 1024, 1024, STEP // (4 * MIB), 1
    shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
    ok(cu.cuArray3DCreate(shape))


def stack(step: int) -> None:
    def resize(steps: int) -> None:
        ok(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 1024 + 512 * steps))

    try:
        resize(step + 1)
    except RuntimeError:
        # The driver has let go of the old stack, which is the one to be measured.
        resize(step - 1)
        resize(step)
        raise


def context(step: int) -> None:
    if step < MAX_CONTEXTS:
        ok(cu.cuCtxCreate(None, 0, 0))


def mapped(_: int) -> None:
    handle = physical()
    ok(cu.cuMemMap(ok(cu.cuMemAddressReserve(STEP, 0, 0, 0)), STEP, 0, handle, 0))
    ok(cu.cuMemRelease(handle))


def exported(_: int) -> None:
    handle = physical(DESCRIPTOR)
    ok(cu.cuMemExportToShareableHandle(handle, DESCRIPTOR, 0))
    ok(cu.cuMemRelease(handle))


def managed(_: int) -> None:
    ok(cu.cuMemsetD8(ok(cu.cuMemAllocManaged(STEP, 1)), 1, STEP))
    ok(cu.cuCtxSynchronize())


def by_driver(route: str) -> Take:
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    routes: dict[str, Take] = {
        "graph": graph_node,
        "array": array,
        "odd-sizes": lambda _: [ok(cu.cuMemAlloc(MIB + 4096)) for _ in range(64)],
        "stack": stack,
        "contexts": context,
        "mapped": mapped,
        "exported": exported,
        "managed": managed,
    }
    return from_pool() if route == "pool" else routes[route]


def main(route: str, ceiling: int) -> None:
    by_torch = route.startswith("torch")
    if by_torch:
        import torch
    print("ready", flush=True)
    sys.stdin.readline()
    take = (lambda _: torch.ones(STEP, dtype=torch.uint8, device="cuda")) if by_torch else by_driver(route)
    held = []
    try:
        for step in range(ceiling * MIB // STEP):
            held.append(take(step))
        print("never refused", flush=True)
    except (RuntimeError, ValueError) as error:
        print("refused" if "out of memory" in str(error).lower().replace("_", " ") else "failed", flush=True)
    sys.stdin.readline()
    os._exit(0)


main(sys.argv[1], int(sys.argv[2]))
