"""Does one feature twice through the Python interface, for interfaces.py, and prints the seconds of each time."""

import sys
import time
from collections.abc import Callable

import gpuslice
from gpuslice import Buffer, File, Graph, Module, Runner, read

Work = Callable[[], object]
ITEM, ROWS = 1000, 999
SOURCE = "__device__ void add(char* x, const char* y) { x[threadIdx.x] += y[threadIdx.x]; }"

feature, count, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
path, buffer = f"{folder}/{count}.safetensors", Buffer(max(count, ROWS) * ITEM)


def scattered(end: int) -> list[int]:
    return [at * 7919 % end for at in range(count)]


def allocate() -> Work:
    sizes, order = [1 + size for size in scattered(9000)], scattered(count)

    def work() -> None:
        blocks: list[Buffer | None] = [Buffer(size) for size in sizes]
        for at in order:
            blocks[at] = None

    return work


def residency() -> Work:
    addresses = [buffer.ptr + at * ITEM for at in scattered(count)]
    return lambda: all(map(gpuslice.residency, addresses))


def reads() -> Work:
    requests = [(buffer, ITEM, place * ITEM, at * ITEM) for at, place in enumerate(scattered(count))]
    return lambda: File(path).read_many(requests)


def tensors() -> Work:
    import cupy

    cupy.empty(1)
    load_file = gpuslice.safetensors.load_file
    return lambda: load_file(path, "cuda", framework="cupy")


def tasks() -> Work:
    add = Module(SOURCE, functions=["add"])["add"] if feature == "functions" else None
    runner, order = Runner(), scattered(ROWS)

    def work() -> Graph:
        graph = Graph()
        whole = graph.region(buffer)
        rows = [whole[at * ITEM : (at + 1) * ITEM] for at in order[:ROWS]]
        for at in range(count):
            if add:
                graph.call(add, rows[at % ROWS], read(rows[at // 3 % ROWS]))
            else:
                graph.fill(rows[at % ROWS], 1)
        runner.submit(graph).wait()
        return graph

    return work


FEATURES: dict[str, Callable[[], Work]] = {
    "allocate": allocate,
    "residency": residency,
    "read": lambda: lambda: File(path).read(buffer, count * ITEM, 13),
    "write": lambda: lambda: File(f"{folder}/out", "r+").write(buffer, count * ITEM, 13),
    "reads": reads,
    "tensors": tensors,
    "fills": tasks,
    "functions": tasks,
}
work = FEATURES[feature]()
for _ in range(2):
    start = time.perf_counter()
    kept = work()
    print(time.perf_counter() - start)
    del kept
