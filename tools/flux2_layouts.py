"""Writes FLUX.2's parts in the layouts that are published as single files."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import torch
from diffusers.loaders.single_file_utils import convert_flux2_transformer_checkpoint_to_diffusers
from safetensors.torch import save_file

Weights = dict[str, Any]

FINAL_MODULATION = "final_layer.adaLN_modulation.1"
OUTER = {
    "img_in": ["x_embedder"],
    "txt_in": ["context_embedder"],
    "time_in.in_layer": ["time_guidance_embed.timestep_embedder.linear_1"],
    "time_in.out_layer": ["time_guidance_embed.timestep_embedder.linear_2"],
    "double_stream_modulation_img.lin": ["double_stream_modulation_img.linear"],
    "double_stream_modulation_txt.lin": ["double_stream_modulation_txt.linear"],
    "single_stream_modulation.lin": ["single_stream_modulation.linear"],
    FINAL_MODULATION: ["norm_out.linear"],
    "final_layer.linear": ["proj_out"],
}
DUAL = {
    "img_attn.qkv": ["attn.to_q", "attn.to_k", "attn.to_v"],
    "img_attn.norm.query_norm": ["attn.norm_q"],
    "img_attn.norm.key_norm": ["attn.norm_k"],
    "img_attn.proj": ["attn.to_out.0"],
    "img_mlp.0": ["ff.linear_in"],
    "img_mlp.2": ["ff.linear_out"],
    "txt_attn.qkv": ["attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"],
    "txt_attn.norm.query_norm": ["attn.norm_added_q"],
    "txt_attn.norm.key_norm": ["attn.norm_added_k"],
    "txt_attn.proj": ["attn.to_add_out"],
    "txt_mlp.0": ["ff_context.linear_in"],
    "txt_mlp.2": ["ff_context.linear_out"],
}
SINGLE = {
    "linear1": ["attn.to_qkv_mlp_proj"],
    "linear2": ["attn.to_out"],
    "norm.query_norm": ["attn.norm_q"],
    "norm.key_norm": ["attn.norm_k"],
}


def bfl_layers(model: Any) -> dict[str, list[str]]:
    """Each of BFL's layers of a klein model, and those of diffusers that it stacks."""
    layers = dict(OUTER)
    for theirs, ours, names in [
        ("double_blocks", "transformer_blocks", DUAL),
        ("single_blocks", "single_transformer_blocks", SINGLE),
    ]:
        for i in range(len(getattr(model, ours))):
            for name, parts in names.items():
                layers[f"{theirs}.{i}.{name}"] = [f"{ours}.{i}.{part}" for part in parts]
    return layers


def join(layer: str, parts: list[Any]) -> Any:
    return torch.cat(parts[0].chunk(2)[::-1] if layer == FINAL_MODULATION else parts)


def from_bfl(weights: Weights) -> Weights:
    convert: Any = convert_flux2_transformer_checkpoint_to_diffusers
    return dict(convert(dict(weights)))


def to_bfl(model: Any) -> Weights:
    """Checked by diffusers' own converter, which must give the model back."""
    state = model.state_dict()
    weights = {
        layer + (".scale" if layer.endswith("_norm") else ".weight"): join(
            layer, [state[part + ".weight"] for part in parts]
        )
        for layer, parts in bfl_layers(model).items()
    }
    torch.testing.assert_close(from_bfl(weights), dict(state), rtol=0, atol=0)
    return weights


def vae_to_bfl(vae: Any) -> Weights:
    last = len(vae.config.block_out_channels) - 1
    rules: list[tuple[str, Any]] = [
        (r"^quant_conv", "encoder.quant_conv"),
        (r"^post_quant_conv", "decoder.post_quant_conv"),
        (r"conv_norm_out", "norm_out"),
        (r"conv_shortcut", "nin_shortcut"),
        (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
        (r"mid_block\.attentions\.0\.(group_|to_)", "mid.attn_1."),
        (r"attn_1\.out\.0", "attn_1.proj_out"),
        (r"down_blocks", "down"),
        (r"up_blocks\.(\d)", lambda m: f"up.{last - int(m[1])}"),
        (r"resnets", "block"),
        (r"samplers\.0", "sample"),
    ]
    weights = {}
    for name, value in vae.state_dict().items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        value = value[:, :, None, None] if value.ndim == 2 else value
        weights[name] = value.bfloat16() if value.is_floating_point() else value
    return weights


# Each writer leaves some layers dense, as published files do, and returns what its file stands for.


def is_packed(name: str, weight: Any) -> bool:
    return bool(weight.ndim == 2 and weight.shape[1] % 32 == 0 and "txt_attn.qkv" not in name)


def pack_fp8(weight: Any) -> tuple[Weights, Any]:
    scale = weight.abs().max() / 448
    values = (weight / scale).to(torch.float8_e4m3fn)
    return {"weight": values, "weight_scale": scale}, values.float() * scale


def pack_nvfp4(weight: Any) -> tuple[Weights, Any]:
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    rows = len(weight)
    blocks = weight.reshape(rows, -1, 16)
    overall = weight.abs().max() / (448 * 6)
    scales = (blocks.abs().amax(-1) / (6 * overall)).to(torch.float8_e4m3fn)
    steps = scales.float()[..., None] * overall
    codes = ((blocks.abs() / steps)[..., None] - magnitudes).abs().argmin(-1)
    meant = (magnitudes[codes] * blocks.sign() * steps).reshape(rows, -1)
    nibbles = (codes + 8 * (blocks < 0)).reshape(rows, -1).to(torch.uint8)

    # Tiles of 128 rows by 4 blocks, in which rows 32 apart are neighbours.
    padding = (0, -scales.shape[1] % 4, 0, -rows % 128)
    padded = torch.nn.functional.pad(scales.view(torch.uint8), padding)
    tiles = padded.reshape(len(padded) // 128, 4, 32, -1, 4).permute(0, 3, 2, 1, 4)
    stored = {
        "weight": nibbles[:, 0::2] << 4 | nibbles[:, 1::2],
        "weight_scale": tiles.reshape(padded.shape).contiguous().view(torch.float8_e4m3fn),
        "weight_scale_2": overall,
    }
    return stored, meant


def scaled_writer(pack: Callable[[Any], tuple[Weights, Any]]) -> Callable[[Weights, Path], Weights]:
    def write(weights: Weights, path: Path) -> Weights:
        stored, meant = {}, dict(weights)
        for name, weight in weights.items():
            if not is_packed(name, weight):
                stored[name] = weight.bfloat16()
                continue
            tensors, meant[name] = pack(weight)
            tensors["input_scale"] = torch.tensor(0.1)
            stored |= {name.removesuffix("weight") + key: value for key, value in tensors.items()}
        save_file(stored, path)
        return meant

    return write


def write_gguf(weights: Weights, path: Path) -> Weights:
    """As ComfyUI-GGUF's converter writes it, with no sizes in the metadata."""
    types = gguf.GGMLQuantizationType
    writer, meant = gguf.GGUFWriter(path, "flux"), {}
    for i, (name, weight) in enumerate(weights.items()):
        kind = types.BF16 if weight.ndim == 2 else types.F32
        if is_packed(name, weight):
            kind = (types.Q8_0, types.Q4_0, types.Q5_1)[i % 3]
        blocks = gguf.quantize(weight.numpy(), kind)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        meant[name] = torch.tensor(gguf.dequantize(blocks, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return meant


QUANTISED = {
    "fp8.safetensors": scaled_writer(pack_fp8),
    "nvfp4.safetensors": scaled_writer(pack_nvfp4),
    "mixed.gguf": write_gguf,
}
