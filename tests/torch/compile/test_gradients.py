"""Calls that may be followed by backward."""

import copy
import warnings
from typing import Any

import pytest
import torch
from helpers import check, compiled, convnet, mlp
from torch.testing import assert_close

from warploom.torch import FallbackWarning


def gradients_of(run: Any, model: Any, x: Any) -> Any:
    with torch.enable_grad():
        return torch.autograd.grad(run(x).square().sum(), [x, *model.parameters()])


def test_eval_mode_is_compiled_and_has_gradients(programs: list[Any]) -> None:
    model, x = convnet(), torch.randn(2, 3, 6, 6, requires_grad=True)

    def run(x: Any) -> Any:
        with torch.no_grad():
            scale = x.abs().mean()
        return model(x) * scale

    actual = gradients_of(compiled(run), model, x)
    assert_close(actual, gradients_of(run, model, x), rtol=1e-4, atol=1e-4)
    assert len(programs) == 1


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_graph_may_take_gradients_itself(is_enabled: bool) -> None:
    slope = torch.func.grad(lambda x: (x * x).sum())
    with torch.set_grad_enabled(is_enabled):
        check(compiled(slope), slope, torch.arange(4.0))


def test_hooks_see_gradients() -> None:
    model, x = mlp(), torch.randn(4, 16, requires_grad=True)

    def hooked(x: Any) -> Any:
        y = model(x)
        y.register_hook(lambda gradient: gradient * 3)
        return y + 1

    warnings.simplefilter("ignore", FallbackWarning)  # An older Dynamo breaks the graph instead.
    assert_close(gradients_of(compiled(hooked), model, x), gradients_of(hooked, model, x))


def test_training_is_left_to_pytorch_with_one_notice(programs: list[Any]) -> None:
    model, x = mlp().train(), torch.randn(4, 16, requires_grad=True)
    fast, twin = compiled(model), copy.deepcopy(model)
    with pytest.warns(FallbackWarning, match="being trained") as notices:
        for rows in (4, 3):
            assert_close(
                gradients_of(fast, model, x[:rows].detach().requires_grad_())[1:],
                gradients_of(twin, twin, x[:rows].detach().requires_grad_())[1:],
            )
    assert sum(notice.category is FallbackWarning for notice in notices) == 1 and not programs
    model.eval()
    gradients_of(fast, model, x)
    assert len(programs) == 1
