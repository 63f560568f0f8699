"""For each input line `WORKLOAD SECONDS`: warms up, prints a line, runs, and prints when each step began and ended."""

import functools
import json
import os
import random
import sys
import time
from collections.abc import Callable

import torch
import torchvision

Step = Callable[[], object]
# Long enough to spend any credit that was earned while resting.
SETTLE_SECONDS = 1.5
MEAN_SECONDS_BETWEEN_REQUESTS = 0.02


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


def flood() -> Step:
    """The kernels are shorter than their launches."""
    a = torch.zeros(1024, device="cuda")
    return lambda: [a.add_(1) for _ in range(2000)]


def request() -> Step:
    a = matrix(4096)
    return lambda: [a @ a for _ in range(11)]


WORKLOADS = {each.__name__: each for each in [matmul, resnet, graph, streams, flood, request]}


@functools.cache
def prepared(name: str) -> Step:
    step = WORKLOADS[name]()
    torch.cuda.synchronize()
    step()
    step()
    return step


def laps(name: str, seconds: float) -> list[tuple[float, float]]:
    step = prepared(name)
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        step()
        torch.cuda.synchronize()
        times.append((start, time.perf_counter()))
        if name == "request":
            time.sleep(random.expovariate(1 / MEAN_SECONDS_BETWEEN_REQUESTS))
    return times


def main() -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        name, seconds = line.split()
        laps(name, min(SETTLE_SECONDS, float(seconds)))
        print("started", flush=True)
        print(json.dumps(laps(name, float(seconds))), flush=True)
    os._exit(0)


main()
