"""From Dynamo's graph to a callable. AOTAutograd makes it functional, and applies autocast."""

import collections
import copy
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext

from .. import _native
from ..errors import UnsupportedError
from . import _gradients
from ._attention import keep_attention_whole
from ._options import Options
from ._partition import partition
from ._support import is_random

_TRAINING = "a model that is being trained. For inference, call eval() or use torch.no_grad()"
_NOT_REPEATABLE = (
    "a graph that needs gradients, and writes to its inputs, draws random numbers or uses autograd "
    "itself. For inference, use torch.no_grad()"
)


class FallbackWarning(RuntimeWarning):
    """Some work is left to PyTorch."""


class _NotRepeatable(Exception):
    """The graph could not be run a second time, for its gradients."""


def _report(what: str, options: Options) -> None:
    if options.strict:
        raise UnsupportedError(f"strict is set, and Warploom would leave to PyTorch {what}")
    warnings.warn(f"Warploom leaves to PyTorch {what}", FallbackWarning, stacklevel=1)


# Each graph of a model would repeat these. Dynamo resets Python's own record of warnings.
_report_once = functools.cache(_report)


@functools.cache
def _decompositions() -> dict[torch._ops.OpOverload, Callable[..., Any]]:
    """Only of what we lack: the higher ops are the fast ones."""
    table = core_aten_decompositions()
    return {op: table[op] for op in table if not _native.imports_torch_op(str(op))}


def _compile(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, is_repeated: bool
) -> _gradients.Compiled:
    def compile_functional(functional: fx.GraphModule, _: Sequence[Any]) -> Any:
        facts = TracingContext.get().fw_metadata
        written = {i for i, each in enumerate(facts.input_info) if each.mutates_data}
        placeholders = functional.graph.find_nodes(op="placeholder")
        if is_repeated and (
            written or any(is_random(n) and n.users for n in functional.graph.nodes)
        ):
            raise _NotRepeatable
        weights = {placeholders[i] for i in facts.static_input_indices if i not in written}
        split, left = partition(functional, weights, options)
        if counts := collections.Counter(left):
            _report(", ".join(f"{count} x {what}" for what, count in counts.items()), options)
        return make_boxed_func(split.forward)

    if not _gradients.uses_autograd(module.graph):
        keep_attention_whole(module.graph)
    module.recompile()
    compiled: _gradients.Compiled = aot_module_simplified(
        module, inputs, fw_compiler=compile_functional, decompositions=_decompositions()
    )
    return compiled


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    **_: object,
) -> Callable[..., Any]:
    """The options are `strict`, `precision` and `quantize`. A `mode` changes nothing."""
    parsed = Options.parse(options or {})
    differentiable = _gradients.differentiable_outputs(module)
    if not any(differentiable):
        return _compile(module, inputs, parsed, is_repeated=False)

    eager: _gradients.Compiled = fx.GraphModule(module, copy.deepcopy(module.graph)).forward
    if _gradients.is_training(module):
        _report_once(_TRAINING, parsed)
        return eager
    try:
        if _gradients.uses_autograd(module.graph):
            raise _NotRepeatable
        final_mode = _gradients.remove_grad_modes(module.graph)
        with torch.no_grad():
            fast = _compile(module, inputs, parsed, is_repeated=True)
    except _NotRepeatable:
        _report_once(_NOT_REPEATABLE, parsed)
        return eager
    fast = _gradients.with_gradients(fast, eager, differentiable)
    if final_mode == torch.is_grad_enabled():
        return fast

    def call_and_set_mode(*arguments: Any) -> Sequence[Any]:
        outputs = fast(*arguments)
        torch.set_grad_enabled(final_mode)
        return outputs

    return call_and_set_mode
