"""Writes tests/fixtures/gguf/types.gguf with the `gguf` package.

For each quantised type it holds random blocks, and as NAME.values what the package decodes from
them.
"""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

PATH = Path(__file__).parent.parent / "tests/fixtures/gguf/types.gguf"
TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS"


def random_blocks(dtype: Type, rng: np.random.Generator) -> np.typing.NDArray[np.uint8]:
    """Two rows of 256 values. Any bytes are valid, unless a scale is infinite or not a number."""
    values, size = gguf.GGML_QUANT_SIZES[dtype]
    while True:
        blocks = rng.integers(0, 256, (2, 256 // values * size), dtype=np.uint8)
        with np.errstate(invalid="ignore"):
            if np.isfinite(gguf.dequantize(blocks, dtype)).all():
                return blocks


def main() -> None:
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
    writer.add_tensor("unsupported", random_blocks(Type.IQ2_XXS, rng), raw_dtype=Type.IQ2_XXS)
    for name, shape in {"matrix": [8, 64], "filter": [32, 4, 2, 2]}.items():
        writer.add_tensor(name, random_blocks(Type.Q8_0, rng), raw_dtype=Type.Q8_0)
        writer.add_array(f"comfy.gguf.orig_shape.{name}", shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
