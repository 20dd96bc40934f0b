"""bench/own_transformer.cpp beside the same model in PyTorch.

No built-in model has these sizes or this block, so the time shows what the compiler does for
anyone's graph.
"""

import json
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from bench import process, pytorch
from bench.pytorch import EAGER, GRAPHED, Oracle
from bench.rows import Entrant, Ready, Row, Target
from bench.setting import Setting

WIDTH, HEADS, HIDDEN = 1792, 14, 4864
FEATURES = WIDTH // HEADS
RUNS = 40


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


class OwnTransformer:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.layers, self.batch, self.tokens = (1, 1, 8) if setting.toy else (10, 3, 1100)

    @cached_property
    def oracle(self) -> Oracle:
        self.device = self.setting.device("cuda")
        model = pytorch.random_model(
            partial(Transformer, self.layers, self.tokens), self.device, "bf16"
        )
        self.x = torch.randn(self.batch, self.tokens, WIDTH, device=self.device).bfloat16()
        return Oracle.of(model, lambda m: {"y": m(self.x.to(m.blocks[0].scale.dtype))}, "bf16")

    def flops(self) -> float:
        weights = sum(w.numel() for w in self.oracle.model.parameters() if w.dim() == 2)
        return float(
            2 * self.batch * self.tokens * (weights + 2 * self.layers * self.tokens * WIDTH)
        )

    def ours(self) -> Ready:
        folder = self.setting.new_folder()
        save_file(self.oracle.model.state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"heads": HEADS, "layers": self.layers}))
        np.save(folder / "x.npy", self.x.float().cpu().numpy())
        line = [self.setting.warploom.with_name("own_transformer"), folder, self.device, RUNS]
        process.run(line)
        return Ready(
            lambda: {"run": float(process.run(line).output), "run.flops": self.flops()},
            self.oracle.check({"y": np.load(folder / "y.npy")}),
        )

    def run_of(self, model: Any) -> Any:
        return pytorch.with_cudnn_attention(partial(model, self.x))

    def eager(self) -> Ready:
        return pytorch.eager_peer(RUNS, run=self.run_of(self.oracle.model))

    def compiled(self) -> Ready:
        return pytorch.compiled_peer(RUNS, "run", self.run_of(pytorch.compiled(self.oracle.model)))


def gpu_rows(setting: Setting) -> list[Row]:
    model = OwnTransformer(setting)
    peers = [Entrant(GRAPHED, model.compiled), Entrant(EAGER, model.eager)]
    return [
        Row(
            "cuda/own-transformer",
            "A transformer that is not built in, batch 3, bf16",
            Entrant("Warploom", model.ours).figure("run"),
            [peer.figure("run") for peer in peers],
            Target("ratio", 1),
            ("half", ["run"]),
        )
    ]
