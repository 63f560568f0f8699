"""On a real card, frameworks work on the library's pool. library_programs.py has the programs and their assertions."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

IN_SLICE = [os.environ["GPUSLICE"], "run", "--overcommit", "--memory", "4GiB", "--device", "0", "--"]
# The slowest come first. A slice gives a program a small card, whose free memory the others do not change.
PROGRAMS = {
    "torch_graph_trees": [],
    "torch_compiled": [],
    "torch_ipc": [],
    "torch_cudnn_benchmark": [],
    "cupy_and_numba": [],
    "alternating_phases": IN_SLICE,
    "alternating_phases_run_out_on_two_pools": IN_SLICE,
    "torch_statistics": IN_SLICE,
    "torch_out_of_memory": IN_SLICE,
    "torch_starts_lazily": [],
    "torch_record_stream": [],
    "torch_graph_with_a_fork": [],
    "prefetch_leaves_no_error": [],
    "exchange": [],
    "too_late": [],
    "rmm_buffers": [],
}


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """They run side by side, and so race to build the shim in an empty cache."""
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "OMP_NUM_THREADS": "1"}

    def run(name):
        command = [*PROGRAMS[name], sys.executable, Path(__file__).with_name("library_programs.py"), name]
        return subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    names = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return {name: pool.submit(run, name) for name in names}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(runs, name):
    if name == "rmm_buffers" and not find_spec("rmm"):
        pytest.skip("RMM is not installed")
    done = runs[name].result()
    if done.returncode != 0 or "gpuslice could not" in done.stdout:
        pytest.fail(f"status {done.returncode}\n{done.stdout[-3000:]}", pytrace=False)
