"""Times own_transformer.cpp beside the same model in PyTorch, in alternating rounds.

No built-in model has these sizes or this block, so the time shows what the compiler does for
anyone's graph. Exits with 1 if Warploom's error is past the project's limit.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from program import BUILT
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from whisper_peers import F32_TOLERANCE, as_cuda_graph, median_ms, relative_error

WIDTH, HEADS, HIDDEN = 1792, 14, 4864
FEATURES = WIDTH // HEADS


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.float().chunk(2, -1)
    cos, sin = angles.unbind()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q_norm, self.k_norm = nn.RMSNorm(FEATURES, 1e-6), nn.RMSNorm(FEATURES, 1e-6)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.gate, self.up = nn.Linear(WIDTH, HIDDEN), nn.Linear(WIDTH, HIDDEN)
        self.down = nn.Linear(HIDDEN, WIDTH)
        self.scale = nn.Parameter(torch.rand(WIDTH))

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = (
            f(h).unflatten(-1, (HEADS, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(
            rotate(self.q_norm(q), angles), rotate(self.k_norm(k), angles), v
        )
        x = x + self.scale * self.out(mixed.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        y: Tensor = x + self.down(functional.gelu(self.gate(h)) * self.up(h))
        return y


class Transformer(nn.Module):
    def __init__(self, layers: int, tokens: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(layers))
        rates = 10000 ** -(torch.arange(0, FEATURES, 2) / FEATURES)
        turns = torch.arange(tokens)[:, None] * rates
        self.angles = torch.stack([turns.cos(), turns.sin()])

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, self.angles)
        return x


def peers_of(model: Transformer, x: Tensor) -> dict[str, Callable[[], object]]:
    peers: dict[str, Callable[[], object]] = {"PyTorch eager": partial(model.forward, x)}
    if x.is_cuda:
        peers["torch.compile, CUDA graph"] = as_cuda_graph(partial(torch.compile(model), x))
    return peers


def compare(arguments: argparse.Namespace, folder: Path) -> bool:
    device, on_gpu = arguments.device, arguments.device != "cpu"
    with torch.device(device):
        model = Transformer(arguments.layers, arguments.tokens).bfloat16().float()
        x = torch.randn(arguments.batch, arguments.tokens, WIDTH).bfloat16().float()
    save_file(
        {n: w.bfloat16() for n, w in model.state_dict().items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps({"heads": HEADS, "layers": arguments.layers}))
    np.save(folder / "x.npy", x.cpu().numpy())

    def our_ms() -> float:
        line = [arguments.program, folder, device, str(arguments.runs)]
        return float(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)

    exact, limit = model(x).cpu(), F32_TOLERANCE
    if on_gpu:
        model, x = model.bfloat16(), x.bfloat16()
        limit = 2 * relative_error(model(x).cpu(), exact)
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION]) if on_gpu else contextlib.nullcontext():
        peers = peers_of(model, x)
        rounds = [
            {"Warploom": our_ms()}
            | {n: median_ms(f, arguments.runs, device) for n, f in peers.items()}
            for _ in range(arguments.rounds)
        ]
    error = relative_error(torch.from_numpy(np.load(folder / "y.npy")), exact)
    print(f"relative L2 error {error:.1e}, limit {limit:.1e}")
    for name in rounds[0]:
        ms = statistics.median(times[name] for times in rounds)
        ratio = statistics.median(times[name] / times["Warploom"] for times in rounds)
        print(f"{name:<26}{ms:9.2f} ms{ratio:7.2f}x")
    return error <= limit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=BUILT.with_name("own_transformer"))
    parser.add_argument("--device", default="cuda")
    for name, default in {
        "layers": 10,
        "batch": 3,
        "tokens": 1100,
        "runs": 40,
        "rounds": 2,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        return 0 if compare(arguments, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
