"""Writes an FX graph in torch.export's schema, as far as the importer reads it."""

import functools
import json
import math
import operator
from typing import Any

import sympy
import torch
from torch import fx

from .. import _native
from ..errors import UnsupportedError
from ._attention import ATTENTION

Json = dict[str, Any]

# Our name for each type, or for its parts, and its number in the schema.
DTYPES: dict[torch.dtype, tuple[str, int]] = {
    torch.uint8: ("u8", 1),
    torch.int8: ("i8", 2),
    torch.int16: ("i16", 3),
    torch.int32: ("i32", 4),
    torch.int64: ("i64", 5),
    torch.float16: ("f16", 6),
    torch.float32: ("f32", 7),
    torch.float64: ("f64", 8),
    torch.complex64: ("f32", 10),
    torch.complex128: ("f64", 11),
    torch.bool: ("bool", 12),
    torch.bfloat16: ("bf16", 13),
    torch.uint16: ("u16", 28),
    torch.uint32: ("u32", 34),
    torch.uint64: ("u64", 35),
}
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.channels_last,
    torch.channels_last_3d,
    torch.preserve_format,
)
_SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)


def target_name(node: fx.Node) -> str:
    target = node.target
    if target is ATTENTION:
        return "aten.scaled_dot_product_attention.default"
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"torch.ops.higher_order.{target.name()}"
    return f"{target.__module__}.{target.__name__}"


def import_graph(graph: fx.Graph, root: torch.nn.Module) -> _native.TorchGraph:
    """`root` has the graph's subgraphs. Throws if an argument has no form in the schema."""
    return _native.TorchGraph(json.dumps(_Writer(root).graph(graph)))


_formula = functools.lru_cache(maxsize=1024)(sympy.srepr)


def _size(size: int | torch.SymInt | torch.SymBool) -> Json:
    if isinstance(size, int):
        return {"as_int": int(size)}
    expression, hint = size.node.expr, size.node.hint
    if expression.is_Integer:
        return {"as_int": int(expression)}
    traced = None if hint is None else {"as_int": int(hint)}
    return {"as_expr": {"expr_str": _formula(expression), "hint": traced}}


def _real(number: float) -> float | str:
    return number if math.isfinite(number) else json.dumps(number)


def _literal(value: object) -> Json:
    match value:
        case None | torch.device() | torch.layout():
            return {"as_none": True}
        case bool():
            return {"as_bool": value}
        case int():
            return {"as_int": value}
        case float():
            return {"as_float": _real(value)}
        case complex():
            return {"as_complex": {"real": _real(value.real), "imag": _real(value.imag)}}
        case str():
            return {"as_string": value}
        case torch.dtype() if value in DTYPES:
            return {"as_scalar_type": DTYPES[value][1]}
        case torch.memory_format():
            return {"as_memory_format": _MEMORY_FORMATS.index(value) + 1}
    raise UnsupportedError(f"an argument is {value!r}")


class _Writer:
    def __init__(self, root: torch.nn.Module) -> None:
        self._root = root
        self._tensors: Json = {}
        self._integers: Json = {}
        self._references: dict[fx.Node, Any] = {}

    def graph(self, graph: fx.Graph) -> Json:
        inputs, nodes, outputs = [], [], []
        for node in graph.nodes:
            if node.op == "output":
                outputs = [self._argument(x) for x in torch.utils._pytree.tree_leaves(node.args)]
            elif node.op == "get_attr":
                self._references[node] = self._subgraph(getattr(self._root, node.target))
            elif node.target is operator.getitem:
                self._references[node] = self._references[node.args[0]][node.args[1]]
            else:
                results = self._references[node] = self._declare(node.name, node.meta.get("val"))
                if node.op == "placeholder":
                    inputs.append(results)
                else:
                    nodes.append(self._node(node, results))
        return {
            "inputs": inputs,
            "outputs": outputs,
            "nodes": nodes,
            "tensor_values": self._tensors,
            "sym_int_values": self._integers,
        }

    def _subgraph(self, module: object) -> Json:
        if not isinstance(module, fx.GraphModule):
            raise UnsupportedError("a subgraph has constants of its own")
        return {"as_graph": {"graph": _Writer(module).graph(module.graph)}}

    def _node(self, node: fx.Node, results: Json | list[Json]) -> Json:
        schema = getattr(node.target, "_schema", None)
        names = (
            [argument.name for argument in schema.arguments] if schema else [""] * len(node.args)
        )
        arguments = [*zip(names, node.args, strict=False), *node.kwargs.items()]
        return {
            "target": target_name(node),
            "name": node.name,
            "inputs": [{"name": name, "arg": self._argument(x)} for name, x in arguments],
            "outputs": results if isinstance(results, list) else [results],
        }

    def _declare(self, name: str, value: object) -> Any:
        """A reference to a result, or a list of them."""
        if isinstance(value, list | tuple):
            return [self._declare(f"{name}.{i}", item) for i, item in enumerate(value)]
        if isinstance(value, torch.Tensor):
            if value.dtype not in DTYPES or value.layout != torch.strided:
                raise UnsupportedError(f"a tensor is {value.dtype} and {value.layout}")
            self._tensors[name] = {
                "dtype": DTYPES[value.dtype][1],
                "sizes": [_size(size) for size in value.shape],
                "strides": [_size(stride) for stride in value.stride()],
                "storage_offset": _size(value.storage_offset()),
            }
            return {"as_tensor": {"name": name}}
        if isinstance(value, torch.SymInt):
            self._integers[name] = _size(value)
        is_number = isinstance(value, (*_SYMBOLIC, int, float))
        return {"as_sym_int": {"as_name": name}} if is_number else {"as_none": True}

    def _argument(self, value: object) -> Json:
        if isinstance(value, fx.Node):
            reference: Json = self._references[value]
            return reference
        if not isinstance(value, list | tuple):
            return _literal(value)
        items = [self._argument(item) for item in value]
        has_tensors = any("as_tensor" in item for item in items)
        return {"as_optional_tensors" if has_tensors else "as_sym_ints": items}
