"""The options of torch.compile, and the precision that PyTorch's own settings stand for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import fx

from .. import _native
from .._loading import Precision
from ..errors import InvalidArgumentError
from ._attention import ATTENTION
from ._sizes import traced_value

_aten = torch.ops.aten
_MATMULS = (_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.baddbmm.default)
# The share of a convolutional network's products that its head may have.
_MAX_HEAD = 0.02


@dataclass(frozen=True)
class Options:
    strict: bool = False
    precision: Precision | None = None
    quantize: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise InvalidArgumentError(
                f"there is no option {unknown[0]!r}, only {', '.join(known)}"
            )
        parsed = cls(**given)
        if not isinstance(parsed.precision, str | None) or not isinstance(
            parsed.quantize, str | None
        ):
            raise InvalidArgumentError("precision and quantize are names, such as 'f16' and 'q8_0'")
        _native.CompileOptions("encoder", parsed.precision or "auto", parsed.quantize)
        return parsed

    def for_graph(self, graph: fx.Graph, device: torch.device) -> _native.CompileOptions:
        # At f32 precision each product keeps its operands' types. The automatic one has as many
        # bits as TF32.
        own = "auto" if device.type == "cuda" and _allows_tf32(graph) else "f32"
        return _native.CompileOptions("encoder", self.precision or own, self.quantize)


def _count(sizes: torch.Size) -> int:
    return math.prod(traced_value(size) or 1 for size in sizes)


def _allows_tf32(graph: fx.Graph) -> bool:
    """Whether all products are in f32, and PyTorch would do nearly all of their work in TF32."""
    convolutions = matmuls = 0
    for node in graph.nodes:
        if node.target is _aten.convolution.default:
            convolutions += _count(node.meta["val"].shape + node.args[1].meta["val"].shape[1:])
        elif node.target is ATTENTION:
            matmuls += 2 * _count(node.meta["val"].shape + node.args[1].meta["val"].shape[-2:-1])
        elif node.target in _MATMULS:
            matmuls += _count(node.meta["val"].shape + node.args[-1].meta["val"].shape[-2:-1])
        else:
            continue
        if node.meta["val"].dtype != torch.float32:
            return False
    exact = convolutions * (torch.backends.cudnn.conv.fp32_precision != "tf32")
    exact += matmuls * (torch.backends.cuda.matmul.fp32_precision != "tf32")
    return bool(exact < _MAX_HEAD * (convolutions + matmuls))
