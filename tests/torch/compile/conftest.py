"""Each test of the backend runs on the CPU and on CUDA."""

import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import pytest
import torch

from warploom.torch import FallbackWarning, _backend, _program, _segment

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True, params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    torch.compiler.reset()
    _backend._report_once.cache_clear()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.device(request.param), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield request.param


@pytest.fixture
def programs(monkeypatch: pytest.MonkeyPatch) -> list[weakref.ref[_program.Program]]:
    """Every program that has been built."""
    built = []

    def build(*arguments: Any) -> _program.Program:
        program = _program.Program(*arguments)
        built.append(weakref.ref(program))
        return program

    monkeypatch.setattr(_segment, "Program", build)
    return built
