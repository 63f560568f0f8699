"""A tiled Cholesky factorisation as a task graph, checked against NumPy. It needs an NVIDIA card and CuPy."""

import argparse
from pathlib import Path

import cupy
import numpy as np
from gpuslice import Graph, Module, Runner, read

TILE = 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tiles", type=int, default=24, help="along each side")
parser.add_argument("--engine", default="resident")
parser.add_argument("--prefix", help="write the timeline, the graph and the scopes' statistics here")
options = parser.parse_args()
count, size = options.tiles, options.tiles * TILE

noise = np.random.default_rng(0).standard_normal((size, size))
matrix = noise @ noise.T / size + np.eye(size)
on_card = cupy.asarray(matrix.reshape(count, TILE, count, TILE).swapaxes(1, 2), cupy.float32, order="C")
tile = [list(row) for row in on_card]

source = Path(__file__).with_suffix(".cu").read_text(encoding="utf-8")
module = Module(source, functions=["factor", "solve", "update"])
factor, solve, update = module["factor"], module["solve"], module["update"]
graph = Graph()
for k in range(count):
    with graph.scope(f"column {k}"):
        graph.call(factor, tile[k][k])
        for i in range(k + 1, count):
            graph.call(solve, tile[i][k], read(tile[k][k]))
            for j in range(k + 1, i + 1):
                graph.call(update, tile[i][j], read(tile[i][k]), read(tile[j][k]))

traced = options.prefix is not None
run = Runner().submit(
    graph, engine=options.engine, prefix=options.prefix, timeline=traced, dependencies=traced, scopes=traced
)
seconds = run.wait()["launch"]

lower = np.tril(on_card.get().swapaxes(1, 2).reshape(size, size))
np.testing.assert_allclose(lower, np.linalg.cholesky(matrix), atol=1e-4)
print(f"{len(graph)} tasks in {seconds * 1e3:.2f} ms, and equal to NumPy's")
