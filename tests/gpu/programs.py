"""Ordinary programs that know nothing of slices: programs.py NAME

Each gives a step to repeat, whose result must not depend on a slice, and the size of the card as it sees it.
"""

import json
import os
import subprocess
import sys
import time


def torch_training(compiled=False):
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    layers = [torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(32 * 60 * 60, 10)).cuda()
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    images, labels = torch.randn(256, 3, 64, 64, device="cuda"), torch.arange(256, device="cuda") % 10

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, torch.cuda.get_device_properties(0).total_memory


def torch_recovery():
    import torch

    step, total = torch_training()
    try:
        torch.empty(total, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return step, total
    raise AssertionError("the whole card was granted")


def torch_graph():
    import torch

    torch.manual_seed(0)
    weights, state = torch.randn(4096, 4096, device="cuda") / 64, torch.randn(512, 4096, device="cuda")
    for _ in range(50):
        state @ weights
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        state.copy_(torch.tanh(state @ weights))
    return lambda: (graph.replay(), weights, state.sum().item())[-1], torch.cuda.mem_get_info()[1]


def torch_loader():
    import torch

    torch.manual_seed(0)
    weights, data = torch.randn(4096, 4096, device="cuda"), torch.utils.data.TensorDataset(torch.randn(1024, 4096))
    loaders = [
        torch.utils.data.DataLoader(
            data, 128, num_workers=2, pin_memory=True, persistent_workers=True, multiprocessing_context=context
        )
        for context in ("fork", "spawn")
    ]

    def step():
        return [sum((x.cuda(non_blocking=True) @ weights).sum().item() for (x,) in loader) for loader in loaders]

    return step, torch.cuda.mem_get_info()[1]


def torch_profiler():
    import torch

    step, total = torch_training()
    step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
    kernels = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())
    assert kernels > 0
    return lambda: [step(), kernels], total


def transformers_generate():
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=4, num_attention_heads=8
    )
    with torch.device("cuda"):
        model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.arange(3, 35)[None]
    return lambda: model.generate(prompt, max_new_tokens=16, do_sample=False).tolist(), torch.cuda.mem_get_info()[1]


def nccl_group():
    import torch
    import torch.distributed as distributed

    step, total = torch_training()
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)

    def reduced():
        loss = torch.full((1 << 20,), step(), device="cuda")
        distributed.all_reduce(loss, distributed.ReduceOp.AVG)
        return loss[-1].item()

    return reduced, total


def jax_preallocating():
    import jax

    matrix = jax.random.randint(jax.random.key(0), (4096, 4096), 0, 3).astype("float32")
    square = jax.jit(lambda x: (x @ x).max())
    fraction = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", 0.75))
    return lambda: float(square(matrix)), jax.devices()[0].memory_stats()["bytes_limit"] / fraction


def cupy_arrays():
    import cupy

    numbers = cupy.arange(1 << 24, dtype=cupy.int64)
    return lambda: int(cupy.sort(numbers * 7919 % 1000003)[::4096].sum()), cupy.cuda.Device().mem_info[1]


def numba_kernel():
    import numpy

    # numba-cuda still names an alias that NumPy 2.5 has removed.
    numpy.row_stack = numpy.vstack
    from numba import cuda

    @cuda.jit
    def stir(values):
        at = cuda.grid(1)
        for _ in range(1000):
            values[at] = (values[at] * 31 + at) % 65521

    values = cuda.to_device(numpy.zeros(1 << 18, dtype=numpy.int64))
    return lambda: (stir[1024, 256](values), int(values.copy_to_host().sum()))[1], (
        cuda.current_context().get_memory_info().total
    )


def triton_kernel():
    import torch
    from triton_kernel import stir

    values = torch.arange(1 << 26, device="cuda", dtype=torch.int32)
    return lambda: (stir[(1 << 16,)](values), values.sum().item())[1], torch.cuda.mem_get_info()[1]


def torch_compiled():
    return torch_training(compiled=True)


def main(name):
    step, total = globals()[name]()
    results = [step() for _ in range(3)]
    end = time.monotonic() + 2
    while time.monotonic() < end:
        step()
    slices = json.loads(subprocess.check_output([os.environ["GPUSLICE"], "list", "--json"]))
    cards = [card for each in slices if os.getpid() in each["pids"] for card in each["cards"]]
    print(json.dumps({"results": results, "total": total, "cards": cards}))


if __name__ == "__main__":
    main(sys.argv[1])
