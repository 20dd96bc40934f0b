"""Calls that may be followed by backward: whether they are training, and their gradients if not."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.utils._pytree import tree_leaves

Compiled = Callable[..., Sequence[Any]]

_AUTOGRAD = re.compile(r"_increment_nesting|hook|_dual|^(grad|backward|re(tain|quires)_grad_?)$")


def differentiable_outputs(module: fx.GraphModule) -> list[bool]:
    traced = [
        node.meta.get("example_value") if isinstance(node, fx.Node) else None
        for node in tree_leaves(module.graph.output_node().args)
    ]
    return [isinstance(x, torch.Tensor) and x.requires_grad for x in traced]


def is_training(module: fx.GraphModule) -> bool:
    """Whether a module that owns one of the graph's parameters is in training mode.

    Dynamo is told to trace again if that module's mode changes.
    """
    try:
        frame = InstructionTranslator.current_tx().output
    except AttributeError:
        return False
    scope, deciding = {"L": frame.local_scope, "G": frame.global_scope}, None
    for node in module.graph.find_nodes(op="placeholder"):
        if not isinstance(node.meta.get("example_value"), torch.nn.Parameter):
            continue
        source, owner = node._dynamo_source, None
        while not isinstance(owner, torch.nn.Module) and (source := getattr(source, "base", None)):
            # A source's name is an expression, which may use helpers of Dynamo's guards.
            with contextlib.suppress(NameError):
                owner = eval(source.name, dict(scope))
        if isinstance(owner, torch.nn.Module) and (deciding is None or owner.training):
            deciding = source, owner.training
            if owner.training:
                break
    if deciding is None:
        return False
    install_guard(AttrSource(deciding[0], "training").make_guard(GuardBuilder.CONSTANT_MATCH))
    return bool(deciding[1])


def uses_autograd(graph: fx.Graph) -> bool:
    """Whether it transforms functions, takes gradients or hooks them, as it runs."""
    calls = (node.target for node in graph.nodes if node.op.startswith("call_"))
    return any(_AUTOGRAD.search(getattr(call, "__name__", str(call))) for call in calls)


def remove_grad_modes(graph: fx.Graph) -> bool:
    """Keeps a graph from turning gradients on. Gives the mode that it would have left."""
    mode: bool = torch.is_grad_enabled()
    for node in graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        mode = node.args[0]
        graph.erase_node(node)
    return mode


def with_gradients(fast: Compiled, eager: Compiled, differentiable: list[bool]) -> Compiled:
    """`fast`, whose backward pass first runs `eager`."""
    grad_mode = torch.is_grad_enabled()
    autocasts = [
        (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        for kind in ("cpu", "cuda")
    ]

    def recompute(arguments: Sequence[Any]) -> Sequence[Any]:
        with torch.set_grad_enabled(grad_mode), contextlib.ExitStack() as modes:
            for kind, dtype, enabled in autocasts:
                if enabled or torch.is_autocast_enabled(kind):
                    modes.enter_context(torch.autocast(kind, dtype, enabled, cache_enabled=False))
            return eager(*arguments)

    class Recomputed(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> tuple[Any, ...]:
            ctx.numbers = {i: x for i, x in enumerate(arguments) if not isinstance(x, torch.Tensor)}
            ctx.save_for_backward(
                *[None if i in ctx.numbers else x for i, x in enumerate(arguments)]
            )
            ctx.set_materialize_grads(False)
            outputs = tuple(fast(*arguments))
            fixed = [y for y, varies in zip(outputs, differentiable, strict=True) if not varies]
            ctx.mark_non_differentiable(*[y for y in fixed if isinstance(y, torch.Tensor)])
            return outputs

        @staticmethod
        def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
            arguments = [ctx.numbers.get(i, x) for i, x in enumerate(ctx.saved_tensors)]
            wanted = [i for i, needs in enumerate(ctx.needs_input_grad) if needs]
            # Aliases keep an argument that was computed from another from counting twice.
            with torch.enable_grad():
                for i in wanted:
                    arguments[i] = arguments[i].view_as(arguments[i])
            pairs = zip(recompute(arguments), gradients, differentiable, strict=True)
            given = [
                (y, gradient) for y, gradient, varies in pairs if varies and gradient is not None
            ]
            found = torch.autograd.grad(
                [y for y, _ in given],
                [arguments[i] for i in wanted],
                [gradient for _, gradient in given],
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
            by_place = dict(zip(wanted, found, strict=True))
            return tuple(by_place.get(i) for i in range(len(arguments)))

    def call(*arguments: Any) -> Sequence[Any]:
        with torch.enable_grad():
            outputs: Sequence[Any] = Recomputed.apply(*arguments)
        return outputs

    return call
