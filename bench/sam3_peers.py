"""Times SAM 3 in Warploom and in PyTorch, in alternating rounds, on the same random weights.

The outputs are compared first: a time counts only if Warploom's error is within the project's
limit. Exits with 1 if it is not. On a GPU it covers the trunk, and an image and a phrase to 20
masks. On the CPU it covers the trunk alone, whose weights are f16, and gives its peak memory.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from program import BUILT, Program
from whisper_peers import DTYPES, F32_TOLERANCE, as_cuda_graph, median_ms, relative_error

TINY = Path(__file__).resolve().parent.parent / "tests/fixtures/sam3/plain"
MASKS = 20
GRAPHS = {
    "trunk": ["last_hidden_state"],
    "detector": ["pred_masks", "pred_boxes", "pred_logits", "presence_logits"],
}

Tensors = dict[str, torch.Tensor]


def run_watching_memory(line: list[str]) -> int:
    """In bytes. A child's rusage would count this process's memory too."""
    peak = 0
    with subprocess.Popen(line) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            sizes = re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status)
            peak = max([peak, *(1024 * int(size) for size in sizes)])
            time.sleep(0.05)
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, line)
    return peak


class Warploom(Program):
    """The built program, for one SAM 3 model. Its inputs and outputs lie beside the weights."""

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        folder = Path(self.model)
        for name, values in inputs.items():
            np.save(folder / f"{name}.npy", values.cpu().numpy())
        line = [str(self.program), "run", self.model, "--graph", graph, "--quiet"]
        line += ["--device", self.device, "--precision", self.precision]
        began = time.perf_counter()
        peak = run_watching_memory([*line, "--input-dir", self.model, "--output-dir", self.model])
        if self.device == "cpu":
            seconds = time.perf_counter() - began
            print(f"{graph}: Warploom's process took {seconds:.1f} s and {peak / 1e9:.2f} GB")
        return {name: torch.from_numpy(np.load(folder / f"{name}.npy")) for name in GRAPHS[graph]}

    def times(self, runs: int, *flags: str) -> dict[str, float]:
        return {name: stage["median_ms"] for name, stage in self.stages(runs, *flags).items()}


def make_model(arguments: argparse.Namespace, stored: torch.dtype) -> Any:
    """In f32, with weights that are exact in `stored`."""
    config: Any = transformers.Sam3Config()
    if arguments.tiny:
        config = transformers.Sam3Config.from_dict(json.loads((TINY / "config.json").read_text()))
    if arguments.blocks:
        config.vision_config.backbone_config.num_hidden_layers = arguments.blocks
    with torch.device(arguments.device):
        model: Any = transformers.Sam3Model(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:  # Gains start as ones and biases as zeros, which hides mistakes.
            parameter.add_(0.05 * torch.randn_like(parameter))
        parameter.copy_(parameter.to(stored))
    return model.to(arguments.device).eval()


def set_precision(model: Any, dtype: torch.dtype) -> None:
    """Leaves the rotary tables in f32, as from_pretrained does."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)


def make_inputs(model: Any) -> Tensors:
    side, text = model.config.vision_config.backbone_config.image_size, model.config.text_config
    return {
        "pixel_values": 2 * torch.rand(1, 3, side, side, device=model.device) - 1,
        "input_ids": torch.randint(0, text.vocab_size, (1, 32), device=model.device),
        "attention_mask": (torch.arange(32, device=model.device) < 5).long()[None],
    }


def torch_outputs(model: Any, inputs: Tensors, graphs: list[str]) -> Tensors:
    pixels = inputs["pixel_values"].to(model.dtype)
    outputs = dict(model.vision_encoder.backbone(pixels))
    if "detector" in graphs:
        outputs |= model(**(inputs | {"pixel_values": pixels}))
    return {name: outputs[name].float().cpu() for graph in graphs for name in GRAPHS[graph]}


def check_accuracy(ours: Warploom, exact: Tensors, rounded: Tensors, actual: Tensors) -> bool:
    passed = True
    for name, expected in exact.items():
        error, theirs = (relative_error(result[name], expected) for result in (actual, rounded))
        limit = F32_TOLERANCE if ours.precision == "f32" else 2 * theirs
        # One number's error is a matter of luck, so it is shown and not judged.
        passed = passed and (error <= limit or (expected.numel() == 1 and ours.precision != "f32"))
        print(
            f"{name:<18} relative L2 error {error:.1e}; PyTorch's {theirs:.1e}, limit {limit:.1e}"
        )
    return passed


