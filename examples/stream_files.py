"""A stream of files through read, compute and write, checked against NumPy. It needs an NVIDIA card.

One graph serves all files. While one is computed, the next is read and the last is written.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from gpuslice import File, Graph, Module, Runner, read

FILES, SAMPLES = 12, 1 << 22
BYTES = 4 * SAMPLES
SOURCE = """
__global__ void smooth(float* out, const float* in, int count, float gain) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  out[at] = gain * (in[(at + count - 1) % count] + in[at] + in[(at + 1) % count]) / 3;
}
"""

smooth, graph = Module(SOURCE, kernels=["smooth"])["smooth"], Graph()
with graph.scope("one file"):
    raw, result = graph.temporary(BYTES), graph.temporary(BYTES)
    graph.copy(raw, graph.file_parameter("source")[:BYTES])
    graph.launch(smooth, SAMPLES // 256, 256, result, read(raw), SAMPLES, graph.scalar_parameter("gain"))
    graph.copy(graph.file_parameter("target")[:BYTES], result)

with tempfile.TemporaryDirectory() as folder:
    paths = [(Path(folder, f"{at}.in"), Path(folder, f"{at}.out")) for at in range(FILES)]
    for gain, (source, _) in enumerate(paths):
        np.random.default_rng(gain).random(SAMPLES, np.float32).tofile(source)

    start, runner = time.perf_counter(), Runner(depth=4)
    runs = [
        runner.submit(graph, {"source": File(source), "target": File(target, "w"), "gain": gain})
        for gain, (source, target) in enumerate(paths)
    ]
    for run in runs:
        run.wait()
    seconds = time.perf_counter() - start

    for gain, (source, target) in enumerate(paths):
        samples = np.fromfile(source, np.float32)
        expected = gain * (np.roll(samples, 1) + samples + np.roll(samples, -1)) / 3
        np.testing.assert_allclose(np.fromfile(target, np.float32), expected, rtol=1e-5)
print(f"{FILES} files at {FILES * BYTES / seconds / 1e9:.1f} GB/s, and equal to NumPy's")
