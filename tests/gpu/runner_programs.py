"""The programs of test_library.py for the runner. Each runs in a process of its own, in an empty folder."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from gpuslice import Graph, Kernel, Module, Runner, read
from library_programs import CYCLES, same

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ADD = """
__device__ void add(float* out, const float* in, float factor, long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
  out[threadIdx.x] += factor * in[threadIdx.x];
}
"""


def the_examples_pass():
    for command in ["cholesky.py --prefix run", "cholesky.py --engine streams", "stream_files.py"]:
        script, *options = command.split()
        assert "equal to NumPy's" in subprocess.check_output([sys.executable, EXAMPLES / script, *options], text=True)
    same(Path("run.timeline.json").read_text().count('"cat":"task"'), 2600)


def arrays_of_each_library_are_arguments():
    import cupy
    import torch

    add, graph = Module(ADD, functions=["add"], threads=8)["add"], Graph()
    double = Kernel(
        cupy.RawKernel('extern "C" __global__ void twice(float* a, float b) { a[threadIdx.x] *= b; }', "twice")
    )
    tensor, array = torch.zeros(2, 4, device="cuda"), cupy.ones(8, cupy.float32)
    graph.call(add, array, read(tensor), 3, 0)
    graph.launch(double, 1, 8, array, 2.0)
    graph.call(add, graph.parameter("out", 32), read(array), 0.5, 0, mark=True)
    graph.call(add, tensor, read(array), 0, 0)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        out = torch.zeros_like(tensor.fill_(1))
        Runner().submit(graph, {"out": out}, dump="marked", prefix="run").wait()
    same((out.tolist(), np.load("run.dump/2-0-after.npy").tolist()), ([[4] * 4] * 2,) * 2)


def a_first_launch_beside_the_resident_kernel_finishes():
    import torch

    add, graph = Module(ADD, functions=["add"], threads=1)["add"], Graph()
    total, one = torch.zeros(1, device="cuda"), torch.ones(1, device="cuda")
    for _ in range(100_000):
        graph.call(add, total, read(one), 1, 100_000)
    runner = Runner()
    run = runner.submit(graph)
    while total.item() == 0:
        pass
    # PyTorch loads this kernel only now.
    same((torch.erfinv(torch.zeros(3, device="cuda")).sum().item(), run.done()), (0, False))
    run.wait()
    same(total.item(), 100_000)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
