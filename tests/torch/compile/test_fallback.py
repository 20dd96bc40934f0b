"""What the backend leaves to PyTorch."""

from typing import Any

import pytest
import torch
from helpers import check, compiled
from torch.testing import assert_close

from warploom.torch import FallbackWarning


@torch.library.custom_op("warploom_test::reverse", mutates_args=())  # type: ignore[untyped-decorator]
def reverse(x: torch.Tensor) -> torch.Tensor:
    return x.flip(-1).contiguous()


reverse.register_fake(lambda x: x.new_empty(x.shape))


def around_a_custom_op(x: Any) -> Any:
    y = x.exp()
    return reverse(y.t()[1:]).view(x.shape[1] - 1, -1).cos() + y.sum()


def test_an_op_that_we_lack_runs_in_pytorch(programs: list[Any]) -> None:
    fast = compiled(around_a_custom_op, dynamic=True)
    with pytest.warns(FallbackWarning, match="1 x warploom_test.reverse"):
        check(fast, around_a_custom_op, torch.randn(3, 5))
    check(fast, around_a_custom_op, torch.randn(4, 7))
    assert len(programs) == 2


def test_strict_makes_that_an_error() -> None:
    with pytest.raises(Exception, match="strict is set.*warploom_test.reverse"):
        compiled(around_a_custom_op, options={"strict": True})(torch.randn(3, 5))
    with pytest.raises(Exception, match="int8"):
        compiled(torch.cos, options={"quantize": "int8"})(torch.randn(3))
    with pytest.raises(Exception, match="there is no option 'fast'"):
        compiled(torch.sin, options={"fast": True})(torch.randn(3))


def test_random_numbers_are_eagers() -> None:
    def noisy(x: Any) -> Any:
        return torch.randn_like(x.sin()) * 2 + torch.rand(4, device=x.device)

    x = torch.randn(4)
    torch.manual_seed(1)
    with pytest.warns(FallbackWarning, match="random"):
        actual = compiled(noisy)(x)
    torch.manual_seed(1)
    assert_close(actual, noisy(x))
