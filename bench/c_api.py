"""The C library beside the program, for work that is timed inside this process."""

import ctypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Embeddings(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_size_t),
        ("dimensions", ctypes.c_size_t),
        ("vectors", ctypes.POINTER(ctypes.c_float)),
    )


class Library:
    def __init__(self, program: Path) -> None:
        self.functions = ctypes.CDLL(str(program.resolve().parent.parent / "lib/libwarploom.so"))
        self.functions.warploom_last_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        if self.functions[f"warploom_{name}"](*arguments) != 0:
            raise RuntimeError(self.functions.warploom_last_error().decode())

    def make(self, name: str, *arguments: object) -> ctypes.c_void_p:
        made = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(made))
        return made

    def options(self, values: Mapping[str, object]) -> ctypes.c_void_p:
        options = self.make("options_create")
        for key, value in values.items():
            self.call("options_set", options, key.encode(), str(value).encode())
        return options

    def embed(self, embedder: ctypes.c_void_p, texts: Sequence[str]) -> Any:
        listed = (ctypes.c_char_p * len(texts))(*map(str.encode, texts))
        made = self.make("embedder_embed", embedder, listed, ctypes.c_size_t(len(texts)), None)
        result = ctypes.cast(made, ctypes.POINTER(Embeddings)).contents
        vectors = np.ctypeslib.as_array(result.vectors, (result.count, result.dimensions)).copy()
        self.functions.warploom_free(made)
        return vectors
