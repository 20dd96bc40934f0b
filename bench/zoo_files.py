"""The zoo as ONNX files, which are kept from one run to the next."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import torch

from bench.program import Arrays
from bench.rows import need
from bench.zoo_models import MODELS, OPERATORS

EXPORTED = MODELS | OPERATORS


def inputs_of(name: str, seed: int = 1) -> Arrays:
    torch.manual_seed(seed)
    return {f"x{i}": x.numpy() for i, x in enumerate(EXPORTED[name].inputs(1))}


def kept(work: Path, name: str, write: Callable[[Path], object]) -> Path:
    """A file appears whole, so that jobs may make it side by side."""
    path = work / "zoo" / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            write(Path(folder, path.name))
            Path(folder, path.name).replace(path)
    return path


def exported(work: Path, name: str) -> Path:
    def write(path: Path) -> None:
        need("onnx")
        model, inputs = EXPORTED[name], inputs_of(name)
        torch.onnx.export(
            model.build("cpu", "f32"),
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            output_names=["y"],
            dynamo=model.needs_dynamo,
            external_data=False,
            verbose=False,
        )

    return kept(work, name, write)


def with_qdq(work: Path, name: str) -> Path:
    """With a QuantizeLinear and a DequantizeLinear between the ops, in 8 bits."""

    def write(path: Path) -> None:
        tools = need("onnxruntime.quantization")
        samples = (inputs_of(name, seed) for seed in range(2, 6))
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        # Without VNNI, ONNX Runtime's sums saturate unless the weights have 7 bits.
        options = {"per_channel": True, "reduce_range": True}
        unsigned = tools.QuantType.QUInt8
        tools.quantize_static(
            exported(work, name), path, reader, activation_type=unsigned, **options
        )

    return kept(work, f"{name}-qdq", write)


def with_dynamic_int8(work: Path, name: str) -> Path:
    def write(path: Path) -> None:
        model = need("onnx").load(exported(work, name))
        del model.graph.value_info[:]  # The quantiser transposes weights, and not their shapes.
        need("onnxruntime.quantization").quantize_dynamic(model, path, reduce_range=True)

    return kept(work, f"{name}-int8", write)
