"""Times warploom and ONNX Runtime on the same ONNX files, in turns, and compares their outputs.

The models are Xenova/all-MiniLM-L6-v2 and a ResNet-50 exported from microsoft/resnet-50.

For a machine with no network and no ONNX Runtime, `--pack DIR` writes the same graphs without their
weights, and what ONNX Runtime gives with seeded ones. There, `--packed DIR` makes those weights
again, with NumPy alone, and checks and times warploom. Exits with 1 if an output differs.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from program import BUILT, Program

TOLERANCE = 1e-4
SENTENCES = [(1, 16), (1, 128), (8, 128)]
IMAGES = [1, 8]

Arrays = dict[str, Any]


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet(folder: Path) -> Path:
    """Exported with its batch norms, which each program then has to fold."""
    path = folder / "resnet-50.onnx"
    if not path.exists():
        import torch
        import transformers

        model: Any = transformers.ResNetForImageClassification.from_pretrained(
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


def check(program: Program, folder: Path, inputs: Arrays, expected: Any) -> float:
    """Leaves the inputs in `folder`, and returns the relative error of the one output."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    program.call("run", f"--input-dir={folder}", f"--output-dir={folder / 'out'}")
    (output,) = (folder / "out").iterdir()
    return float(np.linalg.norm(np.load(output) - expected) / np.linalg.norm(expected))


def time_ours(program: Program, folder: Path, runs: int) -> float:
    return float(program.stages(runs, f"--input-dir={folder}")["run"]["median_ms"])


def time_peer(session: Any, inputs: Arrays, runs: int) -> float:
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1000)
    # Its threads spin for a while after a run, which would slow the other program.
    time.sleep(0.2)
    return statistics.median(times[1:])


def open_peer(model: Path) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def compare(arguments: argparse.Namespace, scratch: Path) -> bool:
    cases = [("MiniLM", minilm(), sentences(*size)) for size in SENTENCES]
    cases += [("ResNet-50", resnet(arguments.exports), images(batch)) for batch in IMAGES]
    print(f"{'':28}{'error':>9}{'warploom':>12}{'ONNX Runtime':>14}{'speed':>8}")
    passed = True
    for name, model, inputs in cases:
        program = Program(arguments.warploom, str(model), arguments.device, arguments.precision)
        session = open_peer(model)
        error = check(program, scratch / "inputs", inputs, session.run(None, inputs)[0])
        passed &= error <= TOLERANCE or arguments.precision != "f32"
        line = f"{name + ' ' + str(list(next(iter(inputs.values())).shape)):28}{error:9.1e}"
        if arguments.rounds > 0:
            runs = max(3, min(100, int(400 / time_peer(session, inputs, 1))))
            rounds = [
                (time_ours(program, scratch / "inputs", runs), time_peer(session, inputs, runs))
                for _ in range(arguments.rounds)
            ]
            ours, peer = (statistics.median(times) for times in zip(*rounds, strict=True))
            line += f"{ours:9.2f} ms{peer:11.2f} ms{peer / ours:7.2f}x"
        print(line, flush=True)
    return passed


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
    import onnx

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


def check_packed(arguments: argparse.Namespace, scratch: Path) -> bool:
    folder = shutil.copytree(arguments.packed, scratch / "packed", copy_function=shutil.copyfile)
    folder.chmod(0o700)
    passed = True
    for name in ["minilm", "resnet"]:
        write_weights(folder, name)
        model = str(folder / f"{name}.onnx")
        program = Program(arguments.warploom, model, arguments.device, arguments.precision)
        expected = np.load(folder / f"{name}.npy")
        error = check(program, scratch / "inputs", packed_inputs(name), expected)
        passed &= error <= TOLERANCE or arguments.precision != "f32"
        line = f"{name}, output {list(expected.shape)}, {arguments.precision}: error {error:.1e}"
        if arguments.rounds > 0:
            line += f", {time_ours(program, scratch / 'inputs', 20):.2f} ms"
        print(line, flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="f32")
    parser.add_argument("--rounds", type=int, default=5, help="0 only compares the outputs")
    parser.add_argument("--exports", type=Path, default=BUILT.parent.parent, help="for ResNet-50")
    parser.add_argument("--pack", type=Path, metavar="DIR")
    parser.add_argument("--packed", type=Path, metavar="DIR")
    arguments = parser.parse_args()

    if arguments.pack:
        arguments.pack.mkdir(parents=True, exist_ok=True)
        pack(arguments.pack, "minilm", minilm())
        pack(arguments.pack, "resnet", resnet(arguments.exports))
        return
    with tempfile.TemporaryDirectory() as scratch:
        passed = (check_packed if arguments.packed else compare)(arguments, Path(scratch))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
