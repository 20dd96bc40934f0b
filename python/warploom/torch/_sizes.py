"""PyTorch's symbolic sizes, which are SymPy expressions."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch

from .._native import Dim

Size = int | Dim


def _extreme(
    of_numbers: Callable[[int, int], int], of_dims: Callable[[Size, Size], Size]
) -> Callable[[Size, Size], Size]:
    return lambda a, b: (
        of_numbers(a, b) if isinstance(a, int) and isinstance(b, int) else of_dims(a, b)
    )


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": _extreme(min, Dim.min),
    "Max": _extreme(max, Dim.max),
}


def expression_of(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def traced_value(size: int | torch.SymInt) -> int | None:
    """None for a size that depends on data."""
    hint: int | None = size.node.hint if isinstance(size, torch.SymInt) else size
    return hint


def evaluate(expression: sympy.Expr, symbols: Mapping[str, Size]) -> Size | None:
    """In numbers or dims, as the symbols are. None if it needs another symbol, or a float."""
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return symbols.get(expression.name)
    operands = [evaluate(operand, symbols) for operand in expression.args]
    if any(operand is None for operand in operands):
        return None
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        operands, name = operands[:1] * int(expression.exp), "Mul"
    else:
        name = type(expression).__name__
    return functools.reduce(_OPERATIONS[name], operands) if name in _OPERATIONS else None
