"""How a strided tensor is a view of dense memory, which is what a function's ports are."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy
import torch

from .. import _ops
from .._native import Tensor
from ._sizes import Size, expression_of, traced_value


@dataclass(frozen=True)
class Permuted:
    """Dense, once its axes are in `order` and those in `repeated` have one element."""

    order: tuple[int, ...]
    repeated: tuple[int, ...] = ()

    @property
    def inverse(self) -> list[int]:
        return sorted(range(len(self.order)), key=self.order.__getitem__)

    def input(self, name: str, dtype: str, dims: Sequence[Size]) -> Tensor:
        """A complex tensor has one more dim than axes."""
        parts = range(len(self.order), len(dims))
        stored = [1 if axis in self.repeated else dims[axis] for axis in (*self.order, *parts)]
        port = _ops.input(name, dtype, stored)
        return _ops.expand(_ops.transpose(port, [*self.inverse, *parts]), dims)

    def output(self, x: Tensor) -> Tensor:
        return _ops.transpose(x, [*self.order, *range(len(self.order), len(x.shape))])

    def memory_of(self, x: torch.Tensor) -> torch.Tensor:
        for axis in self.repeated:
            x = x.narrow(axis, 0, min(x.shape[axis], 1))
        return x.permute(self.order)

    def shape_and_strides(self, stored: Sequence[int]) -> tuple[list[int], list[int]]:
        """Of the output whose port has the shape `stored`."""
        strides = [1] * len(self.order)
        for place in reversed(range(1, len(self.order))):
            strides[place - 1] = strides[place] * max(stored[place], 1)
        return [stored[i] for i in self.inverse], [strides[i] for i in self.inverse]


@dataclass(frozen=True)
class Strided:
    """Fixed sizes and any strides, as a slice has. The port reaches to the last element."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    def _span(self, first_axis: int = 0) -> int:
        steps = zip(self.sizes[first_axis:], self.strides[first_axis:], strict=True)
        return 1 + sum((size - 1) * stride for size, stride in steps)

    def input(self, name: str, dtype: str, dims: Sequence[Size]) -> Tensor:
        x = _ops.input(name, dtype, [self._span()])
        for axis, stride in enumerate(self.strides):
            x = _ops.sliding_windows(x, axis, self._span(axis + 1), max(stride, 1))
        return _ops.expand(_ops.squeeze(x, -1), dims)

    def memory_of(self, x: torch.Tensor) -> torch.Tensor:
        return x.as_strided([self._span()], [1])


Layout = Permuted | Strided


def contiguous(rank: int) -> Permuted:
    return Permuted(tuple(range(rank)))


def _without_floors(expression: sympy.Expr) -> sympy.Expr:
    """PyTorch's strides have max(size, 1), which differs only where there are no elements."""
    return expression.replace(
        lambda part: type(part).__name__ == "Max" and len(part.args) == 2 and part.args[0] == 1,
        lambda part: part.args[1],
    )


def _permuted(x: torch.Tensor) -> Permuted | None:
    sizes = [expression_of(size) for size in x.shape]
    strides = [expression_of(stride) for stride in x.stride()]
    repeated = tuple(axis for axis in range(x.ndim) if strides[axis] == 0 and sizes[axis] != 1)
    places = [axis for axis in range(x.ndim) if axis not in repeated and sizes[axis] != 1]
    traced = [traced_value(stride) for stride in x.stride()]
    moving = places if None in traced else sorted(places, key=lambda axis: -(traced[axis] or 0))
    dense = sympy.Integer(1)
    for axis in reversed(moving):
        if strides[axis] != dense and sympy.expand(_without_floors(strides[axis] - dense)) != 0:
            return None
        dense *= sizes[axis]
    order = dict(zip(places, moving, strict=True))
    return Permuted(tuple(order.get(axis, axis) for axis in range(x.ndim)), repeated)


def input_layout(x: torch.Tensor) -> Layout | None:
    """Of a traced tensor. None if it has gaps whose sizes vary, and must be copied."""
    if permuted := _permuted(x):
        return permuted
    numbers = [expression_of(number) for number in (*x.shape, *x.stride())]
    if x.is_complex() or not all(number.is_Integer for number in numbers) or 0 in x.shape:
        return None
    return Strided(tuple(map(int, numbers[: x.ndim])), tuple(map(int, numbers[x.ndim :])))


def output_layout(x: torch.Tensor) -> Permuted:
    """The traced tensor's own, if that is dense, since later views were traced for it."""
    permuted = _permuted(x)
    return permuted if permuted and not permuted.repeated else contiguous(x.ndim)
