"""A part of a graph that runs in Warploom, with a program for each set of weights."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from .. import _native, _ops
from .._loading import Device
from .._native import Dim, Tensor
from ..errors import Error, UnsupportedError
from . import _layouts, _weights
from ._options import Options
from ._program import Input, Output, Program, is_aligned
from ._schema import DTYPES, import_graph
from ._sizes import Size, evaluate, expression_of, traced_value

# A program that is dropped within so many calls has not paid for itself. After so many of those,
# weights that change are read where they lie.
_CALLS_TO_PAY, _MAX_WASTED = 10, 3
# Layers that differ only in their weights may share one graph.
_MAX_VARIANTS = 256

# Sizes that a program is built for, each with its value, or with None for any negative one.
Numbers = tuple[tuple[str, int | None], ...]


@functools.cache
def _open(name: str, threads: int) -> _native.Device:
    return Device(name, threads=threads)._native


@dataclass
class _Variant:
    program: Program
    weights: dict[int, _weights.Weight]
    watch: _weights.Watch
    calls: int = 0


class Segment:
    """Takes a value for each placeholder of `graph`, and gives its outputs as tensors on `device`.

    Tensors must be on `device` and have their traced strides. `weights` has the places of those
    that seldom change, and whether each is worth preparing. Throws if the importer refuses it.
    """

    def __init__(
        self,
        graph: fx.Graph,
        root: torch.nn.Module,
        weights: Mapping[int, bool],
        device: torch.device,
        options: Options,
    ) -> None:
        self._graph = import_graph(graph, root)
        self._device = device
        self._options = options.for_graph(graph, device)
        self._weights, self._is_worth_preparing = sorted(weights), weights
        self._readers: dict[str, tuple[int, int | None]] = {}
        """Each named size is an argument, or one of its axes."""
        self._parameters = [
            self._parameter(place, node)
            for place, node in enumerate(graph.find_nodes(op="placeholder"))
        ]
        self._outputs = [_output(node) for node in graph.output_node().args[0]]
        self._variants: dict[object, _Variant] = {}
        self._wasted = 0
        self._lock = threading.RLock()
        self._fixed: list[str] = []
        """The sizes that an op needs as numbers. Each of their values has a program."""
        self._find_fixed_sizes(graph)

    def __call__(self, *arguments: Any) -> list[torch.Tensor]:
        sizes = tuple(
            [
                arguments[place] if axis is None else arguments[place].shape[axis]
                for place, axis in self._readers.values()
            ]
        )
        numbers: Numbers = ()
        if sizes and (self._fixed or min(sizes) < 0):
            # A named size is never negative, though an integer argument may be.
            numbers = tuple(
                (name, size if name in self._fixed else None)
                for name, size in zip(self._readers, sizes, strict=True)
                if name in self._fixed or size < 0
            )
            sizes = tuple(map(abs, sizes))
        # Read once, since another thread may be changing it.
        weights = self._weights
        key = (id(arguments[weights[0]]) if weights else 0, numbers)
        if variant := self._variants.get(key):
            # The weights are checked while a GPU works.
            outputs = variant.program(arguments, sizes)
            variant.calls += 1
            if variant.watch.is_quiet(arguments) or not self._has_changed(key, variant, arguments):
                return outputs
        return self._build(arguments, numbers).program(arguments, sizes)

    def _parameter(self, place: int, node: fx.Node) -> "_Parameter":
        value = node.meta["val"]
        is_tensor = isinstance(value, torch.Tensor)
        formulas = []
        for axis, size in enumerate(value.shape) if is_tensor else [(None, value)]:
            formula = expression_of(size)
            if evaluate(formula, {name: Dim(name) for name in self._readers}) is None:
                formula = formula if formula.is_Symbol else sympy.Symbol(f"{node.name}.{axis}")
                self._readers[formula.name] = place, axis
            formulas.append(formula)
        if not is_tensor:
            return _Parameter(formulas)
        layout = _layouts.input_layout(value) if node.meta["is_as_traced"] else None
        port = Input(node.name, place, layout or _layouts.contiguous(value.ndim))
        return _Parameter(formulas + [sympy.Integer(2)] * value.is_complex(), port, value.dtype)

    def _find_fixed_sizes(self, graph: fx.Graph) -> None:
        values = [node.meta["val"] for node in graph.find_nodes(op="placeholder")]
        traced = {
            name: traced_value(values[place] if axis is None else values[place].shape[axis])
            for name, (place, axis) in self._readers.items()
        }

        def translate(fixed: list[str]) -> None:
            self._translate({}, tuple((name, traced[name]) for name in fixed))
            self._fixed = fixed

        with contextlib.suppress(Error):
            translate([])
            return
        translate([name for name in traced if traced[name] is not None])
        for name in traced:
            with contextlib.suppress(Error):
                translate([other for other in self._fixed if other != name])

    def _translate(
        self, weights: dict[int, _weights.Weight], numbers: Numbers
    ) -> dict[Output, Tensor]:
        symbols: dict[str, Size] = {name: Dim(name) for name in self._readers}
        symbols |= {name: -Dim(name) if size is None else size for name, size in numbers}
        arguments = [
            weights[place].constant if place in weights else parameter.argument(symbols)
            for place, parameter in enumerate(self._parameters)
        ]
        results, _ = self._graph.translate(arguments)
        typed = {}
        for output, result in zip(self._outputs, results, strict=True):
            if result is None:
                raise UnsupportedError(f"'{output.name.removeprefix('output ')}': has no value")
            typed[output] = _ops.cast(result, DTYPES[output.dtype][0])
        return typed

    def _worth_copying(self, arguments: Sequence[Any]) -> list[int]:
        """A weight that is not aligned would otherwise be copied for each call."""
        return [
            p for p in self._weights if self._is_worth_preparing[p] or not is_aligned(arguments[p])
        ]

    def _build(self, arguments: Sequence[Any], numbers: Numbers) -> _Variant:
        with self._lock:
            if len(self._variants) >= _MAX_VARIANTS:
                self._drop(next(iter(self._variants)))
            if self._wasted > _MAX_WASTED:
                self._weights = []
            _weights.leave_files([arguments[p] for p in self._worth_copying(arguments)])
            places = [p for p in self._worth_copying(arguments) if _weights.can_watch(arguments[p])]
            self._weights = places
            inputs = {p: each.port for p, each in enumerate(self._parameters) if each.port}
            weights = {p: _weights.weight_of(arguments[p], inputs[p].name) for p in places}
            program = Program(
                self._translate(weights, numbers),
                list(inputs.values()),
                list(self._readers),
                self._device,
                (_open(str(self._device), torch.get_num_threads()), self._options),
            )
            key = (id(arguments[places[0]]) if places else 0, numbers)
            if places:
                # Dynamo keeps a graph after its model has gone.
                storage = arguments[places[0]].untyped_storage()
                weakref.finalize(storage, _forget, weakref.ref(self), key)
            variant = _Variant(program, weights, _weights.Watch(weights, arguments))
            self._variants[key] = variant
            return variant

    def _has_changed(self, key: object, variant: _Variant, arguments: Sequence[Any]) -> bool:
        """Compares the values of the weights that may have been written."""
        with self._lock:
            now = {p: _weights.weight_of(arguments[p], "") for p in variant.weights}
            changed = {p for p, weight in now.items() if weight is not variant.weights[p]}
            if not changed and all(_weights.can_watch(arguments[p]) for p in now):
                variant.watch = _weights.Watch(now, arguments)
                return False
            self._drop(key)
            if self._wasted >= _MAX_WASTED:
                self._weights = [p for p in self._weights if p not in changed]
                self._wasted = _MAX_WASTED - 1
            return True

    def _drop(self, key: object) -> None:
        if variant := self._variants.pop(key, None):
            self._wasted = self._wasted + 1 if variant.calls < _CALLS_TO_PAY else 0


def _forget(segment: "weakref.ref[Segment]", key: object) -> None:
    if alive := segment():
        alive._drop(key)


@dataclass(frozen=True)
class _Parameter:
    """An integer, or a tensor with its shape."""

    sizes: list[sympy.Expr]
    port: Input | None = None
    dtype: torch.dtype = torch.int64

    def argument(self, symbols: dict[str, Size]) -> Tensor | Size | None:
        if self.port is None:
            return evaluate(self.sizes[0], symbols)
        dims: list[Any] = [evaluate(size, symbols) for size in self.sizes]
        return self.port.layout.input(self.port.name, DTYPES[self.dtype][0], dims)


def _output(node: fx.Node) -> Output:
    value, name = node.meta["val"], f"output {node.name}"
    if isinstance(value, torch.Tensor):
        return Output(name, value.dtype, _layouts.output_layout(value))
    is_real, is_truth = (
        isinstance(value, float | torch.SymFloat),
        isinstance(value, bool | torch.SymBool),
    )
    dtype = torch.float64 if is_real else torch.bool if is_truth else torch.int64
    return Output(name, dtype, _layouts.contiguous(0))
