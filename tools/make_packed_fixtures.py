"""Writes tests/fixtures/packed: checkpoints that the makers of each format packed.

It needs autoawq, gptqmodel and compressed-tensors. Beside its weights, each file holds as
expected.NAME a checksum of what the makers' code decodes in f32. Those that are whole models also
hold input ids, and the logits that transformers computes from the decoded weights.
"""

import importlib
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from make_decoder_fixtures import LIBRARY, MODELS, Settings, build, randomise
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/packed"

Tensors = dict[str, torch.Tensor]
# Gives the tensors of a layer, and the weight that they stand for.
Packer = Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]


def module(name: str) -> Any:
    return importlib.import_module(name)


def linear_of(weight: torch.Tensor) -> Any:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.copy_(weight)
    return linear


def round_to_groups(
    weight: torch.Tensor, groups: torch.Tensor, bits: int, symmetric: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The rounded weight, and its scales and zero points as [rows, groups]."""
    top = 2**bits - 1
    parts = [weight[:, groups == group] for group in range(int(groups.max()) + 1)]
    low = torch.stack([part.amin(1).clamp(max=0) for part in parts], 1)
    high = torch.stack([part.amax(1).clamp(min=0) for part in parts], 1)
    scales = ((2 * torch.maximum(high, -low) if symmetric else high - low) / top).half().float()
    zeros = torch.full_like(low, 2 ** (bits - 1)) if symmetric else (-low / scales).round()
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, top)
    return (codes - zeros[:, groups]) * scales[:, groups], scales, zeros


def awq(weight: torch.Tensor, size: int) -> tuple[Tensors, torch.Tensor]:
    weight, scales, zeros = round_to_groups(weight, torch.arange(weight.shape[1]) // size, 4, False)
    kind = module("awq.modules.linear.gemm").WQLinear_GEMM
    layer = kind.from_linear(linear_of(weight), 4, size, scales=scales.T, zeros=zeros.T)
    decode = module("awq.utils.packing_utils").dequantize_gemm
    return layer.state_dict(), decode(layer.qweight, layer.qzeros, layer.scales.float(), 4, size).T


def gptq(
    weight: torch.Tensor,
    bits: int,
    size: int,
    symmetric: bool = False,
    act_order: bool = False,
    version: int = 1,
) -> tuple[Tensors, torch.Tensor]:
    rows, columns = weight.shape
    order = torch.randperm(columns) if act_order else torch.arange(columns)
    groups = order // (size if size > 0 else columns)
    weight, scales, zeros = round_to_groups(weight, groups, bits, symmetric)
    kind = module("gptqmodel.nn_modules.qlinear.torch").TorchLinear
    layer = kind(bits, size, symmetric, act_order, columns, rows)
    layer.pack_original(linear_of(weight), scales, zeros, groups.int())
    layer.scales = layer.scales.float()
    values = layer.dequantize_weight().T
    layer.scales = layer.scales.half()
    if version == 1:
        config = module("gptqmodel").QuantizeConfig(bits=bits)
        module("gptqmodel.utils.model").convert_gptq_v2_to_v1_format_module(layer, config)
    return layer.state_dict(), values


class Compressed:
    """One config group of compressed-tensors."""

    def __init__(self, layout: str, dtype: torch.dtype = torch.bfloat16, **arguments: Any) -> None:
        self.library = module("compressed_tensors.quantization")
        self.dtype = dtype
        self.scheme = self.library.QuantizationScheme(
            targets=["Linear"], weights=self.library.QuantizationArgs(**arguments), format=layout
        )

    def extremes(self, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        arguments = self.scheme.weights
        if arguments.strategy == "tensor":
            return weight.min().reshape(1), weight.max().reshape(1)
        block = arguments.block_structure or [1, arguments.group_size or weight.shape[1]]
        pool = partial(torch.nn.functional.max_pool2d, kernel_size=block, ceil_mode=True)
        return -pool(-weight[None])[0], pool(weight[None])[0]

    def __call__(self, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        tools, arguments = module("compressed_tensors.quantization.utils"), self.scheme.weights
        state: Tensors = {"weight": weight.to(self.dtype)}
        low, high = self.extremes(state["weight"])
        if arguments.strategy == "tensor_group":
            state["weight_global_scale"] = tools.generate_gparam(low.min(), high.max())
        state["weight_scale"], state["weight_zero_point"] = tools.calculate_qparams(
            low, high, arguments, state.get("weight_global_scale")
        )
        compressors = module("compressed_tensors.compressors").BaseCompressor
        compressor = compressors.get_value_from_registry(self.scheme.format)
        stored: Tensors = compressor.compress(state, self.scheme)
        return stored, self.decode(compressor, stored)

    def decode(self, compressor: Any, stored: Tensors) -> torch.Tensor:
        scale, arguments = stored["weight_scale"], self.scheme.weights
        if arguments.strategy == "tensor_group":  # Its own decoder would round to bf16.
            rows, pairs = stored["weight_packed"].shape
            unpack = module("compressed_tensors.compressors.nvfp4.helpers").unpack_fp4_from_uint8
            codes = unpack(stored["weight_packed"], rows, 2 * pairs).float()
            whole = stored["weight_global_scale"]
            return self.library.dequantize(codes, scale.float(), args=arguments, global_scale=whole)
        wide = stored | {"weight_scale": scale if scale.dtype == torch.uint8 else scale.float()}
        return compressor.decompress(wide, self.scheme)["weight"].float()


def compressed_config(groups: list[Compressed]) -> Settings:
    config = module("compressed_tensors.quantization").QuantizationConfig(
        config_groups={f"group_{i}": group.scheme for i, group in enumerate(groups)},
        format="mixed-precision",
        quantization_status="compressed",
    )
    settings: Settings = config.model_dump(mode="json", exclude_none=True)
    return settings


def block_fp8(weight: torch.Tensor, block: list[int]) -> tuple[Tensors, torch.Tensor]:
    if weight.dim() == 3:
        each, values = zip(*(block_fp8(matrix, block) for matrix in weight), strict=True)
        return {key: torch.stack([e[key] for e in each]) for key in each[0]}, torch.stack(values)
    arguments = {"type": "float", "strategy": "block", "block_structure": block}
    stored, values = Compressed("float-quantized", torch.float32, **arguments)(weight)
    codes, scales = stored["weight"], stored["weight_scale"]
    # transformers decodes only whole blocks, where DeepSeek's files have a short last one.
    if weight.shape[0] % block[0] == 0 and weight.shape[1] % block[1] == 0:
        decoder = module("transformers.integrations.finegrained_fp8").Fp8Dequantize(None)
        assert torch.equal(decoder._dequantize_one(codes, scales), values)
    return {"weight": codes, "weight_scale_inv": scales}, values


def checksum(values: torch.Tensor) -> torch.Tensor:
    """The sum of the bits of each value times its place, from 1, with zeros made positive."""
    bits = (values.contiguous() + 0.0).numpy().view(np.uint32).astype(np.uint64).ravel()
    total = (bits * np.arange(1, bits.size + 1, dtype=np.uint64)).sum(keepdims=True)
    return torch.from_numpy(total.view(np.int64))


def pack(weights: Tensors, packers: dict[str, Packer]) -> tuple[Tensors, Tensors]:
    """The checkpoint, and the weights that it stands for."""
    stored = {name: weight for name, weight in weights.items() if name not in packers}
    values = dict(stored)
    for name, packer in packers.items():
        parts, values[name] = packer(weights[name].float())
        stored |= {name.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
        if "weight_global_scale" not in parts:  # We multiply by its reciprocal.
            stored[f"expected.{name}"] = checksum(values[name])
    return stored, {name: tensor.contiguous() for name, tensor in values.items()}


def save(folder: Path, tensors: Tensors, config: Settings) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: t.contiguous() for name, t in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config) + "\n")


def save_layers(name: str, config: Settings, layers: dict[str, tuple[Packer, list[int]]]) -> None:
    weights = {f"{layer}.weight": torch.randn(shape) / 16 for layer, (_, shape) in layers.items()}
    for weight in weights.values():
        weight[..., 1, :].abs_()  # Its zero points are 0, which GPTQ's first format cannot lower.
    stored, _ = pack(weights, {f"{layer}.weight": packer for layer, (packer, _) in layers.items()})
    save(FOLDER / name, stored, {"quantization_config": config})


def save_model(
    name: str, settings: Settings, config: Settings, choose: Callable[[str], Packer]
) -> None:
    model = build(settings)
    randomise(model)
    with tempfile.TemporaryDirectory() as folder:
        model.bfloat16().save_pretrained(folder)
        weights = load_file(Path(folder) / "model.safetensors")
        linears = [n for n in weights if "_proj" in n and n.endswith(".weight")]
        stored, values = pack(weights, {linear: choose(linear) for linear in linears})
        save_file(values, Path(folder) / "model.safetensors")
        plainly = {"attn_implementation": "eager", "experts_implementation": "eager"}
        model = LIBRARY.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **plainly)
    ids = torch.randint(model.config.vocab_size, (3, 5))
    stored |= {"input_ids": ids.int(), "logits": model(ids).logits}
    save(FOLDER / name, stored, settings | {"quantization_config": config})


def integers(bits: int, size: int = 0, layout: str = "pack-quantized", **more: Any) -> Compressed:
    how = {"strategy": "group", "group_size": size} if size else {"strategy": "channel"}
    return Compressed(layout, **({"num_bits": bits} | how | more))


def floats(strategy: str, **more: Any) -> Compressed:
    return Compressed("float-quantized", type="float", strategy=strategy, **more)


def nvfp4() -> Compressed:
    how = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}
    return Compressed("nvfp4-pack-quantized", type="float", num_bits=4, **how)


def microscaled(bits: int, layout: str) -> Compressed:
    how = {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}
    return Compressed(layout, type="float", num_bits=bits, **how)


def save_compressed_layers(name: str, layers: dict[str, tuple[Compressed, list[int]]]) -> None:
    save_layers(name, compressed_config([group for group, _ in layers.values()]), dict(layers))


def save_all_layers() -> None:
    """Each layer's name starts with the type of the blocks that it should get."""
    save_layers(
        "awq_layers",
        {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"},
        {
            "int4_g128.many_rows": (partial(awq, size=128), [160, 128]),
            "int4_g128.two_groups": (partial(awq, size=128), [32, 256]),
        },
    )
    save_layers(
        "gptq_v1_layers",
        {"quant_method": "gptq", "bits": 4, "group_size": 128},
        {
            "int4_g128.act_order": (partial(gptq, bits=4, size=128, act_order=True), [32, 256]),
            "q5_0.short_group": (partial(gptq, bits=4, size=64, act_order=True), [32, 96]),
            "int8_g32.by_row": (partial(gptq, bits=8, size=-1), [32, 64]),
            "q4_0.three_bits": (partial(gptq, bits=3, size=32), [32, 64]),
            "q4_0.two_bits": (partial(gptq, bits=2, size=16), [32, 64]),
        },
    )
    centred = partial(gptq, size=32, symmetric=True, version=2)
    save_layers(
        "gptq_v2_layers",
        {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": "gptq_v2"},
        {
            "q4_0.many_rows": (partial(centred, bits=4), [160, 32]),
            "q8_0.act_order": (partial(centred, bits=8, act_order=True), [32, 64]),
        },
    )
    save_compressed_layers(
        "compressed_layers",
        {
            "q4_0.group": (integers(4, 128), [5, 256]),
            "q4_0.channel": (integers(4), [7, 43]),
            "q8_0.packed": (integers(8, 32), [5, 64]),
            "q8_0.channel": (integers(8, layout="int-quantized"), [5, 96]),
            "q8_0.tensor": (integers(8, layout="int-quantized", strategy="tensor"), [5, 40]),
            "fp8.tensor": (floats("tensor"), [5, 48]),
            "fp8.channel": (floats("channel"), [5, 48]),
            "fp8_g32.channel": (floats("channel"), [5, 43]),
            "fp8_g32.group": (floats("group", group_size=32), [5, 96]),
            "fp8_g128.block": (floats("block", block_structure=[6, 128]), [15, 256]),
            "fp8_g32.microscaled": (microscaled(8, "mxfp8-quantized"), [5, 64]),
            "mxfp4.group": (microscaled(4, "mxfp4-pack-quantized"), [5, 64]),
        },
    )
    uneven = partial(integers, dtype=torch.float32, symmetric=False)
    block: Settings = {"layout": "int-quantized", "strategy": "block", "block_structure": [4, 32]}
    save_compressed_layers(
        "compressed_f32_layers",
        {
            "int4_g128.group": (uneven(4, 128), [11, 256]),
            "int4_g32.group": (uneven(4, 32), [11, 96]),
            "int4_g32.three_bits": (uneven(3, 32), [11, 96]),
            "int8_g32.packed": (uneven(8), [7, 50]),
            "int8_g32.block": (uneven(8, **block), [10, 64]),
        },
    )
    save_layers(
        "fp8_layers",
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        {
            "fp8_g128.two_groups": (partial(block_fp8, block=[128, 128]), [3, 256]),
            "fp8_g32.short_rows": (partial(block_fp8, block=[128, 128]), [131, 32]),
            "fp8_g32.short_columns": (partial(block_fp8, block=[128, 128]), [3, 136]),
            "fp8_g128.stacked": (partial(block_fp8, block=[128, 128]), [2, 3, 256]),
        },
    )


def save_all_models() -> None:
    sizes = {"hidden_size": 64, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 32}
    sizes |= {"num_hidden_layers": 1, "num_experts": 3, "moe_intermediate_size": 32}
    mixture = {"model_type": "qwen3_moe", "vocab_size": 37, "num_experts_per_tok": 2} | sizes
    config = {"bits": 4, "group_size": 32}
    save_model("awq", mixture, config | {"quant_method": "awq"}, lambda _: partial(awq, size=32))
    # An expert that saw no data keeps its order.
    save_model(
        "gptq",
        mixture,
        config | {"quant_method": "gptq", "desc_act": True},
        lambda name: partial(gptq, bits=4, size=32, act_order=".experts.1." not in name),
    )
    groups = {"q_proj": integers(4, 32), "k_proj": integers(8, layout="int-quantized")}
    groups |= {"v_proj": floats("channel"), "o_proj": integers(4), "experts": nvfp4()}
    save_model(
        "compressed",
        mixture | {"head_dim": 14},
        compressed_config(list(groups.values())),
        lambda name: next(group for word, group in groups.items() if word in name),
    )
    save_model(
        "fp8",
        MODELS["deepseek_v3"][0],
        {"quant_method": "fp8", "weight_block_size": [8, 16]},
        lambda _: partial(block_fp8, block=[8, 16]),
    )


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    save_all_layers()
    save_all_models()


if __name__ == "__main__":
    main()
