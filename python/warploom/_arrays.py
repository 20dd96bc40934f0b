"""Arrays in host memory and on devices."""

import ctypes
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._loading import Device, open_device
from .errors import DeviceError, InvalidArgumentError

_NATIVE_TYPES = ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")
_INTEGER_TYPES = ("i64", "i32", "i8", "u8")


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


def as_array(values: ArrayLike, wanted: str = "") -> NDArray[Any]:
    """Dense, aligned and of a type that the library has.

    Doubles are rounded to f32, unless they are on their way to the integer type `wanted`.
    """
    array = np.asarray(values)
    if array.dtype.name in _NATIVE_TYPES:
        dtype = array.dtype.name
    elif array.dtype.kind == "f" and wanted in _INTEGER_TYPES:
        fits = (np.floor(array) == array) & (array >= -(2.0**63)) & (array < 2.0**63)
        if not fits.all():
            raise InvalidArgumentError(f"{wanted} cannot hold the value {array[~fits][0]}")
        dtype = "int64"
    elif array.dtype.kind == "f":
        dtype = "float32"
    elif array.dtype.kind in "iu" and array.max(initial=0) < 2**63:
        dtype = "int64"
    else:
        raise InvalidArgumentError(f"no type of Warploom's can hold these {array.dtype} values")
    return np.require(array, dtype, ["C", "A"])


class Buffer:
    """An array in a device's memory. `np.from_dlpack` and `torch.from_dlpack` share it."""

    def __init__(self, values: ArrayLike, device: Device | str = "auto") -> None:
        """Copies `values` to the device."""
        self._native = _native.Buffer(open_device(device), as_array(values))

    @classmethod
    def _of(cls, native: _native.Buffer) -> Self:
        buffer = cls.__new__(cls)
        buffer._native = native
        return buffer

    @property
    def device(self) -> str:
        return self._native.device

    @property
    def dtype(self) -> str:
        return self._native.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    def numpy(self) -> NDArray[Any]:
        """A copy in host memory; bf16 becomes float32."""
        return self._native.read()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("to share a buffer's memory, use np.from_dlpack")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        # A run has finished when it returns, so the consumer's stream has nothing to wait for.
        return self._export().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self._export().__dlpack_device__()
        return kind, index

    def _export(self) -> Any:
        return self._native.export()

    def __repr__(self) -> str:
        return f"Buffer({self.dtype}{list(self.shape)} on {self.device})"


class DefaultStream:
    """A CUDA device's legacy default stream, where DLPack's producers order their work."""

    def __init__(self, device: str) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._device = ctypes.c_int()
        self._call("cuDeviceGet", ctypes.byref(self._device), int(device.partition(":")[2]))

    def wait(self) -> None:
        context = ctypes.c_void_p()
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self._device)
        self._call("cuCtxPushCurrent_v2", context)
        try:
            self._call("cuStreamSynchronize", None)
        finally:
            self._call("cuCtxPopCurrent_v2", ctypes.byref(context))
            self._call("cuDevicePrimaryCtxRelease_v2", self._device)

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise DeviceError(f"waiting for CUDA's default stream: {function} gave error {status}")
