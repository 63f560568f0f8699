"""Measures gpuslice on simulated Ascend cards, beside hami-vnpu-core if it is given, and prints Markdown tables."""

import argparse
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import HERE, Program, heading, output, row

QUOTA_MIB = 4096
# The older names, which both libraries accept.
QUOTA = {"NPU_MEM_QUOTA": str(QUOTA_MIB)}
LIMIT = QUOTA | {"NPU_PRIORITY": "90", "NPU_FIXED_SHARE_RATIO": "1"}
LIVE = [100, 100_000]
RUNS = 5
# Under each of the settings, the labels and the commands of ascend.c.
CALLS = [
    (QUOTA, {"allocate and free": "allocate", "memory query": "query", "launch, quota only": "launch"}),
    (LIMIT, {"launch, limit not reached": "launch"}),
]


@dataclass(frozen=True)
class Library:
    name: str
    path: Path | None = None
    manager: Path | None = None


@dataclass
class Group:
    """One quota group, on a simulated machine of its own."""

    program: Path
    variables: dict[str, str]
    endings: ExitStack

    def start(self) -> tuple[Program, int]:
        """Gives the moment of its first allocation too."""
        program = Program([str(self.program)], **self.variables)
        self.endings.callback(program.end)
        return program, int(float(hear(program)[0]))


def hear(program: Program) -> list[str]:
    words = program.hear().split() if program.has_spoken(300) else []
    return words or sys.exit("the program under test has died or hangs")


def ask(programs: Sequence[Program], command: str) -> list[list[float]]:
    for program in programs:
        program.say(command)
    return [[float(word) for word in hear(program)] for program in programs]


@contextmanager
def group(scratch: Path, library: Library, settings: dict[str, str]) -> Iterator[Group]:
    folder, simulator = Path(tempfile.mkdtemp(dir=scratch)), scratch / "simulator"
    (folder / "cards").touch()
    kernel = str(simulator / "libgpuslice_sim_kernel.so")
    variables = settings | {
        "GPUSLICE_SIM": str(folder / "cards"),
        "GPUSLICE_SIM_VENDOR": "cann",
        "GPUSLICE_DIR": str(folder),
        "LD_LIBRARY_PATH": str(simulator),
        "LD_PRELOAD": kernel,
        "NPU_GLOBAL_SHM_PATH": str(folder / "global"),
        "NPU_LOCAL_SHM_PATH": str(folder / "local"),
        "RUST_LOG": "error",
    }
    with ExitStack() as endings:
        if library.manager:
            manager = subprocess.Popen([library.manager], env=os.environ | variables, stdout=subprocess.DEVNULL)
            endings.callback(manager.wait)
            endings.callback(manager.kill)
        preload = {"LD_PRELOAD": f"{library.path}:{kernel}"} if library.path else {}
        yield Group(scratch / "ascend", variables | preload, endings)


def time_calls(scratch: Path, library: Library, processes: int) -> dict[tuple[str, int], list[float]]:
    """By label and number of live allocations, the time of a call past its hook and what the hook adds."""
    times = {}
    for settings, commands in CALLS:
        with group(scratch, library, settings) as quota_group:
            programs = [quota_group.start()[0] for _ in range(processes)]
            for live in LIVE:
                if any(total != QUOTA_MIB << 20 for [total] in ask(programs, f"hold {math.ceil(live / processes)}")):
                    sys.exit(f"{library.name} does not show the quota, so it is not in force")
                for label, command in commands.items():
                    times[label, live] = medians(ask(programs, command))
    return times


def medians(samples: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def columns(libraries: Sequence[Library]) -> list[str]:
    return ["bare", *(f"{library.name} adds" for library in libraries), *["ratio"] * (len(libraries) - 1)]


def ratio(added: Sequence[float]) -> list[str]:
    """There is none beside a hook that saves time by not calling the runtime."""
    return [f"{added[0] / theirs:.2f}" if theirs > 0 else "" for theirs in added[1:]]


def calls(scratch: Path, libraries: list[Library]) -> None:
    # How the simulator's threads fall on the cores differs between runs, and changes the cost of a launch.
    runs = {
        processes: [[time_calls(scratch, library, processes) for library in libraries] for _ in range(RUNS)]
        for processes in [1, 8]
    }
    heading("Ascend call", "processes", "live", *columns(libraries))
    for label in (label for _, commands in CALLS for label in commands):
        for processes, live in itertools.product(runs, LIVE):
            key = label, live
            bare, *added = medians([[run[0][key][0], *(times[key][1] for times in run)] for run in runs[processes]])
            row(label, processes, f"{live:,}", *(f"{ns:,.0f} ns" for ns in [bare, *added]), *ratio(added))


def first_allocation(scratch: Path, libraries: list[Library]) -> None:
    def once(library: Library) -> list[float]:
        start = time.monotonic_ns()
        with group(scratch, library, LIMIT) as quota_group:
            first = quota_group.start()[1] - start
            start = time.monotonic_ns()
            return [first / 1e6, (quota_group.start()[1] - start) / 1e6]

    rounds = [[once(library) for library in [Library("bare"), *libraries]] for _ in range(101)]
    heading("time to the first allocation", *columns(libraries))
    for at, label in enumerate(["the first process of a group", "a further process"]):
        bare, *added = medians([[past[at], *(each[at] - past[at] for each in others)] for past, *others in rounds])
        row(label, *(f"{ms:.2f} ms" for ms in [bare, *added]), *ratio(added))


SECTIONS = {"calls": calls, "start": first_allocation}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, help="one of the two tables")
    parser.add_argument("--gpuslice", default="gpuslice", help="the command whose libraries are measured")
    parser.add_argument("--vnpu", type=Path, help="hami-vnpu-core's libvnpu.so")
    parser.add_argument("--limiter", type=Path, help="hami-vnpu-core's manager program")
    options = parser.parse_args()
    if bool(options.vnpu) != bool(options.limiter):
        parser.error("--vnpu and --limiter go together")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        libraries = [Library("gpuslice", Path(output([options.gpuslice, "libs", folder]).strip()))]
        if options.vnpu:
            libraries.append(Library("hami-vnpu-core", options.vnpu.resolve(), options.limiter.resolve()))
        output(["cc", "-O2", str(HERE / "ascend.c"), "-o", f"{folder}/ascend", f"-L{folder}/simulator", "-lruntime"])
        for name in [options.only] if options.only else SECTIONS:
            SECTIONS[name](scratch, libraries)


main()
