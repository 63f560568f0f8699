"""Puts what RMM allocates on the cards' current resources, which are the default pools unless they were set."""

from typing import Any

from gpuslice._native import Resource, card_count, current
from gpuslice.errors import InstallError

__all__ = ["install"]

_installed: dict[int, Any] = {}


def install() -> None:
    """Call this before RMM is given another resource. A second call changes nothing."""
    from rmm import mr

    present = {card: mr.get_per_device_resource(card) for card in range(card_count())}
    missing = [card for card, resource in present.items() if resource is not _installed.get(card)]
    for card in missing:
        if type(present[card]) is not mr.CudaMemoryResource:
            name = type(present[card]).__name__
            raise InstallError(f"RMM has a {name} on card {card} already; call install() in place of setting that")
    for card in missing:
        if card not in _installed:
            source = _Source(card)
            _installed[card] = mr.CallbackMemoryResource(source.allocate, source.free)
        mr.set_per_device_resource(card, _installed[card])


class _Source:
    def __init__(self, card: int) -> None:
        self.card = card
        self.owners: dict[int, Resource] = {}

    def allocate(self, size: int, stream: Any) -> int:
        resource = current(self.card)
        if ptr := resource.allocate(size, stream):
            self.owners[ptr] = resource
        return ptr

    def free(self, ptr: int, size: int, stream: Any) -> None:
        if ptr:
            self.owners.pop(ptr).deallocate(ptr, size, stream)
