"""NumPy's indexing, for tensors."""

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from . import _native, _ops
from ._native import Dim, Tensor

Size = int | Dim
Entry = SupportsIndex | Dim | slice | EllipsisType | Tensor | Sequence[Any] | NDArray[Any] | None
Key = Entry | tuple[Entry, ...]
Values = Tensor | Dim | float

_Entry = Size | slice | EllipsisType | Tensor | None


def _plain(entry: Entry) -> _Entry:
    if entry is None or isinstance(entry, Dim | slice | EllipsisType | Tensor):
        return entry
    array = np.asarray(entry)
    if array.dtype == np.bool_:
        return _native.constant(array, "")
    if array.dtype.kind not in "iu" and array.size > 0:
        raise IndexError(f"{entry!r} is not an integer, a slice, a mask, None or ...")
    return int(array) if array.ndim == 0 else _native.constant(array.astype(np.int64), "")


def _is_mask(entry: _Entry) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == "bool"


def _axes_used(entry: _Entry) -> int:
    if isinstance(entry, Tensor) and _is_mask(entry):
        return entry.ndim
    return 0 if entry is None or entry is Ellipsis else 1


def _sliced(x: Tensor, axis: int, part: slice) -> Tensor:
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise IndexError("the step of a slice must not be zero")
    size = x.shape[axis]

    # A slice that goes backwards is one that goes forwards over the flipped axis.
    def place(bound: Any, otherwise: Size) -> Size:
        if bound is None:
            return otherwise
        index: Size = bound if isinstance(bound, Dim) else operator.index(bound)
        if isinstance(index, int) and index < 0:
            index = size + index
        return Dim.min(Dim.max(index if step > 0 else size - 1 - index, 0), size)

    begin, end = place(part.start, 0), place(part.stop, size)
    end = end if part.stop is None else Dim.max(begin, end)
    return _ops.slice(x if step > 0 else _ops.flip(x, axis), axis, begin, end, abs(step))


def _picked(x: Tensor, axis: int, index: Size) -> Tensor:
    size = x.shape[axis]
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise IndexError(f"index {index} is out of range for size {size}")
    begin = size + index if isinstance(index, int) and index < 0 else index
    return _ops.squeeze(_ops.slice(x, axis, begin, begin + 1), axis)


def _true_places(mask: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    pairs = zip(mask.shape, sizes, strict=True)
    if mask.ndim == 0 or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs
    ):
        raise IndexError(f"a mask of shape {mask.shape} does not fit axes of sizes {tuple(sizes)}")
    places, count = _ops.nonzero(_ops.expand(mask, sizes))
    return _ops.unstack(_ops.slice(places, 0, 0, _ops.size_from(count)), 1)


def _gathered(x: Tensor, indices: dict[int, Tensor], place: int) -> Tensor:
    """Indexes some axes together. The axes of the indices come after `place` of the others."""
    if len(indices) == 1 and place in indices:
        return _ops.gather(x, _ops.wrap_indices(indices[place], x.shape[place]), place)
    others = [axis for axis in range(x.ndim) if axis not in indices]
    tuples = _ops.stack(_ops.broadcast(list(indices.values())), -1)
    y = _ops.gather_nd(_ops.transpose(x, [*indices, *others]), tuples, from_end=True)
    axes, new = range(y.ndim), tuples.ndim - 1
    return _ops.transpose(y, [*axes[new : new + place], *axes[:new], *axes[new + place :]])


def get(x: Tensor, key: Key) -> Tensor:
    """x[key]. A mask gives a size that depends on data, so its graph needs a Function."""
    entries = [_plain(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_axes_used, entries))
    if spare < 0 or sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError(f"too many indices for {x}")
    has_tensors = any(isinstance(entry, Tensor) for entry in entries)
    indices: dict[int, Tensor] = {}
    axis = 0
    for entry in entries:
        if entry is None:
            x = _ops.unsqueeze(x, axis)
        elif isinstance(entry, EllipsisType):
            axis += spare - 1
        elif isinstance(entry, slice):
            x = _sliced(x, axis, entry)
        elif isinstance(entry, Tensor) and _is_mask(entry):
            indices |= enumerate(_true_places(entry, x.shape[axis : axis + entry.ndim]), axis)
            axis += entry.ndim - 1
        elif has_tensors:
            indices[axis] = entry if isinstance(entry, Tensor) else _ops.scalar(entry)
        else:
            assert not isinstance(entry, Tensor)
            x = _picked(x, axis, entry)
            axis -= 1
        axis += 1
    if not indices:
        return x
    # Indices that stand together keep their place. Otherwise their axes come first.
    at = [i for i, entry in enumerate(entries) if isinstance(entry, Tensor | int | Dim)]
    return _gathered(x, indices, min(indices) if at[-1] - at[0] < len(at) else 0)


class Update:
    """Each method gives a new tensor. An element that is indexed twice is updated twice."""

    def __init__(self, x: Tensor, key: Key) -> None:
        self._x = x
        count: Size = math.prod(x.shape)
        self._positions = get(_ops.reshape(_ops.arange(count, "i64"), x.shape), key)

    def set(self, values: Values) -> Tensor:
        return self._apply(values, "replace")

    def add(self, values: Values) -> Tensor:
        return self._apply(values, "add")

    def multiply(self, values: Values) -> Tensor:
        return self._apply(values, "mul")

    def min(self, values: Values) -> Tensor:
        return self._apply(values, "min")

    def max(self, values: Values) -> Tensor:
        return self._apply(values, "max")

    def _apply(self, values: Values, mode: str) -> Tensor:
        flat = _ops.scatter(_ops.flatten(self._x), self._positions, values, mode=mode)
        return _ops.reshape(flat, self._x.shape)


class Updater:
    """x.at"""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, key: Key) -> Update:
        return Update(self._x, key)
