"""Calls of the importer's ops that no OpInfo sample makes."""

from typing import Any

import torch

aten = torch.ops.aten

# These have no CPU kernel, or give only what a trace knows.
TESTED_IN_MODELS = {
    *["_scaled_dot_product_cudnn_attention", "_scaled_dot_product_efficient_attention"],
    *[
        "_scaled_dot_product_flash_attention",
        "cudnn_batch_norm",
        "sym_is_contiguous",
        "promote_types",
    ],
}


def op_named(target: str) -> Any:
    name, _, overload = target.partition(".")
    return getattr(getattr(aten, name), overload or "default")


def call_each(targets: str, *arguments: Any) -> None:
    for target in targets.split():
        op_named(target)(*arguments)


def elementwise() -> None:
    x, y, counts = torch.randn(3, 4), torch.rand(4) + 0.5, torch.randint(0, 6, (3, 4))
    for name in ("__and__", "__or__", "__xor__", "__lshift__", "__rshift__"):
        op_named(f"{name}.Scalar")(counts - 2, 3)
        op_named(f"{name}.Tensor")(counts - 2, counts[0])
    call_each("bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar", counts - 2, 5)
    call_each("bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar", counts - 2, 2)
    for name in ("greater", "greater_equal", "less", "less_equal", "not_equal"):
        op_named(f"{name}.Scalar")(counts, 3)
    call_each("floor_divide.Scalar fmod.Scalar clamp_max", x, 0.3)
    aten.div.Scalar_mode(x, 0.3, rounding_mode="floor")
    aten.remainder.Scalar_Tensor(2.5, y)
    aten.atan2.out(x, y, out=torch.empty(3, 4))
    aten.clip.Tensor(x, -y, y)
    aten.where.Scalar(x > 0, 1, 2.5)
    aten.where.ScalarOther(x > 0, x, 2)
    aten.isin.Scalar_Tensor(3, counts)
    aten.isin.Tensor_Scalar(counts, 3)
    aten.bucketize.Scalar(0.9, y.sort().values)
    aten.fake_quantize_per_tensor_affine(x, 0.03, 2, -20, 20)
    aten.fill.Tensor(x, y[0])
    aten.to.other(x, counts)


def layouts() -> None:
    x, index = torch.randn(3, 4), torch.tensor([2, 0])
    call_each("adjoint conj lift_fresh_copy requires_grad_ where", x.clone())
    call_each("sym_numel sym_storage_offset", x)
    call_each("sym_size.int sym_stride.int", x, 0)
    call_each("split.sizes unsafe_split_with_sizes", x, [1, 2])
    for dtype in (torch.float32, torch.int32, torch.uint8, torch.int64):
        aten.view.dtype(x, dtype)
    aten.moveaxis.int(x, 0, 1)
    aten._reshape_alias(x, [4, 3], [3, 1])
    aten._unsafe_index.Tensor(x, [None, index])
    aten._unsafe_index_put(x, [index], x[:2] * 2)
    aten.meshgrid.default([x[0], x[:, 0]])
    aten.col2im(torch.randn(2, 12, 12), [4, 5], [2, 2], [1, 1], [0, 0], [1, 1])
    for name in ("bartlett", "blackman", "hamming", "hann"):
        op_named(f"{name}_window")(9)
        op_named(f"{name}_window.periodic")(8, False)


def layers() -> None:
    x, gain, bias, spread = torch.randn(2, 4, 5, 6), torch.randn(4), torch.randn(4), torch.rand(4)
    statistics = (x, gain, bias, bias * 2, spread)
    call_each("_batch_norm_no_update _native_batch_norm_legit_no_training", *statistics, 0.1, 1e-5)
    aten._native_batch_norm_legit_functional(*statistics, True, 0.1, 1e-5)
    weight, ones, zeros = torch.randn(4, 4, 3, 3), [1, 1], [0, 0]
    aten._convolution.default(x, weight, bias, ones, ones, ones, False, zeros, 1, *[False] * 4)
    call_each("_weight_norm _weight_norm_interface", weight, gain.view(4, 1, 1, 1), 0)
    aten.norm_except_dim(weight, 2, 1)
    aten.norm.Scalar(x, 3)
    aten.frobenius_norm.dim(x, [1, 2])
    aten._embedding_bag(x[0, 0], torch.tensor([1, 4, 0, 1]), torch.tensor([0, 3]))
    aten._upsample_bicubic2d_aa.vec(x, [3, 4], False, None)
    aten._upsample_bicubic2d_aa.vec(x, [1, 9], True, None)
    aten.affine_grid_generator(torch.randn(2, 2, 3), [2, 1, 4, 5], False)
    aten._int_mm(*torch.randint(-128, 128, (2, 24, 24), dtype=torch.int8))
    aten.upsample_nearest2d.vec(torch.randn(1, 2, 9, 4), None, [1.1, 2.1])
    ends = torch.tensor([3, 3, 8], dtype=torch.int32)
    aten._grouped_mm(torch.randn(8, 16), torch.randn(3, 16, 8), ends)


def encoder_layers() -> None:
    x, padding = torch.randn(2, 5, 16), torch.arange(5) > torch.tensor([[2], [4]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    for options in ({}, {"norm_first": True, "activation": "gelu"}):
        layer = torch.nn.TransformerEncoderLayer(16, 4, 24, batch_first=True, **options).eval()
        for masks in ((None, None), (causal, None), (None, padding), (causal, padding)):
            layer(x, *masks)


def recurrent_layers() -> None:
    x, options = torch.randn(5, 2, 4), {"num_layers": 2, "bidirectional": True}
    for layer in (torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM):
        layer(4, 6, **options)(x)
        layer(4, 6, batch_first=True, bias=False)(x)
    for cell in (torch.nn.RNNCell, torch.nn.GRUCell, torch.nn.LSTMCell):
        cell(4, 6)(x[0])
    torch.nn.RNN(4, 6, nonlinearity="relu")(x)
    torch.nn.RNNCell(4, 6, nonlinearity="relu")(x[0])


def draws_and_assertions() -> None:
    x = torch.rand(3, 4)
    aten.bernoulli.Tensor(x, x)
    aten.bernoulli.p(x, 0.3)
    aten.native_dropout(x, 0.3, True)
    aten.normal.float_Tensor(1.0, x)
    aten.normal_functional(x)
    aten.randperm.default(7)
    aten._assert_async.default(x.sum() > 0)
    aten._assert_async.msg(x.sum() > 0, "holds")
    aten._assert_scalar(True, "holds")
    aten._assert_tensor_metadata(x, dtype=x.dtype)
    call_each("sym_constrain_range sym_constrain_range_for_size", 5)


def further_calls() -> None:
    for group in (
        elementwise,
        layouts,
        layers,
        encoder_layers,
        recurrent_layers,
        draws_and_assertions,
    ):
        group()
