"""Which nodes of a graph Warploom can run."""

import functools

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from .. import _native
from ..errors import Error
from ._schema import DTYPES, import_graph, target_name

_imports = functools.cache(_native.imports_torch_op)


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    values = value if isinstance(value, list | tuple) else [value]
    return [x for x in values if isinstance(x, torch.Tensor)]


def device_of(graph: fx.Graph) -> torch.device:
    """The first GPU that the graph uses. Its work on the CPU's tensors is done there too."""
    devices = (x.device for node in graph.nodes for x in tensors_of(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    names = [argument.name for argument in node.target._schema.arguments]
    arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
    return "dropout_p" not in names or bool(arguments.get("dropout_p"))


def is_assertion(node: fx.Node) -> bool:
    return target_name(node).startswith(
        ("aten._assert_async", "aten._assert_scalar", "aten._linalg_check_errors")
    )


def _alone(node: fx.Node) -> fx.Graph:
    graph = fx.Graph()

    def stand_in(operand: fx.Node) -> fx.Node:
        if operand.op == "get_attr" and not tensors_of(operand):
            return graph.node_copy(operand)
        placeholder = graph.placeholder(operand.name)
        placeholder.meta["val"] = operand.meta.get("val")
        return placeholder

    graph.node_copy(node, functools.cache(stand_in))
    graph.output([])
    return graph


def obstacle(node: fx.Node, root: torch.nn.Module, device: torch.device) -> str | None:
    """Describes the node if it has to run in PyTorch."""
    name = target_name(node)
    if is_random(node):
        return f"{name} (for PyTorch's random numbers)"
    if not _imports(name):
        return name
    tensors = [x for each in (node, *node.all_input_nodes) for x in tensors_of(each)]
    for x in tensors:
        if x.dtype not in DTYPES or x.layout != torch.strided:
            return f"{name} on {x.layout if x.dtype in DTYPES else x.dtype}"
        if x.device != device and x.device.type != "cpu":
            return f"{name} on {x.device}"
        if x.is_conj() or x.is_neg():
            return f"{name} on a conjugate view"
    is_plain = isinstance(node.target, torch._ops.OpOverload) and not any(
        isinstance(argument, complex | torch.Generator) for argument in tree_leaves(node.args)
    )
    if is_plain and not any(x.is_complex() for x in tensors):
        return None
    try:
        return ", ".join(import_graph(_alone(node), root).lacking()) or None
    except Error as error:
        return f"{name} ({error})"
