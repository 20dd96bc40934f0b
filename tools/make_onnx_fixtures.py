"""Writes tests/fixtures/onnx: small models, their inputs, and what ONNX Runtime makes of them."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/onnx"
WIDTH, HEADS = 32, 2

# PyTorch is absent when this is linted, and a class cannot then derive from its Module.
Module: Any = nn.Module


class Block(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.up = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.embed = nn.Embedding(50, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)

    def heads(self, x: Any) -> Any:
        parts = (part(x).view(*x.shape[:2], HEADS, -1) for part in (self.q, self.k, self.v))
        return [part.transpose(1, 2) for part in parts]


class Encoder(Block):
    """As BERT is written. An old opset has no op for its norm or its GELU."""

    def forward(self, ids: Any, mask: Any) -> Any:
        x = self.norm(self.embed(ids))
        q, k, v = self.heads(x)
        bias = (1 - mask[:, None, None].float()) * torch.finfo(torch.float32).min
        weights = (q @ k.transpose(2, 3) / math.sqrt(WIDTH // HEADS) + bias).softmax(-1)
        return nn.functional.gelu(self.up((weights @ v).transpose(1, 2).flatten(2) + x))


class Decoder(Block):
    """With RMS norm, the other activations, PyTorch's own attention, and a cache."""

    def forward(self, ids: Any, past: Any) -> Any:
        x = self.embed(ids)
        x = self.norm.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        q, k, v = self.heads(x)
        cache = torch.cat([past, torch.stack([k, v])], 3)
        places = torch.arange(cache.shape[3])
        seen = places <= places[past.shape[3] :, None]
        x = nn.functional.scaled_dot_product_attention(q, cache[0], cache[1], seen)
        x = self.up(x.transpose(1, 2).flatten(2))
        return nn.functional.silu(x) + nn.functional.gelu(x, approximate="tanh"), cache


def convnet() -> Any:
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False),
        nn.BatchNorm2d(8),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.ConvTranspose2d(8, 6, 4, 2, 1),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, 5),
    )


# A branch and a shape that inputs decide, an output with no elements, and a name with slashes.
SETTINGS = """
<ir_version: 8, opset_import: ["": 17]>
settings (float[n] x, int64 rate, int64[2] shape) => (float[?, ?] "../y", float[0] none) {
  fast = Constant <value_int = 16000> ()
  is_fast = Equal (rate, fast)
  chosen = If (is_fast) <
    then_branch = fast () => (float[n] twice) { twice = Add (x, x) },
    else_branch = slow () => (float[n] scaled) {
      factor = Cast <to = 1> (rate)
      scaled = Mul (x, factor)
    }>
  "../y" = Reshape (chosen, shape)
  zero = Constant <value_ints = [0]> ()
  none = Slice (x, zero, zero)
}
"""

# Sizes, a branch and loops that depend on data.
FLOW = """
<ir_version: 8, opset_import: ["": 18]>
flow (int64[n] x) => (int64[?] picked, int64[?] padded, int64[?] chosen, int64[?] collatz,
                      int64[n] sums, int64[?] tail) {
  zero = Constant<value_int = 0>()
  one = Constant<value_int = 1>()
  two = Constant<value_int = 2>()
  three = Constant<value_int = 3>()
  zeros = Constant<value_ints = [0]>()
  odd = Mod(x, two)
  places = NonZero(odd)
  flat = Squeeze(places, zeros)
  picked = Gather(x, flat)

  largest = ReduceMax<keepdims = 0>(x)
  padded = Range(zero, largest, three)
  is_large = Greater(largest, three)
  chosen = If(is_large) <
    then_branch = twice () => (int64[?] y) { y = Concat<axis = 0>(x, x) },
    else_branch = negated () => (int64[?] y) { y = Neg(x) }>

  goes = Greater(largest, one)
  last, collatz = Loop("", goes, largest) <
    body = step (int64 i, bool on, int64 v) => (bool more, int64 next, int64 shown) {
      rest = Mod(v, two)
      is_even = Equal(rest, zero)
      half = Div(v, two)
      triple = Mul(v, three)
      up = Add(triple, one)
      next = Where(is_even, half, up)
      shown = Identity(next)
      more = Greater(next, one)
    }>
  total, sums = Scan(zero, x) <num_scan_inputs = 1,
    body = add (int64 sum, int64 v) => (int64 next, int64 shown) {
      next = Add(sum, v)
      shown = Identity(next)
    }>

  count = Shape(picked)
  start = Neg(count)
  end = Shape(x)
  tail = Slice(x, start, end)
}
"""

