"""Times a language model in Warploom beside a peer, in alternating rounds.

With a GGUF file, the peer is llama-bench on the CPU. With --random, it is the GPU's own copy
bandwidth; the logits are compared with transformers' first, and the exit status is 1 if their error
is beyond the project's limit.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from program import BUILT, Program

SHAPES: dict[str, dict[str, Any]] = {
    "qwen3-0.6b": {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    | {"num_attention_heads": 16},
    "qwen3-4b": {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
    | {"num_attention_heads": 32},
}
QWEN3 = {"num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True, "rope_theta": 1e6}
CHECKED_TOKENS = 40


def our_stages(ours: Program, arguments: argparse.Namespace, *more: str) -> Any:
    lengths = [f"--prompt-tokens={arguments.prompt_tokens}", f"--new-tokens={arguments.new_tokens}"]
    return ours.stages(arguments.runs, *lengths, f"--threads={arguments.threads}", *more)


def llama_rates(arguments: argparse.Namespace) -> dict[str, float]:
    """Tokens per second, as the median of the runs."""
    options = {
        "-m": arguments.gguf,
        "-p": arguments.prompt_tokens,
        "-n": arguments.new_tokens,
        "-r": arguments.runs,
        "-t": arguments.threads,
        "-ngl": 0,
        "-o": "json",
    }
    line = [str(arguments.llama_bench), *(str(word) for pair in options.items() for word in pair)]
    report = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {
        "prompt" if test["n_prompt"] else "token": statistics.median(test["samples_ts"])
        for test in json.loads(report)
    }


def compare_with_llama(arguments: argparse.Namespace) -> None:
    ours = Program(arguments.warploom, str(arguments.gguf), "cpu", "auto")
    rounds = [
        (our_stages(ours, arguments), llama_rates(arguments)) for _ in range(arguments.rounds)
    ]
    print(f"{arguments.gguf.name}, {arguments.threads} threads, tokens per second")
    print(f"{'stage':<14}{'Warploom':>10}{'llama.cpp':>11}{'ratio':>8}  (range of the rounds)")
    for stage, count in (("prompt", arguments.prompt_tokens), ("token", arguments.new_tokens)):
        own = [stages[stage]["tokens_per_second"] for stages, _ in rounds]
        peer = [rates[stage] for _, rates in rounds]
        ratios = [a / b for a, b in zip(own, peer, strict=True)]
        print(
            f"{f'{stage} x{count}':<14}{statistics.median(own):>10.1f}"
            f"{statistics.median(peer):>11.1f}{statistics.median(ratios):>7.2f}x"
            f"  ({min(ratios):.2f} to {max(ratios):.2f})"
        )


class Reference:
    """PyTorch on the GPU. It is imported here, since the comparison on the CPU does without it."""

    def __init__(self, device: str) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.transformers: Any = importlib.import_module("transformers")
        self.device = device
        self.torch.manual_seed(0)
        self.torch.set_grad_enabled(False)

    def save_random_model(self, shape: str, folder: Path, ids: Any) -> tuple[Any, Any]:
        """Returns the logits after `ids`, computed in f32 and in bf16 from the same weights."""
        torch = self.torch
        with torch.device(self.device):
            config = self.transformers.Qwen3Config(**QWEN3, **SHAPES[shape])
            model = self.transformers.Qwen3ForCausalLM(config).eval()
        for parameter in model.parameters():
            if parameter.dim() == 1:  # Gains start as ones, which hides mistakes.
                parameter.add_(0.05 * torch.randn_like(parameter))
            parameter.copy_(parameter.bfloat16())
        tokens = torch.from_numpy(ids).to(self.device)
        exact = model(tokens).logits[:, -1:]
        for parameter in model.parameters():  # As from_pretrained does, this leaves RoPE in f32.
            parameter.data = parameter.data.bfloat16()
        rounded = model(tokens).logits[:, -1:]
        model.save_pretrained(folder)
        return exact.double().cpu().numpy(), rounded.double().cpu().numpy()

    def copy_gbps(self) -> float:
        """Counts the bytes read and the bytes written."""
        torch = self.torch
        source = torch.randn(1 << 29, device=self.device)
        target = torch.empty_like(source)
        times = []
        for _ in range(20):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            target.copy_(source)
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end))
        return float(2 * source.nbytes / statistics.median(times) / 1e6)


def check_accuracy(ours: Program, reference: Reference, shape: str, scratch: Path) -> bool:
    """Makes the model, and compares the logits of a step that follows a prefill."""
    np: Any = importlib.import_module("numpy")
    ids = np.random.default_rng(0).integers(100000, size=(1, CHECKED_TOKENS))
    exact, rounded = reference.save_random_model(shape, Path(ours.model), ids)
    for graph, start, end in (("prefill", 0, -1), ("step", CHECKED_TOKENS - 1, None)):
        np.save(scratch / "input_ids.npy", ids[:, start:end])
        np.save(scratch / "cache_lengths.npy", np.array([start]))
        ours.call("run", f"--graph={graph}", f"--input-dir={scratch}", f"--output-dir={scratch}")
    error, peer_error = (
        float(np.linalg.norm(logits - exact) / np.linalg.norm(exact))
        for logits in (np.load(scratch / "logits.npy"), rounded)
    )
    print(f"step: relative L2 error {error:.1e} against PyTorch in f32, limit {2 * peer_error:.1e}")
    return error <= 2 * peer_error


def compare_with_copy(arguments: argparse.Namespace) -> bool:
    reference = Reference(arguments.device)
    print(f"{arguments.random}, bf16, {reference.torch.cuda.get_device_name()}")
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as scratch:
        ours = Program(arguments.warploom, model, arguments.device, "auto")
        accurate = check_accuracy(ours, reference, arguments.random, Path(scratch))
        rounds = [
            (our_stages(ours, arguments), reference.copy_gbps()) for _ in range(arguments.rounds)
        ]

    def median(stage: str, key: str) -> float:
        return float(statistics.median(stages[stage][key] for stages, _ in rounds))

    shares = [stages["token"]["weight_gbps"] / copy for stages, copy in rounds]
    print(f"prompt x{arguments.prompt_tokens}: {median('prompt', 'median_ms'):.2f} ms")
    print(
        f"token: {median('token', 'median_ms'):.3f} ms, {median('token', 'weight_gbps'):.0f} GB/s"
        f" of weights; a copy moves {statistics.median(copy for _, copy in rounds):.0f} GB/s;"
        f" {statistics.median(shares):.1%} of it ({min(shares):.1%} to {max(shares):.1%})"
    )
    return accurate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("gguf", type=Path, nargs="?", help="a model that both programs load")
    model.add_argument("--random", choices=SHAPES, help="random bf16 weights of this size")
    parser.add_argument("--llama-bench", type=Path, help="the program, built for this processor")
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=3, help="of each stage, in each round")
    arguments = parser.parse_args()

    if arguments.random:
        if not arguments.device.startswith("cuda"):
            parser.error("--random needs --device cuda")
        return 0 if compare_with_copy(arguments) else 1
    if not arguments.llama_bench or arguments.device != "cpu":
        parser.error("a GGUF file is timed on the CPU, and needs --llama-bench")
    compare_with_llama(arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
