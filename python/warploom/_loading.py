"""Devices, checkpoints, and what the library reports while it works."""

import os
import secrets
import warnings
import weakref
from collections.abc import Callable
from typing import Literal

from . import _native

PathName = str | os.PathLike[str]
Precision = Literal["auto", "f32", "f16", "bf16"]
OnProgress = Callable[[str, float, float], object]
"""Gets a task, how much of it is done, and the total or 0. To cancel the call, raise from it."""


def _warn(message: object) -> None:
    warnings.warn(str(message), RuntimeWarning, stacklevel=3)


def reporter(on_progress: OnProgress | None = None) -> _native.Reporter:
    # Ctrl-C relies on this too: Python raises KeyboardInterrupt when it next runs a function.
    def report(task: str, done: float, total: float) -> None:
        if on_progress is not None:
            on_progress(task, done, total)

    return _native.reporter(_warn, report)


class KeptProgress:
    """Owns a callback for a native model that keeps its checkpoint.

    The collector cannot see that model's references, so it would never free a cycle through them.
    """

    def __init__(self, on_progress: OnProgress | None) -> None:
        self._on_progress = on_progress

    def weakly(self) -> OnProgress:
        reference = weakref.ref(self)

        def forward(task: str, done: float, total: float) -> None:
            kept = reference()
            if kept is not None and kept._on_progress is not None:
                kept._on_progress(task, done, total)

        return forward


class Device:
    """An opened device. What is compiled for it shares its threads and its prepared weights.

    `name` is "auto", "cpu", "cuda[:N]" or "vulkan[:N]". With `strict`, a step that would fall back
    to the CPU is an error. `gpu_memory` is the most bytes of a GPU to use; 0 is all.
    """

    def __init__(
        self,
        name: str = "auto",
        *,
        threads: int = 0,
        cache_dir: PathName | None = None,
        strict: bool = False,
        gpu_memory: int = 0,
    ) -> None:
        # No progress: what a device compiles may serve other calls, so one may not cancel it.
        only_warnings = _native.reporter(_warn, None)
        folder = os.fspath(cache_dir or "")
        self._native = _native.Device(name, threads, folder, strict, gpu_memory, only_warnings)

    @property
    def name(self) -> str:
        return self._native.name

    @property
    def description(self) -> str:
        return self._native.description

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


def as_device(device: Device | str) -> Device:
    return device if isinstance(device, Device) else Device(device)


def open_device(device: Device | str) -> _native.Device:
    return as_device(device)._native


def open_checkpoint(
    model: PathName, quantize: str | None, on_progress: OnProgress | None
) -> _native.Checkpoint:
    return _native.Checkpoint(os.fsencode(model), quantize, reporter(on_progress))


def load_weights(
    model: PathName, *, quantize: str | None = None, on_progress: OnProgress | None = None
) -> _native.Weights:
    """The weights of a hub id, a folder, or a .safetensors or .gguf file."""
    return open_checkpoint(model, quantize, on_progress).weights()


def seed_of(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None or seed == -1 else seed
