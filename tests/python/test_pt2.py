"""Files from torch.export.save, where PyTorch is not needed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import warploom as wl

FILES = Path(__file__).parents[1] / "fixtures/pt2"


def test_a_file_runs_without_importing_pytorch() -> None:
    code = (
        "import sys, warploom; sys.modules['torch'] = None\n"
        "print(warploom.load(sys.argv[1], 'cpu')(x=[3.0, 3.0, 5.0])['output'].tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code, FILES / "average.pt2"], text=True
    )
    assert printed.strip() == "[2.0, 2.0, 3.0]"


def test_ports_have_the_names_of_forward() -> None:
    model = wl.load(FILES / "encoder.pt2", "cpu", dump=["layer_norm"])
    assert (model.inputs, model.outputs) == (["ids", "mask"], ["logits", "pooled", "layer_norm"])
    results = model(ids=np.ones((2, 3), int), mask=np.ones((2, 3), bool))
    assert results["layer_norm"].shape == (2, 3, 16)


def test_buffers_last_until_they_are_replaced_or_reset() -> None:
    model = wl.load(FILES / "average.pt2", "cpu")
    model(x=np.ones(3))
    assert model.buffers["count"] == 2
    assert model(x=np.ones(3), total=np.full(3, 8))["output"].tolist() == [3, 3, 3]
    model.reset()
    assert model.buffers["total"].tolist() == [1, 1, 1]


def test_lacking_ops_are_named() -> None:
    with pytest.raises(wl.errors.UnsupportedError, match="mine.shuffle, special_airy_ai"):
        wl.load(FILES / "lacking.pt2", "cpu")(x=np.ones(4))
