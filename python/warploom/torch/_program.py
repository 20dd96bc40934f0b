"""A Function that is called on PyTorch's tensors, where they lie."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _native
from .._native import Tensor
from ._layouts import Layout, Permuted
from ._weights import address_of, picker

_ALIGNMENTS = {"cuda": 256, "cpu": 8}

# Older versions have no pointer that is only for reading.
_read_address = getattr(torch.Tensor, "const_data_ptr", address_of)

Allocation = tuple[list[int], list[int], torch.dtype]


@dataclass(frozen=True)
class Input:
    name: str
    place: int
    """Among a call's arguments."""
    layout: Layout


@dataclass(frozen=True)
class Output:
    name: str
    dtype: torch.dtype
    layout: Permuted


def is_aligned(x: torch.Tensor) -> bool:
    unit = _ALIGNMENTS["cuda"] if x.is_cuda else min(x.element_size(), _ALIGNMENTS["cpu"])
    return bool(_read_address(x) % unit == 0)


def _aligned(x: torch.Tensor, layout: Layout) -> torch.Tensor:
    if is_aligned(x):
        return x
    return layout.memory_of(x).clone(memory_format=torch.contiguous_format)


class Program:
    def __init__(
        self,
        results: dict[Output, Tensor],
        inputs: Sequence[Input],
        sizes: Sequence[str],
        device: torch.device,
        target: tuple[_native.Device, _native.CompileOptions],
    ) -> None:
        named = [(output.name, output.layout.output(x)) for output, x in results.items()]
        self._function = _native.Function(_native.Graph(named, []), *target)
        used = {port[0] for port in self._function.ports()}
        self._inputs = [each for each in inputs if each.name in used]
        self._outputs = list(results)
        self._pick = picker([each.place for each in self._inputs])
        self._sizes, self._device = sizes, device
        self._alignment = _ALIGNMENTS[device.type]
        self._is_staged = self._function.depends_on_data()
        ports = [each.name for each in self._inputs] + [each.name for each in self._outputs]
        self._caller = _native.Caller(self._function, ports, sizes)
        self._allocations = functools.lru_cache(maxsize=64)(
            functools.partial(_allocations, self._caller, self._outputs)
        )

    def __call__(self, arguments: Sequence[Any], sizes: tuple[int, ...]) -> list[torch.Tensor]:
        tensors, device = self._pick(arguments), self._device
        if self._is_staged:
            return self._run_through_host(tensors, sizes)
        addresses, stream = list(map(_read_address, tensors)), 0
        if device.index is not None:
            stream = torch._C._cuda_getCurrentRawStream(device.index)
        if any(map(self._alignment.__rmod__, addresses)):
            tensors = list(map(_aligned, tensors, (each.layout for each in self._inputs)))
            addresses = list(map(_read_address, tensors))
        outputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in self._allocations(sizes)
        ]
        addresses += map(torch.Tensor.data_ptr, outputs)
        self._caller.submit(addresses, sizes, stream)
        return outputs

    def _run_through_host(
        self, tensors: Sequence[torch.Tensor], sizes: tuple[int, ...]
    ) -> list[torch.Tensor]:
        """The host is needed between the stages anyway, and only then are the shapes known."""
        arrays = {}
        for each, x in zip(self._inputs, tensors, strict=True):
            stored = each.layout.memory_of(x.detach()).cpu().contiguous()
            arrays[each.name] = torch.view_as_real(stored) if x.is_complex() else stored
        results = self._function.run(arrays, dict(zip(self._sizes, sizes, strict=True)))
        outputs = []
        for output in self._outputs:
            y = torch.from_numpy(results[output.name])
            y = torch.view_as_complex(y) if output.dtype.is_complex else y
            outputs.append(
                y.permute(output.layout.inverse).to(self._device, output.dtype, copy=True)
            )
        return outputs


def _allocations(
    caller: _native.Caller, outputs: Sequence[Output], sizes: tuple[int, ...]
) -> list[Allocation]:
    shapes = caller.shapes(sizes)
    return [(*each.layout.shape_and_strides(shapes[each.name]), each.dtype) for each in outputs]
