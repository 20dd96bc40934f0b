"""Single ops beside PyTorch, in milliseconds: python -m bench.op_times PROGRAM DEVICE...

PROGRAM is build/bin/op_times. PyTorch runs on the kind of device that is named first.
"""

import subprocess
import sys
from functools import partial

import torch
from torch.nn import functional

from .timing import Action, median_ms


def recurrent_layer(batch: int, tokens: int, width: int) -> Action:
    layer = torch.nn.LSTM(width, width, bias=False, batch_first=True, bidirectional=True)
    return partial(layer, torch.randn(batch, tokens, width))


def pytorch_ops() -> list[Action]:
    """In the order of op_times.cpp."""
    table, places = torch.randn(10000, 64), torch.randint(10000, (10000, 64))
    return [
        partial(torch.topk, torch.randn(1, 24000), 300),
        partial(torch.topk, torch.randn(32, 128000), 50),
        partial(torch.argsort, torch.randn(1000000), stable=True),
        partial(torch.argsort, torch.randn(4096, 256), stable=True),
        partial(torch.index_add, table, 0, torch.randint(10000, (10000,)), table.clone()),
        partial(torch.scatter_add, table, 0, places, table.clone()),
        partial(torch.cumsum, torch.randn(1000000), 0),
        partial(torch.cumsum, torch.randn(1024, 4096), 1),
        partial(torch.randn, 4000000, device=table.device),
        partial(torch.fft.rfft, torch.randn(3000, 400)),
        partial(torch.fft.rfft, torch.randn(64, 4093)),
        recurrent_layer(1, 200, 256),
        recurrent_layer(16, 100, 512),
        partial(functional.interpolate, torch.randn(1, 64, 128, 128), (300, 300), mode="bilinear"),
        partial(functional.max_pool2d, torch.randn(8, 64, 112, 112), 3, 2, 1),
    ]


def main(program: str, *devices: str) -> None:
    printed = [subprocess.check_output([program, device], text=True) for device in devices]
    columns = [dict(line.split("\t") for line in text.splitlines()) for text in printed]
    torch.backends.cudnn.allow_tf32 = False
    with torch.device("cpu" if devices[0] == "cpu" else "cuda"):
        actions = pytorch_ops()
    print("| Op |", " | ".join(devices), "| PyTorch |")
    with torch.inference_mode():
        for name, action in zip(columns[0], actions, strict=True):
            times = [*(float(column[name]) for column in columns), median_ms(action, 21)]
            print(f"| {name} |", " | ".join(f"{time:.3g}" for time in times), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
