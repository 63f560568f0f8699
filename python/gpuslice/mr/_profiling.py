"""Counts what a stretch of code takes from the current resource."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpuslice._native import Statistics, current, set_current

_changing = threading.RLock()
_finished: set[Statistics] = set()


def enable_statistics(card: int | None = None) -> Statistics:
    """Puts a `Statistics` over the card's current resource, unless that is one, and gives it."""
    resource = current(card)
    if not isinstance(resource, Statistics):
        set_current(resource := Statistics(resource))
    return resource


@contextmanager
def statistics(card: int | None = None) -> Iterator[Statistics]:
    """Gives a `Statistics` of all that the card's current resource hands out within the block, on any thread."""
    with _changing:
        set_current(counting := Statistics(current(card)))
    try:
        yield counting
    finally:
        _take_off(counting)


def _take_off(counting: Statistics) -> None:
    """Blocks of different threads may end in any order, so an adaptor stays until those above it have gone."""
    with _changing:
        _finished.add(counting)
        while isinstance(top := current(counting.card), Statistics) and top in _finished and top.upstream:
            _finished.remove(top)
            set_current(top.upstream)


class Record(NamedTuple):
    calls: int
    peak_bytes: int
    total_bytes: int


class Profiler:
    """`profiler(name)` is a decorator or a context. `records` has each name's calls, highest peak, and total."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}

    @contextmanager
    def __call__(self, name: str, card: int | None = None) -> Iterator[None]:
        with statistics(card) as counting:
            try:
                yield
            finally:
                counted = counting.counters()
                with _changing:
                    calls, peak, total = self.records.get(name, Record(0, 0, 0))
                    self.records[name] = Record(calls + 1, max(peak, counted.peak_bytes), total + counted.total_bytes)

    def report(self) -> str:
        """A table, with the highest peak first."""
        ordered = sorted(self.records.items(), key=lambda item: -item[1].peak_bytes)
        rows = [("calls", "peak bytes", "total bytes", "name"), *((*record, name) for name, record in ordered)]
        return "\n".join("{:>8} {:>15} {:>15}  {}".format(*row) for row in rows)


profiler = Profiler()
