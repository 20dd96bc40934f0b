"""Cuts a functional graph into segments for Warploom, with PyTorch's own ops between them.

Views, and integers that follow from the inputs' sizes, belong to no side. Each side that needs one
makes it again, so only whole tensors pass between the sides.
"""

import collections
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

import sympy
import torch
from torch import fx

from .._native import Dim
from ..errors import Error
from ._layouts import input_layout, output_layout
from ._options import Options
from ._schema import target_name
from ._segment import Segment
from ._sizes import evaluate, expression_of
from ._support import device_of, is_assertion, is_random, obstacle, tensors_of

# Preparing a matrix this large gains little on a GPU, and would take its memory twice.
_LARGE_WEIGHT_BYTES = 16 << 20


def partition(
    module: fx.GraphModule, weights: Collection[fx.Node], options: Options
) -> tuple[fx.GraphModule, list[str]]:
    """The same function, and a description of each node that it leaves to PyTorch."""
    device = device_of(module.graph)
    work = [n for n in module.graph.nodes if n.op == "call_function" and not _is_item(n)]
    left = {node: why for node in work if (why := obstacle(node, module, device))}
    # Raising is PyTorch's job, and only it can address the memory around an input.
    chores = {node for node in work if is_assertion(node) or _addresses_an_input(node)}
    left |= dict.fromkeys(chores, "")
    while True:
        try:
            splitter = _Splitter(module, left, weights, device, options)
            reported = [node for node in left if node not in chores and splitter.costs_time(node)]
            return splitter.split(), [left[node] for node in reported]
        except _Refusal as refusal:
            left |= refusal.nodes


class _Refusal(Exception):
    def __init__(self, error: Error, nodes: Collection[fx.Node]) -> None:
        """The importer's errors start with the op and the node's name."""
        work = [node for node in nodes if node.op == "call_function" and not _is_item(node)]
        named = [node for node in work if f"'{node.name}': " in str(error)][:1]
        reason = str(error).partition("': ")[2] if named else error
        self.nodes = {node: f"{target_name(node)} ({reason})" for node in named or work}


def _is_item(node: fx.Node) -> bool:
    return node.target is operator.getitem


def _is_view(node: fx.Node) -> bool:
    return _is_view(node.args[0]) if _is_item(node) else getattr(node.target, "is_view", False)


def _base_of(node: fx.Node) -> fx.Node:
    return _base_of(node.args[0]) if _is_view(node) else node


def _addresses_an_input(node: fx.Node) -> bool:
    return node.target is torch.ops.aten.as_strided.default and _base_of(node).op == "placeholder"


def _evaluator(formula: sympy.Expr, names: list[str]) -> Callable[..., Any]:
    def size(*values: int) -> Any:
        return evaluate(formula, dict(zip(names, values, strict=True)))

    return size


