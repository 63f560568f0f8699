"""Reads the tables that the benchmarks have printed, and prints each target beside its figure and its peer's."""

import operator
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from harness import heading, row

Figure = Callable[[], float]
Limit = float | Callable[[float], float]
HAMI, VNPU = "HAMi-core", "hami-vnpu-core"
LOADERS = ["safetensors", "safetensors_prefetch", "fastsafetensors", "runai_model_streamer", "instanttensor"]
ALLOCATORS = ["RMM pool", "RMM arena", "`cudaMallocAsync`", "PyTorch caching"]


def rows_of(text: str) -> Iterable[dict[str, str]]:
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        titles, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield from (dict(zip(titles, cells, strict=False)) for cells in lines)


ROWS = [each for path in sys.argv[1:] for each in rows_of(Path(path).read_text() + "\n")]


def numbers(text: str) -> list[float]:
    return [float(it.replace(",", "")) for it in re.findall(r"-?\d+(?:,\d{3})*(?:\.\d+)?", text)]


def rows(title: str, *labels: str) -> list[dict[str, str]]:
    """Those that have all these cells, in the tables whose first title starts so."""
    return [it for it in ROWS if next(iter(it)).startswith(title) and set(labels) <= set(it.values())]


def cell(title: str, column: str, *labels: str, at: int = 0) -> Figure:
    return lambda: [numbers(it[column])[at] for it in rows(title, *labels) if column in it][0]


def over(choose: Callable[[list[float]], float], figures: Iterable[Figure]) -> Figure:
    """Of those that were measured."""
    listed = list(figures)
    return lambda: choose([value for figure in listed if (value := value_of(figure)) is not None])


def value_of(figure: Figure | None) -> float | None:
    try:
        return figure() if figure else None
    except (LookupError, ValueError):
        return None


def target(what: str, ours: Figure, peer: Figure | None, sign: str, limit: Limit) -> None:
    """A limit that is a function is of the peer's figure."""
    own, other = value_of(ours), value_of(peer)
    bound = (None if other is None else limit(other)) if callable(limit) else limit
    holds = {"≤": operator.le, "≥": operator.ge}[sign]
    verdict = "not measured" if own is None or bound is None else "met" if holds(own, bound) else "**missed**"
    shown = ["" if value is None else f"{round(value, 2):g}" for value in (own, other, bound)]
    row(what, *shown[:2], shown[2] and f"{sign} {shown[2]}", verdict)


def half(figure: float) -> float:
    return figure / 2


def twice(figure: float) -> float:
    return figure * 2


def beside_hami(what: str, figure: Callable[[str], Figure], sign: str, limit: Limit) -> None:
    target(what, figure("gpuslice"), figure(HAMI), sign, limit)


def added(title: str, label: str) -> Callable[[str], Figure]:
    return lambda tool: cell(title, f"{tool} adds", label)


def one_slice() -> None:
    def most_held(tool: str) -> Figure:
        return lambda: max(numbers(it[tool])[0] for it in rows("MiB held"))

    def capped(tool: str) -> list[dict[str, str]]:
        return [it for it in rows("workload", tool) if "cap" in it]

    def cap_error(tool: str) -> Figure:
        return lambda: max(abs(numbers(it["busy"])[0] - numbers(it["cap"])[0]) for it in capped(tool))

    def unevenness(tool: str) -> Figure:
        return lambda: max(float([*it.values()][-1]) for it in capped(tool) if it["workload"] == "resnet")

    beside_hami("MiB held under a quota of 4096, by any route", most_held, "≤", 4112)
    beside_hami("MiB usable by PyTorch", lambda tool: cell("MiB held", tool, "torch"), "≥", 4060)
    for label, limit in [
        ("allocate and free 256 B, 100 live", 100),
        ("allocate and free 256 B, 10,000 live", 100),
        ("launch, quota only", 20),
        ("launch, cap of 90% not reached", 300),
    ]:
        beside_hami(f"ns added: {label}", added("call", label), "≤", limit)
    beside_hami("ms added to the first context", added("call", "first context"), "≤", 20)
    beside_hami("ms added to a process that uses no GPU", added("start-up", "a process that uses no GPU"), "≤", 1)
    beside_hami("% of ResNet-50's throughput under a quota", lambda tool: cell("quota only", tool), "≥", 99.5)
    beside_hami("points between busy time and the cap", cap_error, "≤", 2)
    beside_hami("slowest ResNet-50 step ÷ (bare ÷ cap)", unevenness, "≤", 1.2)


def neighbours() -> None:
    def share_error(tool: str) -> Figure:
        def errors(mix: dict[str, str]) -> list[float]:
            shares = numbers(mix["tenants"])
            scale = min(1, 100 / sum(shares))
            return [abs(got - share * scale) for got, share in zip(numbers(mix[tool]), shares, strict=True)]

        return lambda: max(error for mix in rows("tenants") for error in errors(mix))

    def processor(label: str, tool: str) -> Figure:
        return cell("percent of a core", tool, label)

    def idle(tool: str) -> Figure:
        return lambda: processor("idle, with a context", tool)() - processor("idle, with a context", "bare")()

    def throttled(tool: str) -> Figure:
        return over(max, (processor(f"throttled at {cap}%", tool) for cap in [10, 50, 90]))

    def crowd(tool: str) -> Figure:
        slowest = over(max, (cell("32 processes", "time", f"{tool}, {way}") for way in ["one slice", "32 slices"]))
        return lambda: slowest() / cell("32 processes", "time", "bare")()

    beside_hami("points between a tenant's throughput and its share", share_error, "≤", 3)
    eight = (cell("burst", tool, "eight of matmul") for tool in ["gpuslice", "time-slicing"])
    target("% of bare for eight saturating tenants with burst", next(eight), next(eight), "≥", 95)
    alone = (cell("burst", "gpuslice", f"{workload} alone") for workload in ["matmul", "resnet", "graph", "flood"])
    target("% of bare for one with burst", over(min, alone), None, "≥", 99)
    for trainer in ["resnet", "matmul"]:
        ours, *others = (cell("beside two", "p99", trainer, tool) for tool in ["gpuslice", "bare", HAMI])
        target(f"ms of an urgent request's p99, beside {trainer}", ours, over(min, others), "≤", half)
    beside_hami("32 processes to a context ÷ bare", crowd, "≤", 1.05)
    beside_hami("% of a core added to an idle process", idle, "≤", 0.1)
    beside_hami("% of a core while throttled", throttled, "≤", 5)


