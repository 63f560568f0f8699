"""Measures file IO to the machine's first GPU, beside the peers that are installed, and prints Markdown."""

import argparse
import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path

from harness import HERE, Program, heading, parse, row

LOADERS = [
    "gpuslice",
    "safetensors",
    "safetensors_prefetch",
    "fastsafetensors",
    "runai_model_streamer",
    "instanttensor",
]
# A title, the ways to do it, and the arguments of loaders.py for each. Its figures are seconds.
TABLES = {
    "large": ("8.7 GB of safetensors, GB/s: first load, again, cold", LOADERS, "load large --cold"),
    "small": ("20,000 tensors of 64 KiB, GB/s: first load, again", LOADERS, "load small"),
    "gpt2": ("GPT-2's shape, GB/s: first load, again", LOADERS, "load gpt2"),
    "pod": ("8.7 GB on four cores, GB/s: first load, again", LOADERS, "load large --cores=4"),
    "raw": ("8.7 GB of raw bytes, GB/s: first read, again, cold", ["gpuslice", "kvikio"], "raw large --cold"),
    "random": ("random reads of 4 KiB, µs each: first batch, again", ["gpuslice", "kvikio"], "random large"),
    "save": ("saving 8.7 GB, GB/s", ["gpuslice", "safetensors"], "save large"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the drive to measure; it needs 20 GB")
    parser.add_argument("--only", help="a comma-separated list of the ways to measure")
    options, chosen = parse(parser, "table", TABLES)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:

        def start(way: str, arguments: str) -> Program:
            return Program([sys.executable, str(HERE / "loaders.py"), folder, way, *arguments.split()])

        def is_wanted(way: str) -> bool:
            is_installed = importlib.util.find_spec(way.removesuffix("_prefetch")) is not None
            return is_installed and way in (options.only or way).split(",")

        tables = [TABLES[name] for name in chosen]
        shapes = {arguments.split()[1] for _, _, arguments in tables}
        makers = [start("gpuslice", f"make {shape}") for shape in shapes]
        programs = [{way: start(way, arguments) for way in ways if is_wanted(way)} for _, ways, arguments in tables]
        for program in [*makers, *(program for table in programs for program in table.values())]:
            program.hear()
        for maker in makers:
            maker.say("go")
            maker.hear()
            maker.end()
        for (title, _, arguments), table in zip(tables, programs, strict=True):
            heading(title, "")
            size = os.path.getsize(Path(folder, f"{arguments.split()[1]}.safetensors"))
            for way, program in table.items():
                program.say("go")
                laps = json.loads(program.hear() or "[]")
                figures = (f"{lap * 1e6:.2f}" if "µs" in title else f"{size / lap / 1e9:.1f}" for lap in laps)
                row(way, ", ".join(figures) or "failed")
                program.end()


main()
