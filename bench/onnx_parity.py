"""Compares outputs with ONNX Runtime's, in f32 on any device. Exits with 1 if one differs.

The models are Xenova/all-MiniLM-L6-v2, as published and as ONNX Runtime's tools fuse and quantise
it; a ResNet-50 exported from microsoft/resnet-50; and SmolLM2-135M with 4-bit weights and a cache.
A model that rounds its activations to 8 bits may be twice as far from one that does not as it is
in ONNX Runtime.

For a machine with no network, `--pack DIR` writes the same graphs without their weights, and what
ONNX Runtime gives with seeded ones. There, `--packed DIR` makes those weights again, and compares.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.accuracy import check_errors
from bench.onnx_quantised import optimised_minilm, prompt_and_token, smollm
from bench.program import BUILT, WORK, Arrays, Program
from bench.rows import Check, need


@dataclass(frozen=True)
class Case:
    model: Path
    inputs: Arrays
    exact: Arrays
    # What ONNX Runtime gives, for a model that rounds its activations.
    rounded: Arrays | None = None


def minilm(name: str = "model") -> Path:
    download = need("huggingface_hub").hf_hub_download
    return Path(download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def resnet(folder: Path) -> Path:
    """Exported with its batch norms, which each program then has to fold."""
    path = folder / "resnet-50.onnx"
    if not path.exists():
        torch, _ = need("torch"), need("onnx")
        model = need("transformers").ResNetForImageClassification.from_pretrained(
            "microsoft/resnet-50"
        )
        torch.onnx.export(
            model.eval(),
            (torch.zeros(1, 3, 224, 224),),
            path,
            input_names=["pixel_values"],
            output_names=["logits"],
            dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
            do_constant_folding=False,
            dynamo=False,
        )
    return path


def sentences(batch: int, tokens: int) -> Arrays:
    """Each row has less padding than the next."""
    random = np.random.RandomState(1)
    lengths = tokens - 1 - np.arange(batch)[:, None] * (tokens // 16)
    return {
        "input_ids": random.randint(1000, 30000, (batch, tokens)),
        "attention_mask": (np.arange(tokens) < lengths).astype(np.int64),
        "token_type_ids": random.randint(0, 2, (batch, tokens)),
    }


def images(batch: int) -> Arrays:
    pixels = np.random.RandomState(1).standard_normal((batch, 3, 224, 224))
    return {"pixel_values": pixels.astype(np.float32)}


def with_centred_logits(outputs: Arrays) -> Arrays:
    """Rounding also shifts all of a token's logits, by one random amount that softmax ignores."""
    return {
        name: y - y.mean(-1, keepdims=True) if name == "logits" else y
        for name, y in outputs.items()
    }


def check(program: Program, folder: Path, case: Case) -> list[Check]:
    """Leaves the inputs in `folder`."""
    read = program.run(folder, case.inputs)
    actual = {name: read(name) for name in case.exact}
    if case.rounded is None:
        return check_errors(actual, case.exact)
    return check_errors(*map(with_centred_logits, (actual, case.exact, case.rounded)))


def open_peer(model: Path, threads: int = 0) -> Any:
    runtime = need("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # Errors only.
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def case_of(model: Path, inputs: Arrays, unrounded: Path | None = None) -> Case:
    """For the first output and the last, which is a cache if there is one."""

    def outputs(path: Path) -> Arrays:
        peer = open_peer(path)
        names = list(dict.fromkeys(peer.get_outputs()[i].name for i in (0, -1)))
        return dict(zip(names, peer.run(names, inputs), strict=True))

    return Case(model, inputs, outputs(unrounded or model), outputs(model) if unrounded else None)


def real_cases(work: Path) -> Iterator[Case]:
    for size in [(1, 16), (8, 128)]:
        yield case_of(minilm(), sentences(*size))
        yield case_of(minilm("model_quantized"), sentences(*size), minilm())
    for quantised in (False, True):
        yield case_of(optimised_minilm(minilm(), work, quantised=quantised), sentences(3, 32))
    precise = smollm(work, 1)
    for inputs in prompt_and_token(precise, open_peer(precise), 6, 23):
        yield case_of(precise, inputs)
        yield case_of(smollm(work, 4), inputs, precise)
    for batch in (1, 8):
        yield case_of(resnet(work), images(batch))


def write_weights(folder: Path, name: str) -> None:
    """Uniform, with a mean and deviation for each. RandomState is the same in every NumPy."""
    random = np.random.RandomState(0)
    with (folder / f"{name}.data").open("wb") as file:
        for count, mean, deviation in json.loads((folder / f"{name}.json").read_text()):
            values = mean + deviation * (random.random_sample(count) - 0.5) * 12**0.5
            file.write(values.astype("<f4").tobytes())


def packed_inputs(name: str) -> Arrays:
    return sentences(4, 64) if name == "minilm" else images(2)


def pack(folder: Path, name: str, source: Path) -> None:
    onnx = need("onnx")
    model, recipes, offset = onnx.load(source), [], 0
    for tensor in model.graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT or not tensor.raw_data:
            continue
        values = onnx.numpy_helper.to_array(tensor)
        is_scale = values.ndim == 1 and tensor.name.endswith(("weight", "running_var"))
        fan_in = values.size // len(values) if values.ndim > 2 else min(values.shape)
        recipes.append([values.size, int(is_scale), fan_in**-0.5 if values.ndim > 1 else 0.1])
        onnx.external_data_helper.set_external_data(tensor, f"{name}.data", offset, values.nbytes)
        tensor.ClearField("raw_data")
        offset += values.nbytes
    (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    (folder / f"{name}.json").write_text(json.dumps(recipes))
    write_weights(folder, name)
    expected = open_peer(folder / f"{name}.onnx").run(None, packed_inputs(name))[0]
    np.save(folder / f"{name}.npy", expected)
    (folder / f"{name}.data").unlink()


def packed_cases(packed: Path, scratch: Path) -> Iterator[Case]:
    folder = shutil.copytree(packed, scratch / "packed", copy_function=shutil.copyfile)
    folder.chmod(0o700)
    for name in ["minilm", "resnet"]:
        write_weights(folder, name)
        output = "last_hidden_state" if name == "minilm" else "logits"
        expected = {output: np.load(folder / f"{name}.npy")}
        yield Case(folder / f"{name}.onnx", packed_inputs(name), expected)


def compare(arguments: argparse.Namespace, scratch: Path) -> bool:
    cases = (
        packed_cases(arguments.packed, scratch) if arguments.packed else real_cases(arguments.work)
    )
    passed = True
    for index, case in enumerate(cases):
        program = Program(arguments.warploom, case.model, arguments.device, ("--precision=f32",))
        name, shape = "/".join(case.model.parts[-2:]), next(iter(case.inputs.values())).shape
        for result in check(program, scratch / str(index), case):
            print(f"{name} on {list(shape)}, {result}", flush=True)
            passed &= result.passed
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.onnx_parity", description=__doc__)
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--work", type=Path, default=WORK, help="keeps the exported models")
    parser.add_argument("--pack", type=Path, metavar="DIR")
    parser.add_argument("--packed", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)

    if arguments.pack:
        arguments.pack.mkdir(parents=True, exist_ok=True)
        pack(arguments.pack, "minilm", minilm())
        pack(arguments.pack, "resnet", resnet(arguments.work))
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if compare(arguments, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