def torch_image_to_masks(model: Any, image: torch.Tensor, inputs: Tensors) -> torch.Tensor:
    """As Warploom's stage: from bytes on the host to masks of the image's size there."""
    pixels = image.to(model.device).to(model.dtype) / 127.5 - 1
    outputs = model(**(inputs | {"pixel_values": pixels}))
    scores = (outputs.pred_logits.sigmoid() * outputs.presence_logits.sigmoid())[0]
    masks = outputs.pred_masks[:, scores.topk(min(MASKS, len(scores))).indices].sigmoid()
    resized: torch.Tensor = torch.nn.functional.interpolate(masks, image.shape[2:], mode="bilinear")
    return (resized > 0.5).cpu()


def peers_of(model: Any, inputs: Tensors, arguments: argparse.Namespace) -> dict[Any, Any]:
    pixels, trunk = inputs["pixel_values"].to(model.dtype), model.vision_encoder.backbone
    peers: dict[tuple[str, str], Callable[[], object]] = {
        ("trunk", "PyTorch eager"): partial(trunk, pixels)
    }
    if arguments.whole:
        image = torch.randint(0, 256, pixels.shape, dtype=torch.uint8)
        peers["image_to_masks", "PyTorch eager"] = partial(
            torch_image_to_masks, model, image, inputs
        )
    if arguments.torch_compile:
        began, compiled = time.perf_counter(), partial(torch.compile(trunk), pixels)
        on_cpu = arguments.device == "cpu"
        peers["trunk", "torch.compile" + ("" if on_cpu else ", CUDA graph")] = (
            compiled if on_cpu else as_cuda_graph(compiled)
        )
        print(f"torch.compile took {time.perf_counter() - began:.0f} s")
    return peers


def compare_times(ours: Warploom, peers: dict[Any, Any], arguments: argparse.Namespace) -> None:
    rounds = []
    for _ in range(arguments.rounds):
        own = ours.times(arguments.runs, *([] if arguments.whole else ["--until=trunk"]))
        theirs = {row: median_ms(run, arguments.runs, ours.device) for row, run in peers.items()}
        rounds.append((own, theirs))
    medians = {name: statistics.median(own[name] for own, _ in rounds) for name in rounds[0][0]}
    print("Warploom, ms:", ", ".join(f"{name} {ms:.2f}" for name, ms in medians.items()))
    print(f"{'stage':<15}{'Warploom':>12}{'peer':>12}{'ratio':>8}  (range of the rounds)")
    for stage, peer in peers:
        peer_ms = statistics.median(other[stage, peer] for _, other in rounds)
        ratios = [other[stage, peer] / own[stage] for own, other in rounds]
        print(
            f"{stage:<15}{medians[stage]:>9.2f} ms{peer_ms:>9.2f} ms"
            f"{statistics.median(ratios):>7.2f}x  ({min(ratios):.2f} to {max(ratios):.2f}) {peer}"
        )


def compare(ours: Warploom, arguments: argparse.Namespace) -> bool:
    stored = torch.float16 if ours.precision == "f32" else DTYPES[ours.precision]
    graphs = list(GRAPHS) if arguments.whole else ["trunk"]
    model = make_model(arguments, stored)
    inputs = make_inputs(model)
    began = time.perf_counter()
    exact = rounded = torch_outputs(model, inputs, graphs)
    print(f"PyTorch's first run in f32 took {time.perf_counter() - began:.1f} s")
    set_precision(model, stored)
    model.save_pretrained(ours.model)
    set_precision(model, DTYPES[ours.precision])
    if ours.precision != "f32":
        rounded = torch_outputs(model, inputs, graphs)
    actual = {name: value for graph in graphs for name, value in ours.run(graph, inputs).items()}
    accurate = check_accuracy(ours, exact, rounded, actual)
    if arguments.rounds > 0:
        compare_times(ours, peers_of(model, inputs, arguments), arguments)
    return accurate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=DTYPES, help="f32 on the CPU, bf16 on a GPU")
    parser.add_argument("--rounds", type=int, default=1, help="0 only checks the outputs")
    parser.add_argument("--runs", type=int, help="of each stage in a round: 1, or 20 on a GPU")
    parser.add_argument("--torch-compile", action="store_true", help="a further peer")
    parser.add_argument("--whole", action="store_true", help="the detector on the CPU too")
    parser.add_argument("--blocks", type=int, help="a shorter trunk; 8 is a quarter of each kind")
    parser.add_argument("--tiny", action="store_true", help="a toy model, to try this script")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    on_cpu = arguments.device == "cpu"
    arguments.whole = arguments.whole or not on_cpu
    arguments.runs = arguments.runs or (1 if on_cpu else 20)
    precision = arguments.precision or ("f32" if on_cpu else "bf16")
    hardware = f"{torch.get_num_threads()} threads" if on_cpu else torch.cuda.get_device_name()
    print(f"SAM 3, {precision}, {hardware}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        ours = Warploom(arguments.warploom, folder, arguments.device, precision)
        return 0 if compare(ours, arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
