"""Times Whisper in Warploom and in PyTorch, in alternating rounds, on the same weights.

The outputs are compared first: a time counts only if Warploom's error is within the project's
limit. Exits with 1 if it is not. On Vulkan, the times are also held against that backend's targets.
"""

import argparse
import statistics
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

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
F32_TOLERANCE = 1e-4
TIMED_TOKENS = 32

# Width, heads, encoder layers and decoder layers, for --random.
SHAPES = {"large-v3": (1280, 20, 32, 32), "large-v3-turbo": (1280, 20, 32, 4)}

# Milliseconds for large-v3 on an H200, which are whisper.cpp's on CUDA. An H100 is allowed more.
VULKAN_TARGETS = {("encoder", "cross_kv"): 24.0, ("token",): 4.0}
H100_ALLOWANCE = 1.15


def torch_device(device: str) -> str:
    """PyTorch has no Vulkan backend, so it takes CUDA where there is any."""
    if not device.startswith("vulkan"):
        return device
    return "cuda" if torch.cuda.is_available() else "cpu"


class Warploom(Program):
    """The built program, for one Whisper model."""

    def run(self, graph: str, folder: Path, output: str, **inputs: torch.Tensor) -> torch.Tensor:
        """Earlier graphs' results in `folder`, such as caches, are inputs too."""
        for name, values in inputs.items():
            np.save(folder / f"{name}.npy", values.cpu().numpy())
        self.call("run", "--graph", graph, "--input-dir", str(folder), "--output-dir", str(folder))
        return torch.from_numpy(np.load(folder / f"{output}.npy"))

    def outputs(self, mel: torch.Tensor, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """The encoder's result, and the logits of a step after a prefill of the other ids."""
        zero, last = torch.tensor([0]), torch.tensor([ids.shape[1] - 1])
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            encoded = self.run("encoder", folder, "last_hidden_state", input_features=mel)
            self.run(
                "prefill",
                folder,
                "logits",
                input_ids=ids[:, :-1],
                encoder_hidden_states=encoded,
                positions=zero,
                cache_lengths=zero,
                slots=zero,
                cross_slots=zero,
            )
            (folder / "encoder_hidden_states.npy").unlink()
            logits = self.run(
                "step", folder, "logits", input_ids=ids[:, -1:], positions=last, cache_lengths=last
            )
        return {"encoder": encoded, "token": logits}

    def times(self, runs: int) -> dict[str, float]:
        return {name: stage["median_ms"] for name, stage in self.stages(runs).items()}


def median_ms(action: Callable[[], object], runs: int, device: str) -> float:
    times = []
    for _ in range(runs + 1):
        began = time.perf_counter()
        action()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) * 1e3)
    return statistics.median(times[1:])


