"""For each input line `WORKLOAD SECONDS`: warms up, prints a line, runs, and prints the time of each step as JSON."""

import functools
import json
import os
import sys
import time
from collections.abc import Callable

import torch
import torchvision

Step = Callable[[], object]
# Long enough to spend any credit that was earned while resting.
SETTLE_SECONDS = 1.5


def matrix(size: int) -> torch.Tensor:
    return torch.randn(size, size, device="cuda", dtype=torch.bfloat16) / size**0.5


def matmul() -> Step:
    a = matrix(8192)
    return lambda: [a @ a for _ in range(4)]


def resnet() -> Step:
    model = torchvision.models.resnet50().cuda()
    images = torch.randn(64, 3, 224, 224, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        model(images).mean().backward()
        optimizer.step()

    return step


def graph() -> Step:
    """Like decoding one token: 512 small kernels, replayed as one graph."""
    layers = [matrix(4096) for _ in range(64)] * 4
    tokens = matrix(4096)[:8]

    def decode() -> torch.Tensor:
        return functools.reduce(lambda state, layer: torch.tanh(state @ layer), layers, tokens)

    decode()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        decode()
    # The graph does not keep its inputs alive.
    return lambda: (captured.replay(), decode)


def streams() -> Step:
    a, lanes = matrix(4096), [torch.cuda.Stream() for _ in range(4)]

    def step() -> None:
        for lane in lanes * 8:
            with torch.cuda.stream(lane):
                a @ a

    return step


@functools.cache
def prepared(name: str) -> Step:
    step = {"matmul": matmul, "resnet": resnet, "graph": graph, "streams": streams}[name]()
    torch.cuda.synchronize()
    step()
    step()
    return step


def laps(step: Step, seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        laps(prepared(name), SETTLE_SECONDS)
        print("started", flush=True)
        print(json.dumps(laps(prepared(name), float(seconds))), flush=True)
    os._exit(0)


main()