class _Splitter:
    def __init__(
        self,
        module: fx.GraphModule,
        left: Collection[fx.Node],
        weights: Collection[fx.Node],
        device: torch.device,
        options: Options,
    ) -> None:
        self._module, self._left, self._weights = module, left, weights
        self._device, self._options = device, options
        self._outer = fx.Graph()
        self._values: dict[fx.Node, fx.Node] = {}
        """In the outer graph."""
        self._symbols: dict[str, tuple[torch.SymInt, fx.Node]] = {}
        for node in module.graph.find_nodes(op="placeholder"):
            self._values[node] = self._outer.placeholder(node.name)
        for node, value in self._values.items():
            self._find_symbols(node.meta.get("val"), value)
        self._dims = {name: Dim(name) for name in self._symbols}
        self._levels: dict[fx.Node, int] = {}
        """Warploom has the odd ones."""
        self._assign_levels()

    def costs_time(self, node: fx.Node) -> bool:
        return node in self._levels

    def split(self) -> fx.GraphModule:
        by_level = collections.defaultdict(list)
        for node, level in self._levels.items():
            by_level[level].append(node)
        output = self._module.graph.output_node()
        needed = {source for node in output.all_input_nodes for source in self._sources(node)}
        for node, level in self._levels.items():
            for operand in node.all_input_nodes:
                needed.update(s for s in self._sources(operand) if self._levels[s] != level)
        for level, nodes in sorted(by_level.items()):
            if level % 2 == 0:
                for node in nodes:
                    self._values[node] = self._outer.node_copy(node, self._value)
            elif outputs := [node for node in nodes if node in needed]:
                self._add_segment(nodes, outputs)
        self._outer.output(fx.map_arg(output.args[0], self._value))
        return fx.GraphModule(self._module, self._outer)

    # ---- Levels ----

    def _find_symbols(self, traced: object, value: fx.Node) -> None:
        is_tensor = isinstance(traced, torch.Tensor)
        for axis, size in enumerate(traced.shape if isinstance(traced, torch.Tensor) else [traced]):
            formula = expression_of(size) if isinstance(size, torch.SymInt) else None
            if formula is not None and formula.is_Symbol and formula.name not in self._symbols:
                source = self._outer.call_method("size", (value, axis)) if is_tensor else value
                self._symbols[formula.name] = size, source

    def _is_size(self, node: fx.Node) -> bool:
        value = node.meta.get("val")
        is_integer = isinstance(value, torch.SymInt) or type(value) is int
        return is_integer and evaluate(expression_of(value), self._dims) is not None

    def _sources(self, node: fx.Node) -> Iterator[fx.Node]:
        """The nodes with a level that a value is made from."""
        if node in self._levels:
            yield node
        elif not self._is_size(node):
            for operand in node.all_input_nodes:
                yield from self._sources(operand)

    def _own_views(self) -> set[fx.Node]:
        """Outputs that are views, but of nothing that the caller can see, are simply computed."""
        outputs = self._module.graph.output_node().all_input_nodes
        uses = collections.Counter(map(_base_of, outputs))
        return {
            node
            for node in outputs
            if uses[base := _base_of(node)] == 1
            and base.op == "call_function"
            and not _is_item(node)
            and len(node.users) == 1
        }

    def _assign_levels(self) -> None:
        own_views, last_random = self._own_views(), 0
        for node in self._module.graph.nodes:
            if node.op != "call_function" or self._is_size(node):
                continue
            if _is_item(node):
                if node.args[0] in self._levels:
                    self._levels[node] = self._levels[node.args[0]]
                continue
            sources = (s for operand in node.all_input_nodes for s in self._sources(operand))
            level = max((self._levels[source] for source in sources), default=0)
            is_ours = node not in self._left
            if is_random(node):
                if node.users:
                    last_random = self._levels[node] = max(level + level % 2, last_random)
            elif not (is_ours and _is_view(node)) or (node in own_views and level % 2 == 1):
                self._levels[node] = level + (level % 2 != is_ours)

    # ---- The two sides ----

    def _value(self, node: fx.Node) -> fx.Node:
        if node not in self._values:
            if self._is_size(node):
                size = _evaluator(expression_of(node.meta["val"]), list(self._symbols))
                symbols = tuple(source for _, source in self._symbols.values())
                self._values[node] = self._outer.call_function(size, symbols)
            else:
                self._values[node] = self._outer.node_copy(node, self._value)
        return self._values[node]

    def _add_segment(self, nodes: list[fx.Node], outputs: list[fx.Node]) -> None:
        graph = fx.Graph()
        arguments: list[fx.Node] = []
        copies: dict[fx.Node, fx.Node] = {}
        weights: list[tuple[fx.Node, int]] = []

        def parameter(name: str, traced: object, argument: fx.Node | None = None) -> fx.Node:
            placeholder = graph.placeholder(name)
            placeholder.meta["val"] = traced
            arguments.append(argument)
            return placeholder

        def copy(node: fx.Node) -> fx.Node:
            if node in copies:
                return copies[node]
            is_subgraph = node.op == "get_attr" and not tensors_of(node)
            is_floating = node.op == "call_function" and node not in self._levels
            if is_subgraph or (is_floating and not self._is_size(node)):
                copies[node] = graph.node_copy(node, copy)
            else:
                traced, argument, is_as_traced = self._argument(node)
                copies[node] = parameter(node.name, traced, argument)
                copies[node].meta["is_as_traced"] = is_as_traced
                is_weight = is_as_traced and (node in self._weights or node.op == "get_attr")
                if is_weight and all(isinstance(size, int) for size in node.meta["val"].shape):
                    weights.append((node, len(arguments) - 1))
            return copies[node]

        for name, (traced, source) in self._symbols.items():
            parameter(f"symbol_{name}", traced, source)
        for node in nodes:
            copies[node] = graph.node_copy(node, copy)
        graph.output([copies[node] for node in outputs])
        prepared = {place: self._is_worth_preparing(node) for node, place in weights}
        try:
            segment = Segment(graph, self._module, prepared, self._device, self._options)
        except Error as error:
            inside = [node for node, made in copies.items() if made.op != "placeholder"]
            raise _Refusal(error, inside) from None
        self._add_call(segment, arguments, outputs)

    def _argument(self, node: fx.Node) -> tuple[object, fx.Node, bool]:
        """What a segment sees of a value: its traced form, itself, and whether strides agree."""
        traced, value = node.meta["val"], self._value(node)
        if isinstance(traced, torch.SymInt) or type(traced) is int:
            return traced, value, False
        if not isinstance(traced, torch.Tensor):
            dtype = torch.bool if isinstance(traced, bool | torch.SymBool) else torch.float64
            options = {"dtype": dtype, "device": self._device}
            return traced, self._outer.call_function(torch.full, ((), value), options), False
        # Dynamo guards the inputs' strides, but PyTorch's kernels may depart from their traces.
        layout = input_layout(traced)
        is_ours = self._levels.get(node, 0) % 2 == 1 and layout == output_layout(traced)
        if traced.device != self._device:
            value = self._outer.call_method("to", (value, self._device))
        elif layout and (is_ours or node.op != "call_function"):
            return traced, value, True
        return traced, self._outer.call_method("contiguous", (value,)), False

    def _is_worth_preparing(self, node: fx.Node) -> bool:
        weight = node.meta["val"]
        if all(user.target is torch.ops.aten.embedding.default for user in node.users):
            return False
        is_converted = bool(self._options.precision or self._options.quantize)
        is_converted = is_converted or any(
            user.target is torch.ops.aten._to_copy.default for user in node.users
        )
        is_large = weight.numel() * weight.element_size() > _LARGE_WEIGHT_BYTES
        is_plain = weight.is_cuda and weight.ndim != 4 and weight.element_size() == 2
        return bool(is_converted or not (is_large and is_plain))

    def _add_call(self, segment: Segment, arguments: list[fx.Node], outputs: list[fx.Node]) -> None:
        results = self._outer.call_function(segment.__call__, tuple(arguments))
        for index, node in enumerate(outputs):
            traced = node.meta["val"]
            value = self._outer.call_function(operator.getitem, (results, index))
            if not isinstance(traced, torch.Tensor):
                value = self._outer.call_method("item", (value,))
            elif traced.device != self._device:
                value = self._outer.call_method("to", (value, traced.device))
            self._values[node] = value