def as_cuda_graph(action: Callable[[], object]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            action()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        action()
    replay: Callable[[], None] = graph.replay
    return replay


def torch_outputs(model: Any, mel: torch.Tensor, ids: torch.Tensor) -> dict[str, torch.Tensor]:
    result = model(mel.to(model.device, model.dtype), decoder_input_ids=ids.to(model.device))
    return {"encoder": result.encoder_last_hidden_state.cpu(), "token": result.logits[:, -1:].cpu()}


def torch_token_ms(model: Any, mel: torch.Tensor, ids: torch.Tensor) -> float:
    """One greedy step on a cache, without the logit rules that Warploom's time includes."""
    encoded = model.model.encoder(mel)
    state = model(encoder_outputs=encoded, decoder_input_ids=ids, use_cache=True)

    def step() -> None:
        nonlocal state
        state = model(
            encoder_outputs=encoded,
            decoder_input_ids=state.logits[:, -1:].argmax(-1),
            past_key_values=state.past_key_values,
            use_cache=True,
        )

    return median_ms(step, TIMED_TOKENS, model.device.type)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def check_accuracy(ours: Warploom, model: Any, mel: torch.Tensor, ids: torch.Tensor) -> bool:
    """Leaves `model`, which must be in f32, in the precision under test."""
    exact = torch_outputs(model, mel, ids)
    rounded = torch_outputs(model.to(DTYPES[ours.precision]), mel, ids)
    passed = True
    for name, actual in ours.outputs(mel, ids).items():
        error = relative_error(actual, exact[name])
        limit = 2 * relative_error(rounded[name], exact[name])
        limit = F32_TOLERANCE if ours.precision == "f32" else limit
        print(f"{name}: relative L2 error {error:.1e} against PyTorch in f32, limit {limit:.1e}")
        passed = passed and error <= limit
    return passed


def save_random_model(shape: str, folder: str, device: str) -> None:
    width, heads, encoder_layers, decoder_layers = SHAPES[shape]
    config = transformers.WhisperConfig.from_dict(
        {
            "d_model": width,
            "encoder_layers": encoder_layers,
            "decoder_layers": decoder_layers,
            "encoder_attention_heads": heads,
            "decoder_attention_heads": heads,
            "encoder_ffn_dim": 4 * width,
            "decoder_ffn_dim": 4 * width,
            "num_mel_bins": 128,
            "vocab_size": 51866,
        }
    )
    with torch.device(device):
        model: Any = transformers.WhisperForConditionalGeneration(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:  # Gains start as ones and biases as zeros, which hides mistakes.
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.half().save_pretrained(folder)


def print_vulkan_targets(rounds: list[dict[str, float]], hardware: str) -> None:
    for stages, h200_ms in VULKAN_TARGETS.items():
        ms = statistics.median(sum(times[stage] for stage in stages) for times in rounds)
        target = h200_ms * (H100_ALLOWANCE if "H100" in hardware else 1)
        verdict = "met" if ms <= target else "missed"
        print(f"{' + '.join(stages)}: {ms:.2f} ms, target {target:.1f} ms, {verdict}")


def compare(ours: Warploom, arguments: argparse.Namespace, hardware: str) -> bool:
    model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(ours.model)
    model = model.to(torch_device(ours.device), torch.float32).eval()
    mel = torch.randn(1, model.config.num_mel_bins, 3000)
    ids = torch.randint(0, 50000, (1, 4))
    accurate = check_accuracy(ours, model, mel, ids)

    mel, ids = mel.to(model.device, model.dtype), ids.to(model.device)
    timed = partial(median_ms, runs=arguments.runs, device=model.device.type)
    peers: dict[tuple[str, str], Callable[[], float]] = {
        ("encoder", "PyTorch eager"): partial(timed, partial(model.model.encoder, mel)),
        ("token", "PyTorch eager"): partial(torch_token_ms, model, mel, ids),
    }
    if arguments.torch_compile:
        replay = as_cuda_graph(partial(torch.compile(model.model.encoder), mel))
        peers["encoder", "torch.compile, CUDA graph"] = partial(timed, replay)

    rounds = []
    for _ in range(arguments.rounds):
        rounds.append((ours.times(arguments.runs), {row: run() for row, run in peers.items()}))
    print(f"{'stage':<10}{'Warploom':>12}{'peer':>12}{'ratio':>8}  (range of the rounds)")
    for stage, peer in peers:
        our_ms = statistics.median(own[stage] for own, _ in rounds)
        peer_ms = statistics.median(other[stage, peer] for _, other in rounds)
        ratios = [other[stage, peer] / own[stage] for own, other in rounds]
        print(
            f"{stage:<10}{our_ms:>9.2f} ms{peer_ms:>9.2f} ms{statistics.median(ratios):>7.2f}x"
            f"  ({min(ratios):.2f} to {max(ratios):.2f}) {peer}"
        )
    if ours.device.startswith("vulkan") and arguments.random == "large-v3":
        print_vulkan_targets([own for own, _ in rounds], hardware)
    return accurate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--model", default="openai/whisper-base", help="a hub id or a folder")
    parser.add_argument("--random", choices=SHAPES, help="random weights of this size instead")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=DTYPES, help="f32 on the CPU, f16 on a GPU")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=3, help="of each stage, in each round")
    parser.add_argument("--torch-compile", action="store_true", help="a further peer, on a GPU")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    on_cpu = torch_device(arguments.device) == "cpu"
    precision = arguments.precision or ("f32" if arguments.device == "cpu" else "f16")
    hardware = f"{torch.get_num_threads()} threads" if on_cpu else torch.cuda.get_device_name()
    print(
        f"{arguments.random or arguments.model}, {precision}, {hardware}, torch {torch.__version__}"
    )
    with tempfile.TemporaryDirectory() as folder:
        if arguments.random:
            save_random_model(arguments.random, folder, torch_device(arguments.device))
        model = folder if arguments.random else arguments.model
        ours = Warploom(arguments.warploom, model, arguments.device, precision)
        return 0 if compare(ours, arguments, hardware) else 1


if __name__ == "__main__":
    sys.exit(main())
