"""On a real card, frameworks give the same results in a slice as outside, and are held to its limits."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent
GPUSLICE = os.environ["GPUSLICE"]
QUOTA = 8 << 30
# Side by side, their quotas are more than the card has, though their use is not.
IN_SLICE = [GPUSLICE, "run", "--overcommit", "--memory", "8GiB", "--compute", "30%", "--device", "0", "--"]
PROGRAMS = {
    "torch_compiled": ("torch_compiled", ""),
    "transformers": ("transformers_generate", ""),
    "torch_loader": ("torch_loader", ""),
    "torch_caching": ("torch_recovery", ""),
    "torch_expandable": ("torch_recovery", "expandable_segments:True"),
    "torch_async": ("torch_recovery", "backend:cudaMallocAsync"),
    "torch_graph": ("torch_graph", ""),
    "torch_profiler": ("torch_profiler", ""),
    "nccl": ("nccl_group", ""),
    "jax": ("jax_preallocating", ""),
    "cupy": ("cupy_arrays", ""),
    "numba": ("numba_kernel", ""),
    "triton": ("triton_kernel", ""),
}


def output(command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def run_program(case, sliced):
    name, allocator = PROGRAMS[case]
    variables = {"PYTORCH_CUDA_ALLOC_CONF": allocator, "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    if not sliced:
        # Outside a slice, the other programs must be left some of the card.
        variables["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.05"
        name = "torch_training" if name == "torch_recovery" else name
    command = [*IN_SLICE * sliced, sys.executable, HERE / "programs.py", name]
    return json.loads(output(command, **variables).splitlines()[-1])


@pytest.fixture(scope="module")
def runs(request):
    """They run side by side, because most of their time goes on imports."""
    cases = [item.callspec.params["case"] for item in request.session.items if "case" in item.fixturenames]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return {case: [pool.submit(run_program, case, sliced) for sliced in (False, True)] for case in cases}


@pytest.mark.parametrize("case", PROGRAMS)
def test_results_equal_a_bare_run(runs, case):
    bare, sliced = (run.result() for run in runs[case])
    assert sliced["results"] == bare["results"]
    assert sliced["total"] == pytest.approx(QUOTA, rel=0.01)
    [card] = sliced["cards"]
    assert 0 < card["memory_used"] <= QUOTA
    assert 0 < card["compute_used"] < 40


def test_nvcc_program(tmp_path):
    for flags in ([], ["--default-stream=per-thread"]):
        output(["nvcc", "-arch=native", *flags, HERE / "plain.cu", "-o", tmp_path / "plain"])
        bare, sliced = (list(map(int, output([*wrap, tmp_path / "plain"]).split())) for wrap in ([], IN_SLICE))
        assert sliced[:3] == [bare[0], QUOTA >> 20, 2]
        assert sliced[3] <= 35 < bare[3]
    starved = subprocess.run([GPUSLICE, "run", "--memory=100MiB", "--", tmp_path / "plain"], capture_output=True)
    assert (starved.returncode, b"too small for one context" in starved.stderr) == (78, True)


def test_managed_variables_are_charged(tmp_path):
    output(["nvcc", "-arch=native", HERE / "managed_variable.cu", "-o", tmp_path / "managed"])
    bare, sliced = (list(map(int, output([*wrap, tmp_path / "managed"]).split())) for wrap in ([], IN_SLICE))
    assert (bare[0], sliced[0]) == (0, 0)
    assert sliced == pytest.approx(bare, abs=8)
    starved = subprocess.run([GPUSLICE, "run", f"--memory={bare[1] - 256}MiB", "--", tmp_path / "managed"])
    assert starved.returncode == 78


def test_nvidia_smi_and_the_host_agree_with_a_cudnn_program():
    query = "nvidia-smi -i 0 --query-gpu=memory.total,memory.used --format=csv,noheader,nounits"
    script = f"import os, programs; s, _ = programs.torch_training(); s(); os.system({query!r}); input()"
    before = int(output(query.split()).split(",")[1])
    with subprocess.Popen([*IN_SLICE, sys.executable, "-c", script], cwd=HERE, stdin=-1, stdout=-1, text=True) as child:
        total, used = map(int, child.stdout.readline().split(","))
        on_host = int(output(query.split()).split(",")[1]) - before
        child.communicate("\n")
    assert total == QUOTA >> 20
    assert used == pytest.approx(on_host, abs=16)


def test_doctor_and_demo_use_the_card():
    assert output([GPUSLICE, "doctor"]).endswith("Memory quotas and compute caps hold here.\n")
    demo = output([GPUSLICE, "demo", "--seconds", "3"])
    assert "NVIDIA" in demo.splitlines()[0]
    assert demo.count("refused") == 3


def test_pytorch_is_held_by_hamis_variables(tmp_path):
    library = output([GPUSLICE, "libs", tmp_path]).strip()
    region = tmp_path / "pod.cache"
    limits = {"CUDA_DEVICE_MEMORY_LIMIT_0": "8192m", "CUDA_DEVICE_SM_LIMIT": "30"}
    command = [sys.executable, HERE / "programs.py", "torch_recovery"]
    lines = output(command, LD_PRELOAD=library, CUDA_DEVICE_MEMORY_SHARED_CACHE=str(region), **limits).splitlines()
    assert json.loads(lines[-1])["total"] == QUOTA
    shown = region.read_bytes()
    assert shown[64:104].decode() in output(["nvidia-smi", "-L"]).splitlines()[0]
    assert int.from_bytes(shown[1600:1608], sys.byteorder) == QUOTA
