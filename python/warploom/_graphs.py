"""Compiling and running graphs. The ops are in the native module."""

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Buffer, DefaultStream, SupportsDLPack, as_array, as_typed_array
from ._loading import Device, Precision, as_device, open_device
from ._native import Dim, Tensor
from ._ops import Flow
from .errors import InvalidArgumentError

Profile = Literal["encoder", "prefill", "decode", "diffusion"]


def constant(values: ArrayLike, name: str = "", *, dtype: Literal["f64"] | None = None) -> Tensor:
    """A weight or other fixed value, which is copied. Doubles become f32 without `dtype`."""
    return _native.constant(as_typed_array(values, dtype), name)


def _kernels_of(tensors: Iterable[Tensor | Flow]) -> frozenset[object]:
    """Graphs refer only weakly to the kernels of their custom ops; their users keep them."""
    return frozenset().union(*(getattr(tensor, "_kernels", ()) for tensor in tensors))


def _graph_of(
    outputs: Mapping[str, Tensor] | Flow, updates: Sequence[Tensor]
) -> tuple[_native.Graph, frozenset[object]]:
    if not isinstance(outputs, Flow):
        graph = _native.Graph(list(outputs.items()), updates)
        return graph, _kernels_of([*outputs.values(), *updates])
    if updates:
        raise InvalidArgumentError("a flow has its own updates; give them to Flow.update")
    return outputs._graph(), _kernels_of([outputs])


def custom_op(
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[str, Sequence[int]]],
    kernel: Callable[..., Sequence[ArrayLike]],
) -> list[Tensor]:
    """An op that `kernel` computes on the CPU, from one NumPy array for each input.

    It returns a list or tuple with an array for each (dtype, shape) in `outputs`, which must depend
    on its inputs alone.
    """
    dtypes, shapes = [dtype for dtype, _ in outputs], [shape for _, shape in outputs]

    def run(arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        results = kernel(*arrays)
        if not isinstance(results, list | tuple) or len(results) != len(dtypes):
            raise InvalidArgumentError(f"'{name}' must return a list of {len(dtypes)} arrays")
        return [as_array(result, dtype) for result, dtype in zip(results, dtypes, strict=True)]

    weak = weakref.proxy(run)
    tensors = _native.custom_op(name, inputs, dtypes, shapes, weak)
    for tensor in tensors:
        vars(tensor)["_kernels"] = _kernels_of(inputs) | {run}
    return tensors


class Port(NamedTuple):
    name: str
    """An output may have that of an input."""
    kind: str
    """One of input, state and output."""
    dtype: str
    shape: tuple[Any, ...] | None
    """Each size is an int, or a Dim if it is named. A file need not declare even the rank."""


def _ports_of(rows: Iterable[tuple[str, str, str, Sequence[int | Dim] | None]]) -> list[Port]:
    return [
        Port(name, kind, dtype, None if shape is None else tuple(shape))
        for name, kind, dtype, shape in rows
    ]


class Executable:
    """Named outputs or a Flow, compiled for one device. It may be used from several threads.

    `updates` are results of `cache_write` to keep even if no output depends on them.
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
        device = as_device(device)
        graph, kernels = _graph_of(outputs, updates)
        options = _native.CompileOptions(profile, precision, quantize)
        native = _native.Executable(graph, open_device(device), options)
        self._hold(native, device, kernels)

    @classmethod
    def _of(cls, native: _native.Executable, device: Device, kernels: frozenset[object]) -> Self:
        executable = cls.__new__(cls)
        executable._hold(native, device, kernels)
        return executable

    def _hold(self, native: _native.Executable, device: Device, kernels: frozenset[object]) -> None:
        self.device, self._native, self._kernels = device, native, kernels
        self.ports: Sequence[Port] = _ports_of(native.ports())
        self._results = [port.name for port in self.ports if port.kind != "input"]
        # As in C++, a shared name means the input to `set` and `bind`.
        self._named = {port.name: port for port in self.ports}
        self._named |= {port.name: port for port in self.ports if port.kind == "input"}
        self._idle: list[_native.Context] = []

    @property
    def host_steps(self) -> list[str]:
        """Describes each step that runs on the CPU in place of the device."""
        return self._native.host_steps()

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        """Runs once, and returns the outputs and states. States not given start as zeros."""
        for name, port in self._named.items():
            if port.kind == "input" and name not in inputs:
                raise InvalidArgumentError(f"the input '{name}' is missing")
            if port.kind == "state" and name not in inputs:
                inputs[name] = np.zeros(port.shape or (), np.float32)
        try:
            context = self._idle.pop()
        except IndexError:
            context = _native.Context(self._native)
        for name, values in inputs.items():
            dtype = self._port(name).dtype
            context.set(name, as_array(values, dtype), dtype)
        context.run()
        results = {name: context.read(name) for name in self._results}
        self._idle.append(context)
        return results

    def _port(self, name: str) -> Port:
        if name not in self._named:
            raise InvalidArgumentError(f"no port is called '{name}', only {', '.join(self._named)}")
        return self._named[name]


class Context:
    """The memory for running an executable. States and inputs stay from one run to the next.

    Threads take turns with it; give each its own to run side by side.
    """

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._native = _native.Context(executable._native)
        self._lock = threading.Lock()
        self._lent_for_reading: set[str] = set()
        self._foreign_stream: DefaultStream | None = None

    def set(self, name: str, values: ArrayLike) -> None:
        """Copies values into an input or state, converting them to its type."""
        dtype = self._executable._port(name).dtype
        array = as_array(values, dtype)
        with self._lock:
            self._require_writable(name)
            self._wait()
            self._native.set(name, array, dtype)

    def bind(self, name: str, memory: Buffer | SupportsDLPack) -> None:
        """Makes a port use a buffer, or another library's array, without a copy.

        It must be contiguous, on the executable's device, and of the port's type and shape.
        """
        is_input = self._executable._port(name).kind == "input"
        if isinstance(memory, Buffer):
            buffer = memory._native
        else:
            device = open_device(self._executable.device)
            buffer = _native.Buffer.borrow(device, memory, not is_input)
        with self._lock:
            self._native.bind(name, buffer)
            self._lent_for_reading.discard(name)
            if is_input and not isinstance(memory, Buffer):
                self._lent_for_reading.add(name)
            self._share()

    def run(self) -> None:
        """Returns when the results are ready."""
        with self._lock:
            self._wait()
            self._native.run()

    def read(self, name: str) -> NDArray[Any]:
        """A copy of a port's values; bf16 becomes float32."""
        with self._lock:
            self._wait()
            return self._native.read(name)

    def buffer(self, name: str) -> Buffer:
        """A port's memory itself, which the next run may overwrite."""
        with self._lock:
            if name not in self._executable._results:
                self._require_writable(name)
            self._share()
            return Buffer._of(self._native.buffer(name), self._executable.device)

    def _require_writable(self, name: str) -> None:
        if name in self._lent_for_reading:
            raise InvalidArgumentError(f"'{name}' is bound to an array of yours; use that array")

    def _share(self) -> None:
        """From now on, another library may have work in flight on the ports."""
        device = self._executable.device.name
        if device.startswith("cuda") and not self._foreign_stream:
            self._foreign_stream = DefaultStream(device)

    def _wait(self) -> None:
        if self._foreign_stream:
            self._foreign_stream.wait()
