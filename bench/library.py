"""Measures the memory library on the machine's first GPU, beside the peers that are installed, and prints Markdown."""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

from harness import HERE, TURN, Program, heading, parse, row

MIB = 1 << 20
WORKLOADS = ["resnet", "transformer", "decoding"]
ALLOCATORS = ["gpuslice", "expandable", "caching"]


def folder_of(package: str) -> Path | None:
    found = importlib.util.find_spec(package)
    return Path(found.submodule_search_locations[0]) if found and found.submodule_search_locations else None


def calls(library: Path) -> None:
    includes, libraries, flags = [HERE.parent / "crates/capi/include"], [library.resolve().parent], ["-lgpuslice"]
    if (rmm := folder_of("librmm")) and (logger := folder_of("rapids_logger")):
        includes += [rmm / "include", rmm / "include/rapids", logger / "include"]
        libraries += [rmm / "lib64", logger / "lib64"]
        flags += ["-DWITH_RMM", "-lrmm", "-lrapids_logger"]
    if torch := folder_of("torch"):
        includes, libraries = [*includes, torch / "include"], [*libraries, torch / "lib"]
        flags += ["-DWITH_TORCH", "-lc10", "-lc10_cuda"]
    flags += [f"-I{folder}" for folder in includes]
    flags += [flag for folder in libraries for flag in [f"-L{folder}", f"-Xlinker=-rpath={folder}"]]
    with tempfile.TemporaryDirectory() as scratch:
        program = f"{scratch}/allocators"
        subprocess.run(["nvcc", "-O2", "-std=c++20", str(HERE / "allocators.cpp"), "-o", program, *flags], check=True)
        subprocess.run([program], check=True)


def buffers() -> None:
    import cupy
    import gpuslice

    pool = cupy.get_default_memory_pool()
    ways: dict[str, Callable[[int], object]] = {"gpuslice.Buffer": gpuslice.Buffer, "CuPy's pool": pool.malloc}
    statements = dict.fromkeys(ways, "make(size)")
    if folder_of("rmm"):
        import rmm

        rmm.reinitialize(pool_allocator=True, initial_pool_size=1024 * MIB)
        ways["rmm.DeviceBuffer"], statements["rmm.DeviceBuffer"] = rmm.DeviceBuffer, "make(size=size)"
    sizes, count = [256, MIB, 256 * MIB], 100_000
    heading("ns to make and drop one, from Python", "256 B", "1 MiB", "256 MiB")
    for name, make in ways.items():
        timers = [timeit.Timer(statements[name], globals={"make": make, "size": size}) for size in sizes]
        row(name, *(f"{min(timer.repeat(3, count)) / count * 1e9:.0f}" for timer in timers))


def training(steps: int) -> None:
    def start(workload: str, allocator: str) -> Program:
        return Program([sys.executable, str(HERE / "training.py"), workload, allocator, f"--steps={steps}"])

    programs = {(workload, allocator): start(workload, allocator) for workload in WORKLOADS for allocator in ALLOCATORS}
    for program in programs.values():
        program.hear()
    for _ in range(steps // TURN):
        for program in programs.values():
            program.say("go")
            program.hear()
    heading("workload", "allocator", "step, first half", "second half", "peak live", "waste")
    for (workload, allocator), program in programs.items():
        *halves, live, reserved = json.loads(program.hear())
        times = (f"{step * 1e3:.1f} ms" for step in halves)
        row(workload, allocator, *times, f"{live // MIB} MiB", f"{(reserved - live) // MIB} MiB")
        program.end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=HERE.parent / "dist/libgpuslice.so")
    parser.add_argument("--steps", type=int, default=120, help=f"a multiple of {TURN}")
    sections: dict[str, Callable[[], None]] = {
        "calls": lambda: calls(options.library),
        "buffers": buffers,
        "training": lambda: training(options.steps // TURN * TURN),
    }
    options, chosen = parse(parser, "section", sections)
    for section in chosen:
        sections[section]()


main()
