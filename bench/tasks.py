"""Measures the task runner on the machine's first GPU, and prints Markdown."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from harness import HERE, heading, row


def through_c(library: Path, cccl: Path | None) -> None:
    flags = [f"-I{HERE.parent}/crates/capi/include", f"-L{library.parent}", f"-Xlinker=-rpath={library.parent}"]
    if cccl:
        flags += [f"-I{cccl / part}" for part in ["cudax/include", "libcudacxx/include", "thrust", "cub"]]
        flags += ["-DWITH_STF", "--expt-relaxed-constexpr", "--extended-lambda", "-lcuda"]
    with tempfile.TemporaryDirectory() as scratch:
        compiler = ["nvcc", "-O3", "-std=c++20", "-DNDEBUG", "-arch=native", str(HERE / "tasks.cu"), "-o", "tasks"]
        subprocess.run([*compiler, *flags, "-lgpuslice"], check=True, cwd=scratch)
        subprocess.run(["./tasks", HERE.parent], check=True, cwd=scratch)


def through_python() -> None:
    import cupy
    from gpuslice import Graph, Module, Runner, read

    average, runner = Module((HERE / "task_bodies.cu").read_text(), functions=["average"])["average"], Runner()
    heading("ns per task, from Python", "adding", "streams, first run", "resident, first run", "resident, again")
    for width, steps in [(1, 4096), (16, 256), (128, 64)]:
        rows, best = [list(half) for half in cupy.ones((2, width, 256), cupy.float32)], [1.0] * 4
        for _ in range(3):
            graph, times = Graph(), [time.perf_counter()]
            for step in range(steps):
                old, new = rows[step % 2], rows[1 - step % 2]
                for at in range(width):
                    graph.call(average, new[at], read(old[at - 1]), read(old[at]), read(old[(at + 1) % width]))
            for engine in ["streams", "resident", "resident"]:
                times.append(time.perf_counter())
                runner.submit(graph, engine=engine).wait()
            times.append(time.perf_counter())
            best = [min(known, times[at + 1] - times[at]) for at, known in enumerate(best)]
        row(f"{width} wide", *(f"{lap / len(graph) * 1e9:.0f}" for lap in best))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=HERE.parent / "dist/libgpuslice.so")
    parser.add_argument("--cccl", type=Path, help="a checkout of CCCL, to measure CUDASTF too")
    parser.add_argument("--only", choices=["c", "python"])
    options = parser.parse_args()
    if options.only != "python":
        through_c(options.library.resolve(), options.cccl and options.cccl.resolve())
    if options.only != "c":
        through_python()


main()
