"""The fastest that a library multiplies matrices and moves memory here, each in a second."""

from collections.abc import Callable
from functools import partial

import torch

from bench.rows import Ceilings
from bench.timing import Action, call_ms


def best_rate(amount: float, action: Action, calls: int = 1) -> float:
    return max(
        1e3 * calls * amount / call_ms(lambda: [action() for _ in range(calls)]) for _ in range(6)
    )


def int8_product(size: int) -> Action:
    """Not `torch._int_mm`, which is a hundred times slower on a processor without VNNI."""
    codes = torch.randint(0, 128, (size, size), dtype=torch.uint8)
    weights = torch.randint(-64, 64, (size, size), dtype=torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(weights, [size, size])
    operands = (codes, 1.0, 0, packed, torch.ones(size), torch.zeros(size, dtype=torch.int64))
    no_epilogue: tuple[object, ...] = (None, 1.0, 0, torch.float32, "none", [], "")
    return partial(torch.ops.onednn.qlinear_pointwise, *operands, *no_epilogue)


def cpu_ceilings() -> Ceilings:
    """From oneDNN, since PyTorch's usual BLAS leaves much of some processors unused."""
    size = 2048
    blocked = [torch.randn(size, size).to_mkldnn() for _ in range(2)]
    large = torch.rand(1 << 27)
    product_rate = partial(best_rate, 2 * size**3)
    return {
        "memory": best_rate(large.nbytes, large.sum),
        "int8": product_rate(int8_product(size)),
        "f32": product_rate(lambda: torch.nn.functional.linear(blocked[0], blocked[1])),
    }


def gpu_ceilings() -> Ceilings:
    """A copy counts the bytes read and the bytes written."""
    size = 8192
    a, b = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)
    source = torch.randn(1 << 29, device="cuda")
    target = torch.empty_like(source)
    product_rate: Callable[[Action], float] = partial(best_rate, 2 * size**3, calls=8)
    ceilings: Ceilings = {
        "memory": best_rate(2 * source.nbytes, lambda: target.copy_(source), calls=8),
        "half": product_rate(lambda: a @ b.T),
    }
    if torch.cuda.get_device_capability() >= (8, 9):
        a8, b8, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones(()).cuda()
        ceilings["fp8"] = product_rate(
            lambda: torch._scaled_mm(a8, b8.T, one, one, out_dtype=a.dtype)
        )
    return ceilings
