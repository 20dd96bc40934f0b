"""Weights that are prepared once, and how a later change to them is seen.

A write through `.data` leaves a tensor's version alone. So its storage is marked as copy-on-write,
with no copy: PyTorch takes the mark away as soon as anything asks for a pointer that can write.
"""

import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import _native
from ._schema import DTYPES

storage_address: Callable[[torch.Tensor], int] = torch._C._data_address
_is_marked: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor

_lock = threading.Lock()
# By where they lie. A weak reference to a tensor would stop torch.utils.swap_tensors.
_weights: "weakref.WeakValueDictionary[object, Weight]" = weakref.WeakValueDictionary()


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Takes those items, with no loop in Python."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return lambda items: [items[place] for place in places]


def address_of(tensor: torch.Tensor) -> int:
    """Unlike data_ptr(), it leaves the mark."""
    return int(storage_address(tensor) + tensor.storage_offset() * tensor.element_size())


def _has_views(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    return bool(torch._C._storage_Use_Count(storage._cdata) > 2)  # The tensor, and `storage`.


def _private_files() -> list[range]:
    """The addresses at which this process has its own copy of a file."""
    rows = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()]
    ends = [row[0].split(b"-") for row in rows if row[1].endswith(b"p") and row[4] != b"0"]
    return [range(int(first, 16), int(last, 16)) for first, last in ends]


def leave_files(tensors: Sequence[torch.Tensor]) -> None:
    """Moves those that lie in a mapped checkpoint to PyTorch's own memory, if no view would notice.

    transformers loads weights so. They can take no mark, and may not even be aligned.
    """
    files = _private_files()
    for x in tensors:
        if x.is_cpu and any(storage_address(x) in each for each in files) and not _has_views(x):
            with torch.inference_mode(x.is_inference()):
                x.data = x.detach().clone()


class _Mark:
    """One for all the weights in a storage. A new mark must not hide a write from any of them."""

    live: "weakref.WeakValueDictionary[int, _Mark]" = weakref.WeakValueDictionary()
    replaced = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Mark | None":
        """None for memory that PyTorch did not allocate, such as a NumPy array's."""
        address = storage_address(tensor)
        if _is_marked(tensor) and (mark := cls.live.get(address)):
            return mark
        try:
            tensor.detach()._lazy_clone()
        except RuntimeError:
            return None
        cls.replaced += address in cls.live
        mark = cls.live[address] = cls()
        return mark


class Weight:
    """A copy of a tensor's values, as a constant."""

    def __init__(self, tensor: torch.Tensor, name: str) -> None:
        self.constant, data = _native.empty_constant(DTYPES[tensor.dtype][0], tensor.shape, name)
        self._bytes = torch.from_numpy(data)
        self._bytes.view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
        self.mark = _Mark.of(tensor)

    def confirm(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor in its place still has these values."""
        mark = _Mark.of(tensor)
        if mark is None or mark is not self.mark:
            copy = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
            copy.view(tensor.shape).copy_(tensor.detach())
            if not torch.equal(self._bytes, copy.view(torch.uint8)):
                return False
        self.mark = mark
        return True


def can_watch(tensor: torch.Tensor) -> bool:
    if tensor.numel() == 0 or tensor.is_complex():
        return False
    # numpy() fixes a storage's size, and its array writes without asking PyTorch.
    if not tensor.untyped_storage().resizable() and _has_views(tensor):
        return False
    with _lock:
        return _Mark.of(tensor) is not None


def weight_of(tensor: torch.Tensor, name: str) -> Weight:
    """The same one for as long as the values are, so that graphs share what is prepared of it."""
    place = tensor.device, address_of(tensor), tensor.dtype, tensor.shape, tensor.stride()
    with _lock:
        weight = _weights.get(place)
        if weight is None or not weight.confirm(tensor):
            weight = _weights[place] = Weight(tensor, name)
        return weight


class Watch:
    """Tells quickly that the weights among a call's arguments are as they were."""

    def __init__(self, weights: dict[int, Weight], arguments: Sequence[Any]) -> None:
        self._pick = picker(list(weights))
        self._replaced = _Mark.replaced
        self._addresses = list(map(storage_address, self._pick(arguments)))
        self._offsets = list(map(torch.Tensor.storage_offset, self._pick(arguments)))

    def is_quiet(self, arguments: Sequence[Any]) -> bool:
        tensors = self._pick(arguments)
        return (
            self._replaced == _Mark.replaced
            and list(map(storage_address, tensors)) == self._addresses
            and list(map(torch.Tensor.storage_offset, tensors)) == self._offsets
            and all(map(_is_marked, tensors))
        )