LACKING = """
<ir_version: 8, opset_import: ["": 17, "com.example": 1]>
lacking (float[3, 3] x, string[3] n) => (float y) {
  a = com.example.Twist (x)
  b = Relu <sharpness = 2> (a)
  y = RegexFullMatch (b)
}
"""


def add_case(name: str, inputs: dict[str, Any]) -> None:
    session = onnxruntime.InferenceSession(FOLDER / name / "model.onnx")
    names = [port.name.replace("/", "_") for port in session.get_outputs()]
    expected = dict(zip(names, session.run(None, inputs), strict=True))
    for kind, arrays in {"inputs": inputs, "expected": expected}.items():
        (FOLDER / name / kind).mkdir()
        for key, array in arrays.items():
            np.save(FOLDER / name / kind / f"{key}.npy", array)


def model_path(name: str) -> Path:
    (FOLDER / name).mkdir(parents=True)
    return FOLDER / name / "model.onnx"


def export(name: str, module: Any, inputs: dict[str, Any], **options: Any) -> None:
    for key, value in module.state_dict().items():
        if value.ndim == 1:
            value.copy_(torch.rand_like(value) + (0.5 if key.endswith(("var", "weight")) else -0.5))
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        model_path(name),
        input_names=list(inputs),
        dynamo=False,
        **options,
    )


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    ids, rows = torch.randint(50, (3, 7)), {0: "batch", 1: "tokens"}

    # The last row has no key to see, and so weighs all alike.
    inputs = {"ids": ids, "mask": (torch.arange(7) < torch.tensor([[7], [4], [0]])).long()}
    axes = {"ids": rows, "mask": rows}
    export("encoder", Encoder(), inputs, output_names=["y"], opset_version=11, dynamic_axes=axes)
    add_case("encoder", {key: value.numpy() for key, value in inputs.items()})

    inputs = {"ids": ids, "past": torch.randn(2, 3, HEADS, 5, WIDTH // HEADS)}
    axes = {"ids": rows, "past": {1: "batch", 3: "cached"}}
    outputs = ["y", "cache"]
    export("decoder", Decoder(), inputs, output_names=outputs, opset_version=14, dynamic_axes=axes)
    add_case("decoder", {"ids": ids.numpy(), "past": inputs["past"][:, :, :, :0].numpy()})

    inputs, axes = {"image": torch.randn(2, 3, 23, 30)}, {"image": {0: "batch"}}
    export(
        "convnet",
        convnet(),
        inputs,
        output_names=["y"],
        dynamic_axes=axes,
        do_constant_folding=False,
    )
    path = FOLDER / "convnet/model.onnx"
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="in.data", size_threshold=200
    )
    add_case("convnet", {"image": inputs["image"].numpy()})

    onnx.save(onnx.parser.parse_model(SETTINGS), model_path("settings"))
    x = np.arange(1, 7, dtype=np.float32)
    add_case("settings", {"x": x, "rate": np.array(8000), "shape": np.array([-1, 2])})
    onnx.save(onnx.parser.parse_model(FLOW), model_path("flow"))
    onnx.save(onnx.parser.parse_model(LACKING), model_path("lacking"))


if __name__ == "__main__":
    main()
