"""Measures gpuslice on the machine's first GPU, beside HAMi-core if it is given, and prints Markdown tables."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import neighbours
import pynvml
from harness import HERE, Program, Tool, await_imports, build_calls, heading, output, parse, row, worker

MIB = 1 << 20
QUOTA_MIB = 4096
# Also bounds managed memory where a quota does not hold.
CEILING_MIB = 3 * QUOTA_MIB
TORCH_ROUTES = {
    "torch": "",
    "torch-expandable": "expandable_segments:True",
    "torch-async": "backend:cudaMallocAsync",
}
ROUTES = [*TORCH_ROUTES, "pool", "graph", "array", "odd-sizes", "stack", "contexts", "mapped", "exported", "managed"]
SECTIONS = ["memory", "calls", "start", "throughput", "compute", "shares", "burst", "priority", "crowd", "processor"]


@dataclass
class Run:
    laps: list[float]
    busy: float

    @property
    def step(self) -> float:
        return statistics.fmean(self.laps)


def card() -> object:
    return pynvml.nvmlDeviceGetHandleByIndex(0)


def memory(tools: list[Tool]) -> None:
    if pynvml.nvmlDeviceGetMemoryInfo(card()).free < (CEILING_MIB + QUOTA_MIB) * MIB:
        sys.exit("the memory trials need 16 GiB free on the card")

    def start(tool: Tool, route: str) -> Program:
        command = tool.wrap([sys.executable, str(HERE / "routes.py"), route, str(CEILING_MIB)], memory=QUOTA_MIB)
        return Program(command, PYTORCH_CUDA_ALLOC_CONF=TORCH_ROUTES.get(route, ""))

    def held(program: Program) -> str:
        before = pynvml.nvmlDeviceGetMemoryInfo(card()).used
        program.say("go")
        outcome = program.hear() or "died"
        after = pynvml.nvmlDeviceGetMemoryInfo(card()).used
        program.end()
        return f"{(after - before) // MIB}, {outcome}"

    programs = {route: [start(tool, route) for tool in tools] for route in ROUTES}
    await_imports([program for each in programs.values() for program in each])
    heading(f"MiB held under {QUOTA_MIB}", *(tool.name for tool in tools))
    for route, each in programs.items():
        row(route, *map(held, each))


def calls(bare: Tool, tools: list[Tool]) -> None:
    program = build_calls(bare.scratch)
    everyone = [bare, *tools]
    quota = [json.loads(output(tool.wrap([program], memory=QUOTA_MIB))) for tool in everyone]
    capped = [json.loads(output(tool.wrap([program], memory=QUOTA_MIB, cap=90))) for tool in everyone]
    alone = [json.loads(output(tool.wrap([program], cap=100))) for tool in everyone]
    heading("call", "bare", *(f"{tool.name} adds" for tool in tools))
    for label, results, key in [
        ("allocate and free 256 B, 100 live", quota, "100 live"),
        ("allocate and free 256 B, 10,000 live", quota, "10000 live"),
        ("launch, quota only", quota, "launch"),
        ("launch, metered with no cap", alone, "launch"),
        ("launch, cap of 90% not reached", capped, "launch"),
    ]:
        row(label, f"{results[0][key]} ns", *(f"{result[f'{key} added']} ns" for result in results[1:]))
    # The meter is below the call, so here only whole runs can be compared.
    large = [min(one["large"], other["large"]) / 1000 for one, other in zip(quota, capped, strict=True)]
    row("allocate and free 4 MiB", f"{large[0]:.0f} µs", *(f"{each - large[0]:.0f} µs" for each in large[1:]))
    rounds = [[float(output(tool.wrap([program, "context"], memory=QUOTA_MIB))) for tool in everyone] for _ in range(7)]
    first = [statistics.median(times) for times in zip(*rounds, strict=True)]
    row("first context", f"{first[0]:.0f} ms", *(f"{each - first[0]:.0f} ms" for each in first[1:]))


def start_up(bare: Tool, tools: list[Tool]) -> None:
    def milliseconds(command: Sequence[str], repeats: int) -> float:
        def once() -> float:
            start = time.perf_counter()
            subprocess.run(command, check=True)
            return (time.perf_counter() - start) * 1e3

        return statistics.median(once() for _ in range(repeats))

    count = 500
    loop = ["sh", "-c", f"for _ in $(seq {count}); do /bin/true; done"]
    heading("start-up", "bare", *(f"{tool.name} adds" for tool in tools))
    once = [milliseconds(tool.wrap(["true"], memory=QUOTA_MIB), 15) for tool in [bare, *tools]]
    many = [milliseconds(tool.wrap(loop, memory=QUOTA_MIB), 3) for tool in [bare, *tools]]
    child = [(all_of_them - first) / count for all_of_them, first in zip(many, once, strict=True)]
    for label, times in [("a process that uses no GPU", child), ("a new slice, with its first process", once)]:
        row(label, f"{times[0]:.2f} ms", *(f"{each - times[0]:.2f} ms" for each in times[1:]))


def measure(program: Program, workload: str, seconds: float) -> Run:
    """Busy time is the mean of NVML's utilisation, read from outside the slice."""
    program.say(f"{workload} {seconds}")
    program.hear()
    readings = []
    while not program.has_spoken(0.02):
        readings.append(pynvml.nvmlDeviceGetUtilizationRates(card()).gpu)
    return Run([end - start for start, end in json.loads(program.hear())], statistics.fmean(readings))


