"""Sets up the usual stacks of resources in one call."""

import os
from collections.abc import Callable, Iterable

from gpuslice._native import Buffer, Direct, Logging, Pool, Resource, current_card, default_pool, set_current
from gpuslice.errors import InvalidError

_hooks: list[Callable[[], object]] = []


def add_reinitialize_hook(hook: Callable[[], object]) -> None:
    """Has `reinitialize` call `hook` first, to drop what a library caches. The last one added runs first."""
    _hooks.append(hook)


def remove_reinitialize_hook(hook: Callable[[], object]) -> None:
    _hooks[:] = [other for other in _hooks if other != hook]


def reinitialize(
    *,
    pool: bool = True,
    managed: bool = False,
    initial: int | str = 0,
    maximum: int | str | None = None,
    cards: int | Iterable[int] | None = None,
    log: str | os.PathLike[str] | None = None,
) -> None:
    """Sets the current resource of each of `cards`, or of the current card. Live blocks stay valid.

    A pool of device memory is the card's default pool, resized. Each card logs to `log` with `.devN` before its suffix.
    """
    if not pool and (initial or maximum is not None):
        raise InvalidError("`initial` and `maximum` are sizes of a pool, and `pool` is false")
    for hook in _hooks[::-1]:
        hook()
    chosen = [current_card()] if cards is None else [cards] if isinstance(cards, int) else cards
    for card in chosen:
        resource: Resource = Direct("managed" if managed else "device", card=card)
        if pool:
            resource = Pool(resource, initial=initial, maximum=maximum) if managed else _resized(card, initial, maximum)
        if log is not None:
            stem, suffix = os.path.splitext(log)
            resource = Logging(resource, f"{stem}.dev{card}{suffix}")
        set_current(resource)


def _resized(card: int, initial: int | str, maximum: int | str | None) -> Pool:
    pool = default_pool(card)
    pool.set_maximum(maximum)
    pool.trim()
    Buffer(initial, resource=pool)
    return pool
