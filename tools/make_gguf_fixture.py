"""Writes tests/fixtures/gguf/types.gguf with the `gguf` package.

For each quantised type it holds random blocks, and as NAME.values what the package decodes from
them. The types that the package cannot decode are decoded by ggml's library.
"""

import argparse
import ctypes
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

PATH = Path(__file__).parent.parent / "tests/fixtures/gguf/types.gguf"
TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS"
TYPES += " IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S TQ1_0 TQ2_0 NVFP4"
GGML_TYPES = {"q1_0": 41, "q2_0": 42, "q8_K": 15, "f8_e4m3": 43}
Q4_2 = 4  # Removed from ggml.
SHAPE = (2, 256)

Bytes = np.typing.NDArray[np.uint8]


def random_blocks(dtype: Type, rng: np.random.Generator) -> Bytes:
    """Two rows of 256 values. Any bytes are valid, unless a scale is infinite or not a number."""
    values, size = gguf.GGML_QUANT_SIZES[dtype]
    while True:
        blocks = rng.integers(0, 256, (2, 256 // values * size), dtype=np.uint8)
        if dtype == Type.NVFP4:
            blocks.reshape(-1, size)[:, :4] &= 0x7F  # Its scales have no sign.
        with np.errstate(invalid="ignore"):
            if np.isfinite(gguf.dequantize(blocks, dtype)).all():
                return blocks


def add_blocks(writer: gguf.GGUFWriter, name: str, number: int, blocks: Bytes) -> None:
    writer.add_tensor(name, blocks.view(np.int8), raw_shape=SHAPE, raw_dtype=number)


def add_ggml_types(writer: gguf.GGUFWriter, ggml: ctypes.CDLL, rng: np.random.Generator) -> None:
    def convert(function: str, source: np.typing.ArrayLike, result: np.typing.ArrayLike) -> None:
        pointers = [ctypes.c_void_p(np.asarray(x).ctypes.data) for x in (source, result)]
        getattr(ggml, function)(*pointers, ctypes.c_int64(SHAPE[0] * SHAPE[1]))

    def room_for(number: int) -> Bytes:
        return np.zeros((SHAPE[0], ggml.ggml_row_size(number, ctypes.c_int64(SHAPE[1]))), np.uint8)

    for name, number in GGML_TYPES.items():
        blocks, values = room_for(number), np.full(SHAPE, np.nan, np.float32)
        while not np.isfinite(values).all():
            blocks[:] = rng.integers(0, 256, blocks.shape)
            convert(f"dequantize_row_{name}", blocks, values)
        add_blocks(writer, name.upper(), number, blocks)
        writer.add_tensor(f"{name.upper()}.values", values)
    # Nothing decodes Q8_1, but it rounds as Q8_0 does.
    floats = rng.normal(size=SHAPE).astype(np.float32)
    blocks = room_for(int(Type.Q8_1))
    convert("quantize_row_q8_1_ref", floats, blocks)
    add_blocks(writer, "Q8_1", Type.Q8_1, blocks)
    writer.add_tensor("Q8_1.values", gguf.dequantize(gguf.quantize(floats, Type.Q8_0), Type.Q8_0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libggml-base.so")
    ggml = ctypes.CDLL(parser.parse_args().library)
    rng = np.random.default_rng(0)
    PATH.parent.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(PATH, "test")
    writer.add_custom_alignment(64)
    writer.add_uint8("u8", 200)
    writer.add_int8("i8", -100)
    writer.add_uint16("u16", 60000)
    writer.add_int16("i16", -30000)
    writer.add_uint64("u64", 2**40)
    writer.add_int64("i64", -(2**40))
    writer.add_float64("f64", 0.1)
    writer.add_bool("bool", True)
    writer.add_array("strings", ["a", "é"])
    writer.add_array("floats", [0.5, -2.0])
    writer.add_array("flags", [True, False])
    for name in TYPES.split():
        blocks = random_blocks(Type[name], rng)
        writer.add_tensor(name, blocks, raw_dtype=Type[name])
        writer.add_tensor(f"{name}.values", gguf.dequantize(blocks, Type[name]))
    add_ggml_types(writer, ggml, rng)
    writer.add_tensor("shorts", np.array([-300, 7], np.int16))
    add_blocks(writer, "unsupported", Q4_2, np.zeros(8, np.uint8))
    for name, shape in {"matrix": [8, 64], "filter": [32, 4, 2, 2]}.items():
        writer.add_tensor(name, random_blocks(Type.Q8_0, rng), raw_dtype=Type.Q8_0)
        writer.add_array(f"comfy.gguf.orig_shape.{name}", shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
