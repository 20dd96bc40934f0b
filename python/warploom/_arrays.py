"""Arrays in host memory and on devices."""

import ctypes
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._loading import Device, open_device
from .errors import DeviceError, InvalidArgumentError

_INTEGER_TYPES = ("i64", "i32", "i16", "i8", "u64", "u32", "u16", "u8")
_DLPACK_HOST = (1, 0)


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


def as_array(values: ArrayLike, wanted: str = "") -> NDArray[Any]:
    """Dense, aligned and of a type that the library has.

    Doubles are rounded to f32, unless the type `wanted` is f64 or an integer.
    """
    array = np.asarray(values)
    if wanted == "f64" and array.dtype.kind in "biuf":
        dtype = "float64"
    elif array.dtype.kind in "biu" or array.dtype.name in ("float32", "float16"):
        dtype = array.dtype.name
    elif array.dtype.kind == "f" and wanted in _INTEGER_TYPES:
        fits = (np.floor(array) == array) & (array >= -(2.0**63)) & (array < 2.0**63)
        if not fits.all():
            raise InvalidArgumentError(f"{wanted} cannot hold the value {array[~fits][0]}")
        dtype = "int64"
    elif array.dtype.kind == "f":
        dtype = "float32"
    else:
        raise InvalidArgumentError(f"no type of Warploom's can hold these {array.dtype} values")
    return np.require(array, dtype, ["C", "A"])


def as_typed_array(values: ArrayLike, dtype: Literal["f64"] | None) -> NDArray[Any]:
    if dtype not in ("f64", None):
        raise InvalidArgumentError(f"dtype may be 'f64' or None, not {dtype!r}")
    return as_array(values, dtype or "")


class Buffer:
    """An array in a device's memory. `np.from_dlpack` and `torch.from_dlpack` share it."""

    def __init__(
        self,
        values: ArrayLike,
        device: Device | str = "auto",
        *,
        dtype: Literal["f64"] | None = None,
    ) -> None:
        """Copies `values` to the device. Doubles become f32, unless `dtype` is "f64"."""
        self._device = open_device(device)
        self._native = _native.Buffer(self._device, as_typed_array(values, dtype))

    @classmethod
    def _of(cls, native: _native.Buffer, device: Device) -> Self:
        buffer = cls.__new__(cls)
        buffer._native, buffer._device = native, open_device(device)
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

    def __dlpack__(
        self, *, copy: bool | None = None, dl_device: tuple[int, int] | None = None, **options: Any
    ) -> Any:
        exported: Any
        if dl_device == _DLPACK_HOST and self.device != "cpu" and copy is not False:
            exported = self._native.export_host_copy()
        else:
            exported = (self._native.copy(self._device) if copy else self._native).export()
        # A run has finished when it returns, so the consumer's stream has nothing to wait for.
        return exported.__dlpack__(dl_device=dl_device, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        exported: Any = self._native.export()
        kind, index = exported.__dlpack_device__()
        return kind, index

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
