"""Whole tensors and slices, read straight into the framework's own memory."""

import math
import operator
import os
from collections.abc import Iterable
from contextlib import nullcontext
from numbers import Integral
from typing import Any, Self

from gpuslice._native import Checkpoint, Future
from gpuslice.errors import InvalidError
from gpuslice.safetensors._frameworks import PACKED_BITS, Framework, framework_named, packed_shape

# Rows that are shorter are not read one by one.
SHORT_ROW = 256


class Slice:
    """A tensor in the file. Indexing it reads only the part that is asked for."""

    def __init__(self, checkpoint: Checkpoint, name: str, framework: Framework) -> None:
        self._checkpoint, self._name, self._framework = checkpoint, name, framework
        self._dtype, self._shape, self._bytes = checkpoint.describe(name)

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def get_dtype(self) -> str:
        return self._dtype

    def __getitem__(self, index: Any) -> Any:
        shape = packed_shape(self._name, self._dtype, self._shape)
        parts = index if isinstance(index, tuple) else (index,)
        if not all(map(_is_basic, parts)):
            return self[...][index]
        box, rest = _box_of(parts, shape)
        cut = [at for at, size in enumerate(shape) if len(box[at]) < size]
        is_copy = any(isinstance(part, slice) and part.step not in (None, 1) for part in rest)
        while cut and self._is_narrow(box, cut[-1], shape):
            # That dimension is read whole, and indexed here.
            whole = cut.pop()
            place = [at for at, part in enumerate(rest) if part is not None][whole]
            rest[place] = box[whole].start if isinstance(rest[place], int) else _within(box[whole], rest[place].step)
            box[whole], is_copy = range(shape[whole]), True
        tensor = self._framework.empty(self._dtype, [len(it) for it in box], on_host=is_copy)
        ranges = [(it.start, it.stop) for it in box]
        if bits := PACKED_BITS.get(self._dtype):
            ranges[-1] = (box[-1].start * 8 // bits, box[-1].stop * 8 // bits)
        self._checkpoint.read(self._name, tensor, ranges).result()
        view = tensor[(*rest, ...)]
        return self._framework.pack(view) if is_copy else self._framework.finish(view)

    def _is_narrow(self, box: list[range], cut: int, shape: list[int]) -> bool:
        # Four elements of six bits fill three bytes, so a byte is no place to cut.
        if PACKED_BITS.get(self._dtype) == 6 and cut == len(shape) - 1:
            return True
        return cut > 0 and self._bytes * len(box[cut]) < SHORT_ROW * math.prod(shape[: cut + 1])


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or isinstance(part, slice | Integral) and not isinstance(part, bool)


def _within(box: range, step: int) -> slice:
    if step > 0 or not box:
        return slice(box.start, box.stop, step)
    return slice(box.stop - 1, box.start - 1 if box.start else None, step)


def _box_of(parts: tuple[Any, ...], shape: list[int]) -> tuple[list[range], list[Any]]:
    """The smallest box that holds what the index takes, and the index that takes it from that box."""
    spare = len(shape) - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or parts.count(...) > 1:
        raise IndexError(f"{parts} is no index of a tensor with {len(shape)} dimensions")
    at = parts.index(...) if ... in parts else len(parts)
    box: list[range] = []
    rest: list[Any] = []
    for part in (*parts[:at], *[slice(None)] * spare, *parts[at + 1 :]):
        if part is None:
            rest.append(None)
            continue
        size = shape[len(box)]
        if isinstance(part, slice):
            taken = range(size)[part]
            box.append(range(min(taken[0], taken[-1]), max(taken[0], taken[-1]) + 1) if taken else range(0))
            rest.append(slice(None, None, taken.step))
        elif -size <= part < size:
            box.append(range(operator.index(part) % size, operator.index(part) % size + 1))
            rest.append(0)
        else:
            raise IndexError(f"index {part} is out of bounds for dimension {len(box)}, of size {size}")
    return box, rest


class safe_open:
    """A file, a `.json` index of shards, or a folder with one of either. `backend` is taken, and has no effect."""

    def __init__(
        self, filename: str | os.PathLike[str], framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        if backend not in ("mmap", "pread"):
            raise InvalidError(f"the backend {backend!r} is neither mmap nor pread")
        self._framework = framework_named(framework, "cpu" if device is None else device)
        self._open: Checkpoint | None = Checkpoint(filename)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open = None

    @property
    def _checkpoint(self) -> Checkpoint:
        if self._open is None:
            raise InvalidError("the file is closed")
        return self._open

    def keys(self) -> list[str]:
        return sorted(self.offset_keys())

    def offset_keys(self) -> list[str]:
        return self._checkpoint.names()

    def metadata(self) -> dict[str, str] | None:
        return self._checkpoint.metadata()

    def get_slice(self, name: str) -> Slice:
        return Slice(self._checkpoint, name, self._framework)

    def get_tensor(self, name: str) -> Any:
        return self.get_tensors([name])[name]

    def get_tensors(self, names: Iterable[str] | None = None, *, progress: bool = False) -> dict[str, Any]:
        """All, or those named, read side by side. The progress bar needs `tqdm`."""
        chosen = (
            self.offset_keys() if names is None else list(dict.fromkeys([names] if isinstance(names, str) else names))
        )
        checkpoint, framework = self._checkpoint, self._framework
        started: list[Future] = []

        def empty(name: str, dtype: str, shape: list[int]) -> Any:
            return framework.empty(dtype, packed_shape(name, dtype, shape))

        try:
            with _bar(sum(checkpoint.describe(name)[2] for name in chosen)) if progress else nullcontext() as bar:
                with framework.on_device():
                    tensors = checkpoint.load(chosen, empty, framework.empty_like, started)
                for future in started:
                    count = future.result()
                    if bar is not None:
                        bar.update(count)
        finally:
            for future in started:
                future.cancel()
        if framework.fills_in_place:
            return tensors
        return {name: framework.finish(tensor) for name, tensor in tensors.items()}


def _bar(total: int) -> Any:
    from tqdm.auto import tqdm

    return tqdm(total=total, unit="B", unit_scale=True, desc="Loading")


def load_file(
    filename: str | os.PathLike[str],
    device: Any = "cpu",
    *,
    backend: str = "mmap",
    framework: str = "pt",
    names: Iterable[str] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Each tensor is an allocation of its own, from the framework's allocator."""
    with safe_open(filename, framework, device, backend=backend) as file:
        return file.get_tensors(names, progress=progress)