def memory() -> None:
    for column, limit in [("100 live", 100), ("10,000 live", 135), ("8 threads", 500)]:
        ours, *others = (cell("ns for an alloc", column, name) for name in ["gpuslice, 12 GiB at first", *ALLOCATORS])
        target(f"ns for an allocation or a free, {column}", ours, over(min, others), "≤", limit)
    makers = ["gpuslice.Buffer", "CuPy's pool", "rmm.DeviceBuffer"]
    ours, *others = (cell("ns to make and drop", "1 MiB", name) for name in makers)
    target("ns for a buffer from Python", ours, over(min, others), "≤", half)
    for label, limit in [("from the pool", 15), ("plain", 80), ("pinned", 80), ("pageable", 80)]:
        ours, driver = (cell("residency", column, label) for column in ["gpuslice", "`cudaPointerGetAttributes`"])
        target(f"ns for residency, {label}", ours, driver, "≤", limit)
    for workload in ["resnet", "transformer", "decoding"]:
        ours, peer = (cell("workload", "waste", workload, name) for name in ["gpuslice", "expandable"])
        target(f"MiB of waste, {workload}", ours, peer, "≤", half)
        ours, peer = (cell("workload", "second half", workload, name) for name in ["gpuslice", "caching"])
        target(f"ms for a step, {workload}", ours, peer, "≤", float)


def files() -> None:
    def rate(what: str, title: str, at: int, limit: Limit, peers: list[str] = LOADERS) -> None:
        ours, *others = (cell(title, "", way, at=at) for way in ["gpuslice", *peers])
        target(f"GB/s, {what}", ours, over(max, others), "≥", limit)

    rate("first load of 8.7 GB", "8.7 GB of safetensors", 0, 42)
    rate("cold load of 8.7 GB", "8.7 GB of safetensors", 2, float)
    rate("raw read, again", "8.7 GB of raw", 1, 47, ["kvikio"])
    rate("raw read, cold", "8.7 GB of raw", 2, float, ["kvikio"])
    rate("first load of 20,000 tensors", "20,000 tensors", 0, twice)
    rate("first load of GPT-2", "GPT-2", 0, twice)
    rate("saving 8.7 GB", "saving", 0, twice)
    ours, peer = (cell("random reads", "", way, at=1) for way in ["gpuslice", "kvikio"])
    target("µs for a random read in a batch", ours, peer, "≤", 2)


def tasks() -> None:
    def each(column: str, *labels: str) -> Figure:
        return cell("ns per task", column, *labels)

    for column, peer, limits in [
        ("streams, first", "CUDASTF", [3500, 3500, 3500]),
        ("resident, first", "CUDASTF", [1500, 300, 200]),
        ("resident, again", "CUDA graph, replay", [1100, 120, 50]),
    ]:
        for shape, limit in zip([("1 wide",), ("16 wide",), ("128 wide", "8192")], limits, strict=True):
            target(f"ns per task, {column}, {shape[0]}", each(column, *shape), each(peer, *shape), "≤", limit)
    for graph in ["Cholesky", "irregular"]:
        target(f"ns per task, {graph}", each("resident, first", graph), each("CUDASTF", graph), "≤", half)

    def cost(label: str) -> Figure:
        return lambda: 100 * (each("with the timeline, the graph and the scopes", label)() / each("plain", label)() - 1)

    for engine in ["resident", "streams"]:
        worst = over(max, (cost(f"{width} wide, {engine}") for width in [1, 4]))
        target(f"% added by diagnostics, {engine}", worst, None, "≤", 5)


def simulated() -> None:
    def slowest(label: str, tool: str) -> Figure:
        """In the case that is worst beside the peer, if there is one."""

        def badness(case: dict[str, str]) -> float:
            return numbers(case.get("ratio") or case["gpuslice adds"])[0]

        return lambda: numbers(max(rows("Ascend call", label), key=badness)[f"{tool} adds"])[0]

    for label in ["allocate and free", "memory query", "launch, quota only", "launch, limit not reached"]:
        target(f"Ascend, ns added: {label}", slowest(label, "gpuslice"), slowest(label, VNPU), "≤", half)
    first = added("time to the first", "the first process of a group")
    target("Ascend, ms added to the first allocation", first("gpuslice"), first(VNPU), "≤", lambda peer: peer / 10)
    target("Kubernetes, ms to prepare a claim", cell("ms to prepare", "slowest"), None, "≤", 20)
    target("Kubernetes, MiB of the agent", cell("ms to prepare", "the agent's MiB"), None, "≤", 30)


heading("target", "gpuslice", "best peer", "limit", "")
for section in [one_slice, neighbours, memory, files, tasks, simulated]:
    section()
