"""Runs the node test cases of the installed onnx package through the warploom program.

These reach newer opsets than Debian's, which `make test` runs. Each must give the expected outputs
or be refused as not supported. Silero's voice detectors are also compared with ONNX Runtime.
Exits with 1 if any check fails.
"""

import argparse
import importlib.metadata
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import soundfile
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).resolve().parent.parent
TOLERANCE = 1e-4
SAVED_TYPES = "?efd" + np.typecodes["AllInteger"]
# NumPy's files lack these types, so they travel as wider ones.
WIDER_TYPES = {"bfloat16": "f4", "int4": "i1", "uint4": "u1", "int2": "i1", "uint2": "u1"}

Arrays = dict[str, Any]


class RefusedError(Exception):
    pass


def as_array(value: Any) -> Any:
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    array = np.asarray(array)
    return array.astype(WIDER_TYPES.get(array.dtype.name, array.dtype))


def run(arguments: argparse.Namespace, model: Path, inputs: Arrays) -> Arrays:
    with tempfile.TemporaryDirectory() as folder:
        for name, value in inputs.items():
            # A model with inputs of other kinds is refused before they are missed.
            if not isinstance(value, list) and as_array(value).dtype.char in SAVED_TYPES:
                np.save(Path(folder) / f"{name}.npy", as_array(value))
        out = Path(folder) / "out"
        line = [arguments.warploom, "run", model, "--input-dir", folder, "--output-dir", out]
        line += ["--device", arguments.device, "--precision", "f32", "--quiet"]
        result = subprocess.run(line, capture_output=True, text=True, check=False)
        if result.returncode == 1 and "not supported" in result.stderr:
            raise RefusedError(result.stderr.strip())
        if result.returncode != 0:
            raise AssertionError(f"exit status {result.returncode}: {result.stderr.strip()}")
        return {path.stem: np.load(path) for path in out.iterdir()}


def in_doubles(model: Any, inputs: Arrays) -> list[Any]:
    """For cases whose stored outputs have more rounding noise in their zeros than they allow."""
    wide = {key: x.astype(np.float64) if x.dtype == np.float32 else x for key, x in inputs.items()}
    outputs: Any = ReferenceEvaluator(model).run(None, wide)
    return [y.astype(np.float32) for y in outputs]


def check_case(arguments: argparse.Namespace, case: Any) -> None:
    graph = case.model.graph
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(case.model, file.name)
        for inputs, outputs in case.data_sets:
            named = {port.name: value for port, value in zip(graph.input, inputs, strict=True)}
            results = run(arguments, Path(file.name), named)
            if case.name.startswith("test_dft_inverse"):
                outputs = in_doubles(case.model, named)
            for port, value in zip(graph.output, outputs, strict=True):
                actual, expected = results[port.name], as_array(value)
                # The rule of ONNX's own runner.
                is_brain = port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
                rtol = max(case.rtol, 2**-6) if is_brain else case.rtol
                np.testing.assert_allclose(actual, expected, rtol=rtol, atol=case.atol, strict=True)


def check_node_cases(arguments: argparse.Namespace) -> bool:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    counts: Counter[str] = Counter()
    for case in cases:
        if case.name.startswith("test_bernoulli"):
            continue  # These store the draws of NumPy's own generator.
        try:
            check_case(arguments, case)
            counts["passed"] += 1
        except RefusedError as error:
            counts["refused"] += 1
            if arguments.refusals:
                print(f"{case.name}: {error}")
        except AssertionError as error:
            counts["wrong"] += 1
            print(f"FAILED {case.name}: {' '.join(str(error).split())[:400]}")
    print(f"onnx {onnx.__version__}, node cases: {dict(counts)}")
    return counts["passed"] > 0 and counts["wrong"] == 0


def check_silero(arguments: argparse.Namespace) -> bool:
    speech, _ = soundfile.read(ROOT / "samples/hello.flac", dtype="float32")
    frames = speech[: len(speech) // 576 * 576].reshape(-1, 576)[:40]
    random = np.random.default_rng(0)
    state = random.normal(size=(2, len(frames), 128)).astype(np.float32) / 2
    cases: list[tuple[str, Arrays]] = [
        ("silero_vad", {"input": frames, "state": state, "sr": np.array(16000)}),
        ("silero_vad", {"input": frames[:, ::2].copy(), "state": state, "sr": np.array(8000)}),
        ("silero_vad_16k_op15", {"input": frames, "state": state, "sr": np.array(16000)}),
        ("silero_vad_16k_sequence", {"input": frames, "h": state[:1, :1], "c": state[1:, :1]}),
    ]
    passed = True
    for name, inputs in cases:
        package = importlib.metadata.distribution("silero-vad")
        model = Path(str(package.locate_file(f"silero_vad/data/{name}.onnx")))
        session = onnxruntime.InferenceSession(model)
        results = run(arguments, model, inputs)
        error = max(
            np.linalg.norm(results[port.name] - expected) / np.linalg.norm(expected)
            for port, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True)
        )
        print(f"{name}, {inputs.get('sr', 16000)} Hz: relative error {error:.1e}")
        passed &= bool(error <= TOLERANCE)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warploom", type=Path, default=ROOT / "build/bin/warploom")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--refusals", action="store_true", help="shows why each case is refused")
    arguments = parser.parse_args()
    sys.exit(0 if check_node_cases(arguments) & check_silero(arguments) else 1)


if __name__ == "__main__":
    main()
