"""Weights are prepared once, and a later change to them is seen."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from helpers import check, compiled, convnet, mlp
from torch import nn

CHANGES: dict[str, Callable[[Any], object]] = {
    "in place": lambda model: model[0].weight.mul_(2),
    "one element through data": lambda model: model[3].weight.data[5, 2].fill_(9),
    "new data": lambda model: setattr(model[3].bias, "data", torch.randn(8)),
    "new parameter": lambda model: setattr(model[3], "bias", nn.Parameter(torch.randn(8))),
    "another place in its storage": lambda model: setattr(
        model[3].bias, "data", model[3].bias.data.as_strided([8], [1], 8)
    ),
    "swapped": lambda model: torch.utils.swap_tensors(
        model[0].weight, nn.Parameter(torch.randn(8, 3, 3, 3))
    ),
    "buffer": lambda model: model[1].running_var.mul_(3),
    "state dict": lambda model: model.load_state_dict(convnet().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_weight_is_seen(change: str, programs: list[Any]) -> None:
    model, x = convnet(), torch.randn(2, 3, 6, 6)
    model[3].bias.data = torch.randn(16)[:8]
    fast = compiled(model)
    before = check(fast, model, x)
    model[0].weight.data_ptr()  # As any code that might write does.
    check(fast, model, x)
    assert len(programs) == 1
    CHANGES[change](model)
    assert not torch.allclose(check(fast, model, x), before)


def test_a_change_is_seen_in_memory_that_pytorch_does_not_own(device: str) -> None:
    model, x = mlp(), torch.randn(4, 16)
    model[0].weight.data = torch.from_dlpack(model[0].weight.detach().clone())
    fast = compiled(model)
    check(fast, model, x)
    model[0].weight.data[3, 5] = 7
    check(fast, model, x)


@pytest.mark.parametrize("is_early", [False, True])
def test_a_change_through_numpy_is_seen(device: str, is_early: bool) -> None:
    if device != "cpu":
        pytest.skip("NumPy has only the CPU's memory")
    model, x = mlp(), torch.randn(4, 16)
    fast = compiled(model)
    if not is_early:
        check(fast, model, x)
    array = model[0].weight.numpy()
    for value in (3, -4):
        check(fast, model, x)
        array[3, 5] = value
    check(fast, model, x)


def test_weights_in_a_mapped_file_need_not_be_aligned(device: str, tmp_path: Path) -> None:
    if device != "cpu":
        pytest.skip("files are mapped into the CPU's memory")
    model, x, path = mlp(), torch.randn(4, 16), tmp_path / "weights"
    path.write_bytes(b"\0" + model[0].weight.numpy().tobytes())
    mapped = torch.UntypedStorage.from_file(str(path), shared=False, nbytes=path.stat().st_size)
    model[0].weight.data = torch.empty(0).set_(mapped[1:]).view(32, 16)
    fast = compiled(model)
    check(fast, model, x)
    assert torch._C._is_cow_tensor(model[0].weight), "it is prepared, and watched"
    model[0].weight.data[3, 5] = 7
    check(fast, model, x)
    check(fast, model, torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).view(4, 16))


def test_every_graph_sees_a_change() -> None:
    model, inputs = mlp(), [torch.randn(4, 16), torch.randn(2, 3, 16)]
    fast = compiled(model, dynamic=False)
    for _ in range(2):
        for x in inputs:
            check(fast, model, x)
        model[0].weight.data.neg_()


def test_weights_that_keep_changing_are_no_longer_prepared(programs: list[Any]) -> None:
    model, x = mlp(), torch.randn(4, 16)
    fast = compiled(model)
    for _ in range(12):
        model[0].weight.data.normal_(std=0.2)
        check(fast, model, x)
    assert len(programs) == 4


def test_models_share_a_graph_and_free_their_programs(programs: list[Any]) -> None:
    models, x = [mlp(), mlp()], torch.randn(4, 16)
    for _ in range(3):
        for model in models:
            check(compiled(model), model, x)
    assert len(programs) == 2
    del models, model
    gc.collect()
    assert [program() for program in programs] == [None, None]


def test_inference_mode() -> None:
    with torch.inference_mode():
        model, x = mlp(), torch.randn(4, 16)
        fast = compiled(model)
        check(fast, model, x)
        model[0].weight.neg_()
        check(fast, model, x)
