"""Files that this version of PyTorch writes, against eager PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn

import warploom as wl


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula
        self.register_buffer("both", torch.zeros(2, 3))
        self.register_buffer("second", self.both[1])

    def forward(self, x):
        return self.formula(self, x)


@pytest.fixture
def exported(tmp_path):
    def load(formula, x):
        torch.export.save(torch.export.export(Formula(formula), (x,)), tmp_path / "model.pt2")
        return wl.load(tmp_path / "model.pt2", "cpu")

    return load


def through_a_diagonal(_, x):
    y = x[:, None] * x
    torch.einsum("ii->i", y).zero_()
    return y


def under_grids(_, x):
    y = x * 2
    grids = [*torch.meshgrid(y, x[1:], indexing="xy"), torch.broadcast_tensors(y, x[1:, None])[0]]
    y.add_(1)
    return torch.stack(grids)


@pytest.mark.parametrize("formula", [through_a_diagonal, under_grids])
def test_writes_show_in_every_view(exported, formula):
    x = torch.arange(1.0, 4.0)
    np.testing.assert_array_equal(exported(formula, x)(x=x.numpy())["output"], formula(None, x))


def test_buffers_that_share_memory_are_not_updated_apart(exported):
    def update(model, x):
        model.both.add_(x)
        return model.second + 0

    with pytest.raises(wl.errors.UnsupportedError, match="'both', which shares its memory"):
        exported(update, torch.ones(3))(x=np.ones(3))


def test_a_class_out_of_range_is_an_error(exported):
    model = exported(lambda _, x: nn.functional.one_hot(x, 3), torch.tensor([0, 2]))
    with pytest.raises(wl.Error, match="out of range"):
        model(x=np.array([0, 3]))
