"""Small models, and a comparison with eager PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.testing import assert_close


def compiled(model: Callable[..., Any], **options: Any) -> Any:
    return torch.compile(model, backend="warploom", **options)


def check(fast: Any, model: Any, *inputs: Any) -> Any:
    actual = fast(*inputs)
    assert_close(actual, model(*inputs), rtol=1e-4, atol=1e-5)
    return actual


def mlp() -> Any:
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 8)).eval()


def convnet() -> Any:
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1))
    model(torch.randn(2, 3, 8, 8) + 1)
    return model.eval()
