"""Writes tests/fixtures/pt2 with torch.export.save, and eager's results at other sizes."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim
from torch.nn import functional

OUT = Path(__file__).parent.parent / "tests/fixtures/pt2"


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(20, 16)
        self.mix = nn.Conv1d(16, 16, 3, padding=1, groups=4)
        self.qkv = nn.Linear(16, 48)
        self.norm = nn.LayerNorm(16)
        self.head = nn.Linear(16, 20, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids: Any, mask: Any) -> dict[str, Any]:
        x = self.mix(self.table(ids).transpose(1, 2)).transpose(1, 2)
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        heard = functional.scaled_dot_product_attention(q, k, v, mask[:, None, None, :])
        x = self.norm(x + heard.transpose(1, 2).flatten(2))
        x[:, 0] *= 2
        return {"logits": self.head(functional.gelu(x)), "pooled": x.mean(1)}


class Average(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.register_buffer("count", torch.tensor(1))

    def forward(self, x: Any) -> Any:
        self.total += x
        self.count += 1
        return self.total / self.count


class Flow(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        turned = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        steps, grown = torch.while_loop(
            lambda _, y: y.abs().max() < 100, lambda n, y: (n + 1, y * 3), (torch.tensor(0), x)
        )
        return x[x > 0] * 2, turned, steps, grown


@torch.library.custom_op("mine::shuffle", mutates_args=())  # type: ignore[untyped-decorator]
def shuffle(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0)


shuffle.register_fake(torch.empty_like)


class Lacking(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return shuffle(x) + torch.special.airy_ai(x)


def save(name: str, program: Any) -> None:
    program.example_inputs = None
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            for key in ("stack_trace", "from_node", "source_fn_stack"):
                node.meta.pop(key, None)  # They have paths.
    torch.export.save(program, OUT / f"{name}.pt2")


def sentences(batch: int, tokens: int) -> tuple[Any, Any]:
    mask = torch.ones(batch, tokens, dtype=torch.bool)
    mask[0, -1] = False
    return torch.randint(20, (batch, tokens)), mask


def main() -> None:
    torch.manual_seed(0)
    OUT.mkdir(exist_ok=True)
    encoder, sizes = Encoder().eval(), {0: Dim("batch"), 1: Dim("tokens", max=64)}
    program = torch.export.export(encoder, sentences(2, 5), dynamic_shapes=(sizes, sizes))
    save("encoder_core", program.run_decompositions())
    save("encoder", program)
    expected: dict[str, Any] = {}
    for step, (ids, mask) in enumerate([sentences(3, 7), sentences(4, 9), sentences(1, 11)]):
        values = {"ids": ids, "mask": mask} | encoder(ids, mask)
        expected |= {f"{step}.{name}": x.detach().contiguous() for name, x in values.items()}
    save_file(expected, OUT / "encoder.safetensors")

    program = torch.export.export(Average(), (torch.ones(3),))
    save("average_core", program.run_decompositions())
    save("average", program)
    save("flow", torch.export.export(Flow(), (torch.randn(4),), dynamic_shapes=({0: Dim("n")},)))
    save("lacking", torch.export.export(Lacking(), (torch.randn(4),)))


if __name__ == "__main__":
    main()
