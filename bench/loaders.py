"""Does one kind of file IO with one library, in a process of its own, and prints its times as JSON.

Each peer has the fastest settings that we found for it.
"""

import argparse
import importlib
import json
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], object]
READS = 20_000
LAYER = {"qkv": (6144, 4096), "o": (4096, 4096), "up": (28672, 4096), "down": (4096, 14336), "norm": (4096,)}
GPT2_LAYER = [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768), *[(768,)] * 6]
SHAPES: dict[str, tuple[list[Any], Any]] = {
    "large": ([*LAYER.values()] * 20, torch.bfloat16),
    "small": ([(128, 256)] * 20_000, torch.bfloat16),
    "gpt2": ([(50257, 768), (1024, 768), *GPT2_LAYER * 12, (768,), (768,)], torch.float32),
}


def tensors_of(shape: str) -> dict[str, Any]:
    shapes, dtype = SHAPES[shape]
    return {f"tensor.{at}": torch.randn(it, dtype=dtype, device="cuda") for at, it in enumerate(shapes)}


def loader(way: str, module: Any, path: str) -> Work:
    def prefetching() -> object:
        with module.safe_open(path, "pt", device="cuda:0") as file, file.prefetch(device="cuda:0") as tensors:
            return dict(tensors)

    def fast() -> object:
        opened = module.SafeTensorsFileLoader(None, "cuda:0", nogds=True)
        opened.add_filenames({0: [path]})
        copied = opened.copy_files_to_device()
        return {name: copied.get_tensor(name) for name in opened.get_keys()}, copied, opened

    def streaming() -> object:
        with module.SafetensorsStreamer() as streamer:
            streamer.stream_file(path)
            return {name: tensor.to("cuda:0") for name, tensor in streamer.get_tensors()}

    def instant() -> object:
        with module.safe_open(path, framework="pt", device=0, backend=module.Backend.MMAP) as file:
            return dict(file.tensors())

    ways: dict[str, Work] = {
        "gpuslice": lambda: module.safetensors.load_file(path, "cuda:0"),
        "safetensors": lambda: module.torch.load_file(path, "cuda:0"),
        "safetensors_prefetch": prefetching,
        "fastsafetensors": fast,
        "runai_model_streamer": streaming,
        "instanttensor": instant,
    }
    return ways[way]


def reader(kind: str, way: str, module: Any, path: str) -> Work:
    import cupy

    file = module.File(path) if way == "gpuslice" else module.CuFile(path)
    if kind == "raw":
        whole = cupy.empty(os.path.getsize(path), cupy.uint8)
        return lambda: file.read(whole)
    rows, blocks = list(cupy.empty((READS, 4096), cupy.uint8)), os.path.getsize(path) // 4096
    requests = [(row, 4096, random.randrange(blocks) * 4096) for row in rows]
    if way == "gpuslice":
        return lambda: file.read_many(requests)
    return lambda: [future.get() for future in [file.pread(*request) for request in requests]]


def timed(work: Work) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    kept = work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start, kept)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["folder", "way", "kind", "shape"]:
        parser.add_argument(name)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--cores", type=int)
    options = parser.parse_args()
    way, kind, path = options.way, options.kind, f"{options.folder}/{options.shape}.safetensors"
    if options.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    os.environ |= {"KVIKIO_NTHREADS": "16", "KVIKIO_COMPAT_MODE": "ON", "KVIKIO_AUTO_DIRECT_IO_READ": "0"}
    os.environ["FASTSAFETENSORS_ODIRECT"] = "0"
    # Some peers write to the standard output.
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    importlib.import_module("safetensors.torch")
    module = importlib.import_module(way.removesuffix("_prefetch"))
    print("ready", file=report)
    sys.stdin.readline()
    torch.zeros(1, device="cuda")
    if kind in ("make", "save"):
        tensors, target = tensors_of(options.shape), path if kind == "make" else f"{path}.{way}"
        save = module.safetensors.save_file if way == "gpuslice" else module.torch.save_file
        laps = [timed(lambda: save(tensors, target))]
        os.sync() if kind == "make" else os.remove(target)
    else:
        work = loader(way, module, path) if kind == "load" else reader(kind, way, module, path)
        laps = [timed(work), min(timed(work), timed(work))]
        # InstantTensor's pages are not dropped, so its figure would be a warm one.
        if options.cold and way != "instanttensor":
            with open(path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                laps.append(timed(work))
                # The next program finds it warm.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
                while file.read(16 << 20):
                    pass
    print(json.dumps([lap / READS if kind == "random" else lap for lap in laps]), file=report)


if __name__ == "__main__":
    main()
