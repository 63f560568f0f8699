"""Several tenants on one card."""

import functools
import json
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from harness import Program, Tool, await_imports, build_calls, heading, row, worker

MIXES = [
    [("matmul", 20), ("matmul", 70)],
    [("graph", 60), ("resnet", 30)],
    [("streams", 10), ("matmul", 20), ("graph", 30), ("resnet", 35)],
    [("resnet", 10), ("graph", 20), ("flood", 30), ("matmul", 35)],
    [("graph", 90), ("resnet", 60)],
]
SATURATING = ["matmul", "resnet", "graph", "flood"]
# The beginning and the end of each.
Steps = list[tuple[float, float]]


def together(programs: Sequence[Program], workloads: Sequence[str], seconds: float) -> list[Steps]:
    """They are all ready before any begins."""
    for length in [0, seconds]:
        for program, workload in zip(programs, workloads, strict=True):
            program.say(f"{workload} {length}")
        laps = [(program.hear(), json.loads(program.hear()))[1] for program in programs]
    return laps


def alone(program: Program, workload: str, seconds: float) -> float:
    return 1 / rates(together([program], [workload], seconds))[0]


def rates(runs: Sequence[Steps]) -> list[float]:
    """Steps a second, over the time in which all were running. A step across its edge counts in part."""
    first, last = max(steps[0][0] for steps in runs), min(steps[-1][1] for steps in runs)
    parts = [[(min(end, last) - max(start, first)) / (end - start) for start, end in steps] for steps in runs]
    return [sum(part for part in each if part > 0) / (last - first) for each in parts]


def latencies(steps: Steps) -> list[str]:
    cuts = statistics.quantiles([end - start for start, end in steps], n=100, method="inclusive")
    return [f"{1e3 * cuts[at]:.2f} ms" for at in [49, 98]]


@functools.cache
def bare_steps(bare: Tool, seconds: float) -> dict[str, float]:
    program = worker(bare)
    await_imports([program])
    steps = {workload: alone(program, workload, seconds / 2) for workload in [*SATURATING, "streams"]}
    program.end()
    return steps


def percents(programs: list[Program], workloads: Sequence[str], full: dict[str, float], seconds: float) -> list[float]:
    """Each program's throughput, in percent of a bare run's."""
    runs = together(programs, workloads, seconds)
    end_all(programs)
    return [100 * full[workload] * rate for workload, rate in zip(workloads, rates(runs), strict=True)]


def end_all(programs: Sequence[Program]) -> None:
    for program in programs:
        program.process.kill()
    for program in programs:
        program.end()


def listed(numbers: Sequence[float]) -> str:
    return ", ".join(f"{number:.1f}" for number in numbers)


def shares(bare: Tool, tools: list[Tool], seconds: float) -> None:
    teams = [[[worker(tool, cap=cap) for _, cap in mix] for tool in tools] for mix in MIXES]
    await_imports([program for each in teams for team in each for program in team])
    full = bare_steps(bare, seconds)
    heading("tenants", *(tool.name for tool in tools))
    for mix, each in zip(MIXES, teams, strict=True):
        got = [percents(team, [workload for workload, _ in mix], full, seconds) for team in each]
        row(", ".join(f"{workload} {cap}" for workload, cap in mix), *map(listed, got))


def burst(bare: Tool, tools: list[Tool], seconds: float) -> None:
    mixes = [SATURATING * 2, ["matmul"] * 8]
    teams = [[[worker(tool, cap=12, options="--burst") for _ in mix] for tool in [bare, tools[0]]] for mix in mixes]
    lone = [worker(tool, cap=12, options="--burst") for tool in [bare, tools[0]]]
    await_imports([program for each in teams for team in each for program in team] + lone)
    full = bare_steps(bare, seconds)
    heading("burst at 12%", "time-slicing", tools[0].name)
    for mix, each in zip(mixes, teams, strict=True):
        got = [percents(team, mix, full, seconds) for team in each]
        row(f"eight of {', '.join(dict.fromkeys(mix))}", *(f"{sum(team):.1f} ({listed(team)})" for team in got))
    for workload in SATURATING:
        rounds = [[alone(program, workload, seconds / 10) for program in lone] for _ in range(3)]
        row(f"{workload} alone", "", f"{100 * statistics.median(without / with_us for without, with_us in rounds):.1f}")
    end_all(lone)


