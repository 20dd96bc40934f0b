"""Times work that is done in this process."""

import statistics
import time
from collections.abc import Callable

import torch

Action = Callable[[], object]


def now_ms() -> float:
    """Once the GPU, if this process uses one, has caught up."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return 1e3 * time.perf_counter()


def call_ms(action: Action) -> float:
    began = now_ms()
    action()
    return now_ms() - began


def median_ms(action: Action, runs: int) -> float:
    """A single run is for work so long that a warm-up would change nothing."""
    if runs > 1:
        action()
    return statistics.median(call_ms(action) for _ in range(runs))


def runs_in(ms: float, action: Action) -> int:
    """About as many as take that long, and at least five."""
    return max(5, round(ms / median_ms(action, 2)))
