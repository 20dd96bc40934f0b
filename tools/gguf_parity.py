"""Compares Warploom's quantisers and GGUF files with those of llama.cpp.

"error" quantises 1024-wide matrices with both. "model" writes a language model with both, measures
each file's perplexity in llama.cpp, and runs llama.cpp's files in Warploom. "reading" does the last
for the types that only llama.cpp writes, and compares every weight with the `gguf` package's. Exits
with 1 if Warploom is more than 2% worse anywhere.
"""

import argparse
import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parent.parent
TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS"
READ_TYPES = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S TQ1_0 TQ2_0"
TEXT = "/usr/share/common-licenses/GPL-3"
CHUNK = 512
TOLERANCE = 1.02

Floats = np.typing.NDArray[np.float32]
Result = tuple[str, float, float]  # What was measured, Warploom's value, and llama.cpp's.


def call(*line: object) -> str:
    words = [str(word) for word in line]
    result = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout


def ggml_round_trip(ggml: ctypes.CDLL, matrix: Floats, name: str) -> Floats:
    dtype = gguf.GGMLQuantizationType[name]
    blocks = np.zeros(gguf.quant_shape_to_byte_shape(matrix.shape, dtype), np.uint8)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (matrix, blocks)]
    sizes = [ctypes.c_int64(size) for size in (0, *matrix.shape)]
    ggml.ggml_quantize_chunk(int(dtype), *pointers, *sizes, None)
    return np.asarray(gguf.dequantize(blocks, dtype), np.float32)


def compare_errors(options: argparse.Namespace, work: Path) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    shape = (256, 1024)
    samples = {"normal": rng.normal(size=shape), "heavy-tailed": rng.standard_t(3, shape)}
    matrices = {f"{name}.weight": (0.02 * x).astype(np.float32) for name, x in samples.items()}
    save_file(matrices, work / "model.safetensors")
    (work / "config.json").write_text('{"model_type": "matrices"}')
    libraries = [*options.llama.glob("libggml-base.so"), options.llama / "../lib/libggml-base.so"]
    ggml = ctypes.CDLL(str(libraries[0]))
    for name in TYPES.split():
        path = work / f"{name}.gguf"
        call(options.warploom, "quantize", work, "--type", name, "-o", path)
        for tensor in gguf.GGUFReader(path).tensors:
            matrix = matrices[tensor.name]
            ours = gguf.dequantize(tensor.data, tensor.tensor_type)
            errors = [
                float(np.linalg.norm(x - matrix) / np.linalg.norm(matrix))
                for x in (ours, ggml_round_trip(ggml, matrix, name))
            ]
            yield f"{name} error, {tensor.name.removesuffix('.weight')}", errors[0], errors[1]


def llama_perplexities(options: argparse.Namespace, path: Path) -> list[float]:
    """After each chunk, over all chunks so far."""
    sizes = ["-c", CHUNK, "-b", CHUNK, "--chunks", options.chunks, "--no-warmup"]
    output = call(options.llama / "llama-perplexity", "-m", path, "-f", TEXT, *sizes)
    return [float(value) for value in re.findall(r"\[\d+\]([\d.]+),", output)]


def first_perplexity(options: argparse.Namespace, path: Path, work: Path) -> float:
    """In Warploom, over the second half of the first chunk, as llama-perplexity scores it."""
    tokenize = [options.llama / "llama-tokenize", "-m", path, "-f", TEXT, "--ids", "--log-disable"]
    ids = np.array(json.loads(call(*tokenize))[:CHUNK])
    np.save(work / "ids.npy", ids[None])
    graph = ["--graph", "logits", "--input", f"input_ids={work / 'ids.npy'}"]
    call(options.warploom, "run", path, *graph, "--output-dir", work)
    logits = np.load(work / "logits.npy")[0, CHUNK // 2 : -1].astype(np.float64)
    chosen = logits[np.arange(len(logits)), ids[CHUNK // 2 + 1 :]]
    return float(np.exp(np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen)))


def compare_model(options: argparse.Namespace, work: Path) -> Iterator[Result]:
    dense, ours, theirs = (work / f"{name}.gguf" for name in ("dense", "ours", "theirs"))
    call(options.warploom, "quantize", options.model, "--type", "bf16", "-o", dense)
    for name in options.types:
        call(options.warploom, "quantize", options.model, "--type", name, "-o", ours)
        call(options.llama / "llama-quantize", dense, theirs, name)
        expected = llama_perplexities(options, theirs)
        yield f"{name} perplexity", llama_perplexities(options, ours)[-1], expected[-1]
        yield (
            f"{name} llama.cpp's file in both",
            first_perplexity(options, theirs, work),
            expected[0],
        )


def require_equal_weights(options: argparse.Namespace, path: Path, name: str, work: Path) -> None:
    call(options.warploom, "quantize", path, "--type", "f32", "-o", work / "floats.gguf")
    ours = {tensor.name: tensor.data for tensor in gguf.GGUFReader(work / "floats.gguf").tensors}
    tensors = gguf.GGUFReader(path).tensors
    if not any(tensor.tensor_type.name == name for tensor in tensors):
        sys.exit(f"no rows of {options.model} are whole blocks of {name}")
    for tensor in tensors:
        if not np.array_equal(ours[tensor.name], gguf.dequantize(tensor.data, tensor.tensor_type)):
            sys.exit(f"{tensor.name}, of type {tensor.tensor_type.name}, has other values")


def compare_reading(options: argparse.Namespace, work: Path) -> Iterator[Result]:
    dense, theirs, importance = (work / f"{n}.gguf" for n in ("dense", "theirs", "importance"))
    call(options.warploom, "quantize", options.model, "--type", "bf16", "-o", dense)
    call(options.llama / "llama-imatrix", "-m", dense, "-f", TEXT, "--chunks", 2, "-o", importance)
    for name in READ_TYPES.split():
        choice = ["--imatrix", importance, "--tensor-type", f"blk\\.[0-9]*5\\.ffn_down={name}"]
        call(options.llama / "llama-quantize", *choice, dense, theirs, "Q8_0")
        require_equal_weights(options, theirs, name, work)
        expected = llama_perplexities(options, theirs)[0]
        yield f"{name} llama.cpp's file in both", first_perplexity(options, theirs, work), expected


def main() -> None:
    checks = {"error": compare_errors, "model": compare_model, "reading": compare_reading}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--warploom", type=Path, default=ROOT / "build/bin/warploom")
    parser.add_argument("--checks", nargs="+", choices=list(checks), default=list(checks))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_0", "Q4_K", "Q6_K"])
    parser.add_argument("--chunks", type=int, default=6)
    options = parser.parse_args()

    failed = False
    print(f"{'':34} {'Warploom':>9} {'llama.cpp':>9}  ratio")
    for check in options.checks:
        with tempfile.TemporaryDirectory() as work:
            for what, ours, theirs in checks[check](options, Path(work)):
                passed = ours <= TOLERANCE * theirs
                failed |= not passed
                verdict = "" if passed else "  FAILED"
                print(
                    f"{what:34} {ours:9.5f} {theirs:9.5f}  {ours / theirs:.3f}{verdict}", flush=True
                )
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
