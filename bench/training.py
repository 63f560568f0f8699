"""Runs one PyTorch workload under one allocator, and prints its step time and its memory as JSON."""

import argparse
import json
import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from harness import TURN

Step = Callable[[], object]


def resnet() -> Step:
    import torchvision

    model = torchvision.models.resnet50().cuda()
    images = torch.randn(64, 3, 224, 224, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        model(images).mean().backward()
        optimizer.step()

    return step


def language_model(layers: int) -> torch.nn.Module:
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=layers, num_attention_heads=16
    )
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(config).to(torch.bfloat16)


def transformer() -> Step:
    """Training on batches whose length varies."""
    model, lengths = language_model(12), random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)

    def step() -> None:
        tokens = torch.randint(32000, (8, lengths.randint(128, 1024)), device="cuda")
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    return step


def decoding() -> Step:
    """One request, with a cache that grows by each token."""
    model, sizes = language_model(4).eval(), random.Random(0)

    def step() -> None:
        tokens = torch.randint(32000, (sizes.randint(8, 64), sizes.randint(64, 1024)), device="cuda")
        cache: object = None
        with torch.inference_mode():
            for _ in range(8):
                output = model(tokens, past_key_values=cache, logits_to_keep=1)
                tokens, cache = output.logits.argmax(-1), output.past_key_values

    return step


WORKLOADS = {each.__name__: each for each in [resnet, transformer, decoding]}
ALLOCATORS = ["caching", "expandable", "gpuslice"]


def write_trace(path: Path) -> None:
    """In the form that `gpuslice replay` reads."""
    actions = {"alloc": "allocate", "free_completed": "free"}
    events = (event for event in torch.cuda.memory._snapshot()["device_traces"][0] if event["action"] in actions)
    rows = (f"0,00:00:00.000000,{actions[it['action']]},{it['addr']:#x},{it['size']},0x0\n" for it in events)
    path.write_text("Thread,Time,Action,Pointer,Size,Stream\n" + "".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("allocator", choices=ALLOCATORS)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--trace", type=Path, help="also record the allocations, under one of PyTorch's allocators")
    options = parser.parse_args()
    if options.allocator == "gpuslice":
        import gpuslice.torch

        gpuslice.torch.install()
    elif options.allocator == "expandable":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    # cuDNN's attention compiles a kernel for each new length, which would be most of a step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if options.trace:
        torch.cuda.memory._record_memory_history(context=None)
    step, laps = WORKLOADS[options.workload](), []
    step()
    # Others are started beside it. They take turns, so that a drift of the machine is the same for all.
    print("ready", flush=True)
    for lap in range(options.steps):
        if lap % TURN == 0:
            input()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        laps.append(time.perf_counter() - start)
        if lap % TURN == TURN - 1:
            print("rests", flush=True)
    if options.trace:
        write_trace(options.trace)
    live = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    figures = [statistics.fmean(half) for half in [laps[: len(laps) // 2], laps[len(laps) // 2 :]]]
    print(json.dumps([*figures, live, torch.cuda.max_memory_reserved()]), flush=True)


if __name__ == "__main__":
    main()