def priority(bare: Tool, tools: list[Tool], seconds: float) -> None:
    def team(tool: Tool) -> list[Program]:
        trainers = [worker(tool, cap=40, options="--burst") for _ in range(2)]
        return [worker(tool, cap=20, options="--priority high"), *trainers]

    teams = [(trainer, tool, team(tool)) for trainer in ["resnet", "matmul"] for tool in [bare, *tools]]
    await_imports([program for _, _, programs in teams for program in programs])
    full = bare_steps(bare, seconds / 3)
    heading("beside two trainers", "tool", "median", "p99", "trainers' throughput")
    row("none", "bare", *latencies(together(teams[0][2][:1], ["request"], seconds / 5)[0]), "")
    for trainer, tool, programs in teams:
        requests, *runs = together(programs, ["request", trainer, trainer], seconds)
        end_all(programs)
        row(trainer, tool.name, *latencies(requests), f"{full[trainer] * sum(rates(runs)):.1%}")


def crowd(bare: Tool, tools: list[Tool]) -> None:
    count, command = 32, [build_calls(bare.scratch), "context"]
    all_at_once = ["sh", "-c", f'for _ in $(seq {count}); do "$@" & done; wait', "sh", *command]

    def seconds_and_errors(commands: Sequence[Sequence[str]]) -> tuple[float, int]:
        start = time.perf_counter()
        started = [
            subprocess.Popen(each, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for each in commands
        ]
        lines = [line for process in started for line in process.communicate()[0].splitlines()]
        answers = sum(line.replace(".", "").isdigit() for line in lines)
        return time.perf_counter() - start, max(count, len(lines)) - answers

    ways = {"bare": [all_at_once]}
    for tool in tools:
        ways[f"{tool.name}, one slice"] = [tool.wrap(all_at_once, memory=1024 * count, cap=50)]
        ways[f"{tool.name}, {count} slices"] = [tool.wrap(command, memory=1024, cap=3) for _ in range(count)]
    heading(f"{count} processes to a context", "time", "errors")
    for label, commands in ways.items():
        seconds, errors = seconds_and_errors(commands)
        row(label, f"{seconds:.2f} s", errors)


def processor(bare: Tool, tools: list[Tool], seconds: float) -> None:
    def percent_of_a_core(program: Program, length: float) -> float:
        def used() -> int:
            threads = Path(f"/proc/{program.process.pid}/task").glob("*/schedstat")
            return sum(int(file.read_text().split()[0]) for file in threads)

        before = used()
        time.sleep(length)
        return (used() - before) / length / 1e7

    def throttled(tool: Tool, cap: int) -> float:
        """The program queues 2 ms kernels, and hardly uses the processor itself."""
        program = Program(tool.wrap([tools[0].path, "trial", "cuda", "work", "1000"], memory=1024, cap=cap))
        time.sleep(1.5)
        percent = percent_of_a_core(program, seconds / 3)
        program.end()
        return percent

    def idle(program: Program) -> float:
        together([program], ["matmul"], 0.1)
        time.sleep(0.5)
        percent = percent_of_a_core(program, seconds)
        program.end()
        return percent

    resting = [worker(tool, cap=50) for tool in [bare, *tools]]
    await_imports(resting)
    heading("percent of a core, whole process", "bare", *(tool.name for tool in tools))
    row("idle, with a context", *(f"{idle(program):.3f}" for program in resting))
    for cap in [10, 50, 90]:
        row(f"throttled at {cap}%", "", *(f"{throttled(tool, cap):.1f}" for tool in tools))
