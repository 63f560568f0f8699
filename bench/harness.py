"""Starts programs under each tool, and prints Markdown tables."""

import argparse
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The steps that a training program makes before it lets the next one go on.
TURN = 10


@dataclass(frozen=True)
class Tool:
    name: str
    path: str
    scratch: str

    def wrap(
        self, command: Sequence[str], memory: int | None = None, cap: int | None = None, options: str = ""
    ) -> list[str]:
        """`options` are gpuslice's own."""
        if self.name == "gpuslice":
            limits = [f"--memory={memory}MiB"] * bool(memory) + [f"--compute={cap}%"] * bool(cap)
            return [self.path, "run", "--device=0", *limits, *options.split(), "--", *command]
        if self.name == "HAMi-core":
            settings = {
                "LD_PRELOAD": self.path,
                "CUDA_REDIRECT": self.path,
                "LIBCUDA_LOG_LEVEL": 0,
                "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{tempfile.mkdtemp(dir=self.scratch)}/region",
                "CUDA_DEVICE_MEMORY_LIMIT": f"{memory or 0}m",
                "CUDA_DEVICE_SM_LIMIT": cap or 0,
                "GPU_CORE_UTILIZATION_POLICY": "force",
            }
            return ["env", *(f"{name}={value}" for name, value in settings.items()), *command]
        return list(command)


class Program:
    """Started early, since imports are slow. It touches the GPU only when it is told to."""

    def __init__(self, command: Sequence[str], **variables: str) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, env=os.environ | variables)

    def say(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())

    def hear(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().decode().strip()

    def has_spoken(self, wait: float) -> bool:
        assert self.process.stdout
        return bool(select.select([self.process.stdout], [], [], wait)[0])

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def parse(parser: argparse.ArgumentParser, kind: str, known: Iterable[str]) -> tuple[argparse.Namespace, list[str]]:
    """The options, and the parts of that `kind` which the command line names; all, if it names none."""
    names = list(known)
    parser.add_argument(f"{kind}s", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    options = parser.parse_args()
    chosen = getattr(options, f"{kind}s")
    if unknown := set(chosen) - set(names):
        parser.error(f"no such {kind}: {', '.join(unknown)}")
    return options, chosen or names


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: object) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def output(command: Sequence[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def await_imports(programs: Sequence[Program]) -> None:
    for program in programs:
        program.hear()


def worker(tool: Tool, memory: int | None = None, cap: int | None = None, options: str = "") -> Program:
    return Program(tool.wrap([sys.executable, str(HERE / "workloads.py")], memory, cap, options))


def build_calls(scratch: str) -> str:
    program = f"{scratch}/calls"
    output(["nvcc", "-O2", "--cudart=none", str(HERE / "calls.c"), "-o", program, "-lcuda"])
    return program
