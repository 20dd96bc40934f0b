"""Keeps attention whole while AOTAutograd traces.

PyTorch would pick one of its own kernels by then. Where none takes the mask or the heads, it spells
attention out in f32, which is several times slower than ours.
"""

from typing import Any

import torch
from torch import fx
from torch.nn.functional import scaled_dot_product_attention

_library = torch.library.Library("warploom", "DEF")
_library.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, bool is_causal, "
    "float? scale, bool enable_gqa) -> Tensor"
)
ATTENTION = torch.ops.warploom.attention.default


def _in_pytorch(*arguments: Any) -> Any:
    *tensors, is_causal, scale, enable_gqa = arguments
    return scaled_dot_product_attention(
        *tensors, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _traced(*arguments: Any) -> Any:
    """Later views were traced for the strides of PyTorch's own result."""
    y = _in_pytorch(*arguments)
    return y.new_empty_strided(y.shape, y.stride())


_library.impl("attention", _in_pytorch, "CompositeExplicitAutograd")
torch.library.register_fake(ATTENTION, _traced, lib=_library)


def _whole(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = [query, key, value, attn_mask]
    if dropout_p != 0 or query.is_nested or not isinstance(scale, float | None):
        return scaled_dot_product_attention(
            *tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        narrowed = (torch.float32, torch.float16, torch.bfloat16)
        tensors = [x.to(dtype) if x is not None and x.dtype in narrowed else x for x in tensors]
    return ATTENTION(*tensors, bool(is_causal), scale, enable_gqa)


def keep_attention_whole(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
        with graph.inserting_before(node):
            whole = graph.call_function(_whole, node.args, node.kwargs)
        whole.meta = node.meta
        node.replace_all_uses_with(whole)
        graph.erase_node(node)
