"""Times each feature through each interface, on a small input, a large one and ten times that, and prints Markdown."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from harness import HERE, heading, output, parse, row

ITEM, COUNTS, SLICES = 1000, [30, 30_000, 300_000], [2, 25, 250]
FEATURES = {
    "allocate": "allocate and free a block",
    "residency": "residency",
    "read": "1000 B of one read",
    "write": "1000 B of one write",
    "reads": "a read of 1000 B in a batch",
    "tensors": "load a tensor of 1000 B",
    "fills": "a task on streams",
    "functions": "a resident task",
}
COMMANDS = ["run --device=0 --memory=1GiB -- true", "list", "top --once", "metrics --once", "set s0 --compute=5%"]


def measured(command: Sequence[str]) -> tuple[str, float, int]:
    """Its output, its seconds, and its peak of resident memory in MiB."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return printed, time.perf_counter() - start, usage.ru_maxrss >> 10


def write_tensors(folder: Path, count: int) -> None:
    with open(folder / f"{count}.safetensors", "wb") as file:
        file.seek(8)
        for at in range(count):
            entry = {"dtype": "U8", "shape": [ITEM], "data_offsets": [at * ITEM, (at + 1) * ITEM]}
            file.write(f'{"," if at else "{"}"layer.{at}.weight":{json.dumps(entry)}'.encode())
        length = file.write(b"}") + file.tell() - 9
        file.writelines(bytes(ITEM) for _ in range(count))
        file.seek(0)
        file.write(length.to_bytes(8, "little"))


def library(dist: Path, folder: Path, features: list[str]) -> None:
    flags = [f"-I{HERE.parent}/crates/capi/include", f"-L{dist}", f"-Wl,-rpath={dist}", "-lgpuslice"]
    output(["cc", "-O2", str(HERE / "features.c"), "-o", f"{folder}/features", *flags])
    programs = {
        "Rust": [f"{dist}/features"],
        "C": [f"{folder}/features"],
        "Python": [sys.executable, f"{HERE}/features.py"],
    }
    for count in COUNTS:
        write_tensors(folder, count)
    heading("ns each: first, again", "through", *(f"{count:,}" for count in COUNTS), "MiB added: large, tenfold")
    for feature in features:
        for name, program in programs.items():
            if (feature, name) == ("tensors", "C"):
                continue
            cells, peaks = [], []
            for count in COUNTS:
                (folder / "out").write_bytes(b"")
                printed, _, peak = measured([*program, feature, str(count), str(folder)])
                cells.append(", ".join(f"{float(lap) / count * 1e9:.0f}" for lap in printed.split()))
                peaks.append(peak)
            row(FEATURES[feature], name, *cells, ", ".join(str(peak - peaks[0]) for peak in peaks[1:]))


def commands(gpuslice: str, folder: Path) -> None:
    os.environ["GPUSLICE_DIR"] = str(folder / "state")
    slices: list[subprocess.Popen[bytes]] = []
    columns = []
    try:
        for count in SLICES:
            while len(slices) < count:
                options = f"run --device=0 --compute=1% --name=s{len(slices)} -- cat".split()
                slices.append(subprocess.Popen([gpuslice, *options], stdin=subprocess.PIPE))
            while len(json.loads(output([gpuslice, "list", "--json"]))) < count:
                if any(started.poll() is not None for started in slices):
                    sys.exit("a slice did not start")
            laps = [[measured([gpuslice, *command.split()])[1] for _ in range(5)] for command in COMMANDS]
            columns.append([f"{statistics.median(each) * 1e3:.1f}" for each in laps])
    finally:
        for started in slices:
            started.communicate()
    heading("ms for a command", *(f"{count} slices" for count in SLICES))
    for command, *cells in zip(COMMANDS, *columns, strict=True):
        row(f"`{command.split()[0]}`", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dist", type=Path, default=HERE.parent / "dist", help="what tests/gpu/build has made")
    options, chosen = parse(parser, "feature", [*FEATURES, "commands"])
    dist = options.dist.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        if features := [feature for feature in chosen if feature in FEATURES]:
            library(dist, Path(scratch), features)
        if "commands" in chosen:
            commands(f"{dist}/gpuslice", Path(scratch))


main()
