"""Graphs and models that run at any size."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import as_array
from ._graphs import Executable, Port, Profile, _graph_of, _kernels_of, _ports_of
from ._loading import Device, OnProgress, PathName, Precision, as_device, open_device, reporter
from ._native import Tensor
from ._ops import Flow
from .errors import UnsupportedError


class Counts(NamedTuple):
    compilations: int
    """Runs of the compiler's passes."""
    memory_plans: int
    """Sizes that had not been seen, or were no longer remembered."""


def _as_arrays(inputs: Mapping[str, ArrayLike], ports: Sequence[Port]) -> dict[str, Any]:
    types = {port.name: port.dtype for port in ports if port.kind != "output"}
    return {name: as_array(values, types.get(name, "")) for name, values in inputs.items()}


class Function:
    """Named outputs, optimised once and called at any size. It may be used from several threads.

    `updates` are results of `cache_write` to keep even if no output depends on them. `quantize`,
    such as "q8_0", stores the weights of linear layers in that type.
    """

    def __init__(
        self,
        outputs: Mapping[str, Tensor] | Flow,
        device: Device | str = "auto",
        *,
        updates: Sequence[Tensor] = (),
        precision: Precision = "auto",
        profile: Profile = "encoder",
        quantize: str | None = None,
    ) -> None:
        self.device = as_device(device)
        self._graph, self._kernels = _graph_of(outputs, updates)
        self._options = _native.CompileOptions(profile, precision, quantize)
        self._native = _native.Function(self._graph, open_device(self.device), self._options)
        self.ports: Sequence[Port] = _ports_of(self._native.ports())

    def __call__(
        self, sizes: Mapping[str, int] | None = None, /, **inputs: ArrayLike
    ) -> dict[str, NDArray[Any]]:
        """Returns the outputs and states. `sizes` is for those that no input has as an axis."""
        results = self._native.run(_as_arrays(inputs, self.ports), sizes or {})
        return {port.name: results[port.name] for port in self.ports if port.kind != "input"}

    def at(self, /, **sizes: int) -> Executable:
        """A program for these sizes alone, to run in a Context with buffers of your own."""
        return Executable._of(self._native.at(sizes), self.device, self._kernels)

    def first_not_finite(self, /, **inputs: ArrayLike) -> str | None:
        """Describes the first op that makes a NaN, or an infinity that reaches an output."""
        arrays = _as_arrays(inputs, self.ports)
        return _native.first_not_finite(self._graph, arrays, self._native, self._options)

    @property
    def counts(self) -> Counts:
        return Counts(*self._native.counts())


def _keeping_kernels(results: list[Tensor], traced: Sequence[Tensor]) -> list[Tensor]:
    for result in results:
        vars(result)["_kernels"] = _kernels_of(traced)
    return results


def _listed(tensors: Tensor | Sequence[Tensor], traced: list[Tensor]) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    traced += listed
    return listed


def cond(
    condition: Tensor,
    if_true: Callable[[], Tensor | Sequence[Tensor]],
    if_false: Callable[[], Tensor | Sequence[Tensor]],
) -> list[Tensor]:
    """The results of one of two functions; only its work is done. Both are called once, now."""
    traced = [condition]
    results = _native.cond(
        condition, lambda: _listed(if_true(), traced), lambda: _listed(if_false(), traced)
    )
    return _keeping_kernels(results, traced)


def while_loop(
    condition: Callable[..., Tensor],
    body: Callable[..., Tensor | Sequence[Tensor]],
    values: Sequence[Tensor],
) -> list[Tensor]:
    """`values` after `body(*values)` has replaced them for as long as `condition(*values)`."""
    traced = list(values)
    results = _native.while_loop(
        lambda now: _listed(condition(*now), traced)[0],
        lambda now: _listed(body(*now), traced),
        values,
    )
    return _keeping_kernels(results, traced)


class GraphModel:
    """An .onnx or .pt2 file: a path, or "owner/repo/path.onnx" on the hub.

    It runs at any size, and may be used from several threads. `dump` names inner values to return
    beside the outputs.
    """

    def __init__(
        self,
        model: PathName,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        dump: Sequence[str] = (),
        on_progress: OnProgress | None = None,
    ) -> None:
        self.device = as_device(device)
        self._model = _native.GraphModel(os.fsencode(model), reporter(on_progress)).with_outputs(
            dump
        )
        self._options = _native.CompileOptions("encoder", precision, quantize)
        self._native = _native.GraphRunner(self._model, open_device(self.device), self._options)
        self.ports: Sequence[Port] = _ports_of(self._native.ports())
        self.inputs: Sequence[str] = [port.name for port in self.ports if port.kind == "input"]
        self.outputs: Sequence[str] = [port.name for port in self.ports if port.kind == "output"]

    def summary(self) -> str:
        """The ports, the ops and the size of the weights."""
        return self._model.summary()

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        results = self._native.run(_as_arrays(inputs, self.ports))
        return {name: results[name] for name in self.outputs}

    @property
    def buffers(self) -> dict[str, NDArray[Any]]:
        """The present values of the buffers that each call updates."""
        return self._native.buffers()

    def reset(self) -> None:
        """Gives those buffers the values that the file has."""
        self._native.reset()

    def specialise(self, /, **inputs: ArrayLike) -> Executable:
        """A program for inputs shaped like these, to run in a Context with buffers of your own."""
        graph = self._model.specialise(_as_arrays(inputs, self.ports))
        native = _native.Executable(graph, open_device(self.device), self._options)
        return Executable._of(native, self.device, frozenset())

    @property
    def counts(self) -> Counts:
        return Counts(*self._native.counts())


OnnxModel = GraphModel


def load(model: PathName, device: Device | str = "auto", **options: Any) -> GraphModel:
    """A model of your own, from a file or the hub. The options are those of GraphModel."""
    name = os.fsdecode(model)
    if not any(name.endswith(ending) or f"{ending}@" in name for ending in (".onnx", ".pt2")):
        raise UnsupportedError(f"load() takes an .onnx or .pt2 file, and {name} is not one")
    return GraphModel(model, device, **options)