def throughput(bare: Tool, tools: list[Tool], seconds: float) -> None:
    programs = [worker(tool, memory=4 * QUOTA_MIB) for tool in [bare, *tools]]
    await_imports(programs)
    rounds = [[measure(program, "resnet", seconds / 3).laps for program in programs] for _ in range(3)]
    steps = [statistics.median(lap for laps in runs for lap in laps) for runs in zip(*rounds, strict=True)]
    heading("quota only", "bare", *(tool.name for tool in tools))
    row("ResNet-50 throughput", f"{steps[0] * 1e3:.1f} ms a step", *(f"{steps[0] / step:.1%}" for step in steps[1:]))
    for program in programs:
        program.end()


def compute(bare: Tool, tools: list[Tool], workloads: list[str], caps: list[int], seconds: float) -> None:
    unlimited, programs = worker(bare), {(cap, tool): worker(tool, cap=cap) for cap in caps for tool in tools}
    await_imports([unlimited, *programs.values()])
    full = {workload: measure(unlimited, workload, seconds / 2) for workload in workloads}
    unlimited.end()
    heading("workload", "cap", "tool", "busy", "throughput", "slowest step ÷ (bare ÷ cap)")
    for workload, run in full.items():
        row(workload, "none", "bare", f"{run.busy:.1f}%", f"{run.step * 1e3:.1f} ms a step", "")
    for (cap, tool), program in programs.items():
        for workload in workloads:
            run, step = measure(program, workload, seconds), full[workload].step
            slowest = max(run.laps) / (step * 100 / cap)
            row(workload, f"{cap}%", tool.name, f"{run.busy:.1f}%", f"{step / run.step:.1%}", f"{slowest:.2f}")
        program.end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuslice", default="gpuslice", help="the command to measure")
    parser.add_argument("--hami", type=Path, help="HAMi-core's libvgpu.so")
    parser.add_argument("--workloads", nargs="+", default=["matmul", "resnet", "graph", "streams"])
    parser.add_argument("--caps", nargs="+", type=int, default=[10, 25, 60, 90])
    parser.add_argument("--seconds", type=float, default=3, help="the length of each run of a workload")
    options, chosen = parse(parser, "section", SECTIONS)
    pynvml.nvmlInit()
    print(f"{pynvml.nvmlDeviceGetName(card())}, driver {pynvml.nvmlSystemGetDriverVersion()}")
    with tempfile.TemporaryDirectory() as scratch:
        bare, tools = Tool("bare", "", scratch), [Tool("gpuslice", options.gpuslice, scratch)]
        if options.hami:
            tools.append(Tool("HAMi-core", str(options.hami.resolve()), scratch))
        sections = {
            "memory": lambda: memory(tools),
            "calls": lambda: calls(bare, tools),
            "start": lambda: start_up(bare, tools),
            "throughput": lambda: throughput(bare, tools, options.seconds),
            "compute": lambda: compute(bare, tools, options.workloads, options.caps, options.seconds),
            "shares": lambda: neighbours.shares(bare, tools, options.seconds),
            "burst": lambda: neighbours.burst(bare, tools, options.seconds),
            "priority": lambda: neighbours.priority(bare, tools, 4 * options.seconds),
            "crowd": lambda: neighbours.crowd(bare, tools),
            "processor": lambda: neighbours.processor(bare, tools, options.seconds),
        }
        for section in chosen:
            sections[section]()


main()
