"""On a real card, frameworks work with the library. The `*_programs.py` files have the assertions."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

IN_SLICE = [os.environ["GPUSLICE"], "run", "--overcommit", "--memory", "4GiB", "--device", "0", "--"]
ON_DROP_IN = ["sh", "-c", '"$GPUSLICE" libs libs && LD_PRELOAD=$PWD/libs/file/libcufile.so.0 exec "$@"', "sh"]
# The slowest come first. A slice gives a program a small card, whose free memory the others do not change.
PROGRAMS = {
    "library:torch_graph_trees": [],
    "library:torch_compiled": [],
    "library:torch_ipc": [],
    "library:torch_cudnn_benchmark": [],
    "library:cupy_and_numba": [],
    "library:alternating_phases": IN_SLICE,
    "library:alternating_phases_run_out_on_two_pools": IN_SLICE,
    "library:torch_statistics": IN_SLICE,
    "library:torch_out_of_memory": IN_SLICE,
    "library:torch_starts_lazily": [],
    "library:torch_record_stream": [],
    "library:torch_graph_with_a_fork": [],
    "library:prefetch_leaves_no_error": [],
    "library:exchange": [],
    "library:too_late": [],
    "library:rmm_buffers": [],
    "file:transformers_loads_through_us": [],
    "file:a_large_file_loads_in_a_slice_that_it_just_fits": IN_SLICE,
    "file:arrays_of_each_library_wait_for_their_streams": ["env", "JAX_PLATFORMS=cpu"],
    "file:every_type_equals_the_reference": [],
    "file:unaligned_data_gives_aligned_tensors": [],
    "file:shards_leave_nothing_behind": [],
    "file:torch_gds_on_the_drop_in": ON_DROP_IN,
    "file:kvikio_on_the_drop_in": ON_DROP_IN,
    "file:cuda_python_on_the_drop_in": ON_DROP_IN,
    "runner:the_examples_pass": [],
    "runner:arrays_of_each_library_are_arguments": [],
    "runner:a_first_launch_beside_the_resident_kernel_finishes": [],
}
OPTIONAL = {"library:rmm_buffers": "rmm", "file:kvikio_on_the_drop_in": "kvikio"}


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """They run side by side, and so race to build the shim in an empty cache."""
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "OMP_NUM_THREADS": "1"}

    def run(name):
        file, function = name.split(":")
        command = [*PROGRAMS[name], sys.executable, Path(__file__).with_name(f"{file}_programs.py"), function]
        with tempfile.TemporaryDirectory() as folder:
            return subprocess.run(
                command, cwd=folder, env=variables, stdout=PIPE, stderr=STDOUT, text=True, timeout=200
            )

    names = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return {name: pool.submit(run, name) for name in names}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(runs, name):
    if name in OPTIONAL and not find_spec(OPTIONAL[name]):
        pytest.skip(f"{OPTIONAL[name]} is not installed")
    done = runs[name].result()
    if done.returncode != 0 or "gpuslice could not" in done.stdout:
        pytest.fail(f"status {done.returncode}\n{done.stdout[-3000:]}", pytrace=False)
