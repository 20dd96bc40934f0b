"""Writes tests/fixtures/torch with torch.save: tensors of every kind, and other fixtures."""

import argparse
import json
import os
import re
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
OUT = FIXTURES / "torch"

Tensors = dict[str, torch.Tensor]


class RunsCode:
    """Whoever unpickles it makes a folder."""

    def __reduce__(self) -> tuple[Callable[[str], None], tuple[str]]:
        return os.mkdir, ("unpickled",)


def repack(name: str, compression: int) -> None:
    with (
        zipfile.ZipFile(OUT / "views.pt") as source,
        zipfile.ZipFile(OUT / name, "w", compression) as copy,
    ):
        for entry in source.namelist():
            copy.writestr(zipfile.ZipInfo(entry), source.read(entry), compression)


def write_views() -> None:
    base = torch.randn(4, 5, 6)
    tagged = torch.randn(3)
    tagged.__dict__["note"] = "an attribute"
    tensors: Tensors = {
        "whole": base,
        "tied": base,
        "row": base[2],
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1:, ::2, 3:],
        "expanded": torch.arange(5).expand(3, 5),
        "scalar": base[1, 2, 3],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(torch.randn(2, 2)),
        "tagged": tagged,
        "bool": base[0] > 0,
        "uint8": torch.tensor([0, 255, 7], dtype=torch.uint8),
    }
    for name in ("float64", "float16", "bfloat16", "int8", "int16", "int32", "int64"):
        tensors[name] = (base[0] * 40).to(getattr(torch, name)).T
    unusual = {"complex": torch.ones(2, dtype=torch.complex64), "sparse": torch.eye(2).to_sparse()}
    torch.save(tensors | unusual, OUT / "views.pt")
    torch.save(tensors | unusual, OUT / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(tensors | unusual, OUT / "protocol5.pt", pickle_protocol=5)
    repack("deflated.pt", zipfile.ZIP_DEFLATED)
    with mock.patch("zipfile.ZIP64_LIMIT", 50):  # The records of a file of over 4 GiB.
        repack("zip64.pt", zipfile.ZIP_STORED)
    dense = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}
    save_file(dense, OUT / "views.safetensors")

    unsigned = {
        name: torch.tensor([1, 65535], dtype=getattr(torch, name))
        for name in ("uint16", "uint32", "uint64")
    }
    torch.save(unsigned, OUT / "unsigned.pt")
    save_file(unsigned | {"int16": torch.tensor([-2, 3]).short()}, OUT / "unsigned.safetensors")


def write_nested() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3, affine=False))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 2)).sum().backward()
    optimizer.step()
    trainer = {
        "epoch": 3,
        "0": {"bias": torch.zeros(1)},
        "args": argparse.Namespace(rate=0.1, seed=2**70),
        "callback": RunsCode(),
        "state_dict": model.state_dict(),
        "optimizer_states": [optimizer.state_dict()],
        "ema": {"steps": [torch.tensor(7)]},
    }
    trainer["itself"] = trainer
    torch.save(trainer, OUT / "trainer.ckpt")
    torch.save(model, OUT / "module.pth")


def write_shards() -> None:
    source, folder = FIXTURES / "decoder/llama", OUT / "sharded"
    folder.mkdir()
    shutil.copy(source / "config.json", folder)
    tensors = load_file(source / "model.safetensors")
    places = {name: f"pytorch_model-0000{1 + i % 2}-of-00002.bin" for i, name in enumerate(tensors)}
    for shard in set(places.values()):
        torch.save({n: t for n, t in tensors.items() if places[n] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))


# From the names of transformers to Meta's, applied in order.
META_NAMES = [
    (r"^(tracker_model\.)+", "tracker."),
    (r"^tracker_neck\.fpn_layers", "detector.backbone.vision_backbone.sam2_convs"),
    (r"^detector_model\.", "detector."),
    (r"vision_encoder\.neck\.fpn_layers", "backbone.vision_backbone.convs"),
    (r"convs\.0\.scale_layers\.0", "convs.0.dconv_2x2_0"),
    (r"scale_layers\.0", "dconv_2x2"),
    (r"scale_layers\.2", "dconv_2x2_1"),
    (r"\.proj1", ".conv_1x1"),
    (r"\.proj2", ".conv_3x3"),
    (r"vision_encoder\.backbone", "backbone.vision_backbone.trunk"),
    (r"trunk\.embeddings\.position_embeddings", "trunk.pos_embed"),
    (r"trunk\.embeddings\.patch_embeddings\.projection", "trunk.patch_embed.proj"),
    (r"trunk\.layer_norm", "trunk.ln_pre"),
    (r"trunk\.layers", "trunk.blocks"),
    (r"\.attention\.o_proj", ".attn.proj"),
    (r"\.attention\.in_proj_", ".attn.qkv."),
    (r"^detector\.text_projection", "detector.backbone.language_backbone.resizer"),
    (r"text_encoder(\.text_model)?", "backbone.language_backbone.encoder"),
    (r"embeddings\.token_embedding", "token_embedding"),
    (r"embeddings\.position_embedding\.weight", "positional_embedding"),
    (r"encoder\.final_layer_norm", "encoder.ln_final"),
    (r"encoder\.encoder\.layers", "encoder.transformer.resblocks"),
    (r"(resblocks\.\d+)\.self_attn", r"\1.attn"),
    (r"(resblocks\.\d+)\.layer_norm", r"\1.ln_"),
    (r"(resblocks\.\d+)\.mlp\.fc1", r"\1.mlp.c_fc"),
    (r"(resblocks\.\d+)\.mlp\.fc2", r"\1.mlp.c_proj"),
    (r"geometry_encoder\.layers", "geometry_encoder.encode"),
    (r"geometry_encoder\.vision_layer_norm", "geometry_encoder.img_pre_norm"),
    (r"geometry_encoder\.prompt_layer_norm", "geometry_encoder.norm"),
    (r"geometry_encoder\.output_layer_norm", "geometry_encoder.encode_norm"),
    (r"detr_(en|de)coder", r"transformer.\1coder"),
    (r"^(detector\..*\d)\.cross_attn\.", r"\1.cross_attn_image."),
    (r"((?:encode|layers)\.\d+)\.mlp\.fc", r"\1.linear"),
    (r"vision_cross_attn_layer_norm", "norm1"),
    (r"self_attn_layer_norm", "norm2"),
    (r"mlp_layer_norm", "norm3"),
    (r"text_cross_attn_layer_norm", "catext_norm"),
    (r"vision_cross_attn", "cross_attn"),
    (r"text_cross_attn", "ca_text"),
    (r"decoder\.output_layer_norm", "decoder.norm"),
    (r"presence_layer_norm", "presence_token_out_norm"),
    (r"presence_head", "presence_token_head"),
    (r"box_head", "bbox_embed"),
    (r"box_rpb_embed", "boxRPB_embed"),
    (r"\.layer1\.", ".layers.0."),
    (r"\.layer2\.", ".layers.1."),
    (r"\.layer3\.", ".layers.2."),
    (r"dot_product_scoring", "dot_prod_scoring"),
    (r"text_mlp_out_norm", "prompt_mlp.out_norm"),
    (r"scoring\.text_(mlp|proj)", r"scoring.prompt_\1"),
    (r"query_proj", "hs_proj"),
    (r"^detector\.mask_decoder", "detector.segmentation_head"),
    (r"mask_embedder", "mask_predictor.mask_embed"),
    (r"(instance|semantic)_projection", r"\1_seg_head"),
    (r"prompt_cross_attn_norm", "cross_attn_norm"),
    (r"prompt_cross_attn", "cross_attend_prompt"),
    (r"^tracker\.(prompt_encoder|mask_decoder)", r"tracker.sam_\1"),
    (r"no_memory_embedding", "no_mem_embed"),
    (r"shared_embedding\.positional_embedding", "pe_layer.positional_encoding_gaussian_matrix"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"mlp\.proj_in", "mlp.lin1"),
    (r"mlp\.proj_out", "mlp.lin2"),
    (r"(prediction_head|score_head|mlps\.\d)\.layers\.0", r"\1.layers.1"),
    (r"\.proj_in\.", ".layers.0."),
    (r"\.proj_out\.", ".layers.2."),
    (r"\.layer_norm", ".norm"),
    (r"\.o_proj", ".out_proj"),
]


def write_sam3() -> None:
    tensors = load_file(FIXTURES / "sam3/published/model.safetensors")
    for name in [n for n in tensors if n.startswith("detector") and ".q_proj." in n]:
        parts = [tensors.pop(name.replace(".q_proj.", f".{part}_proj.")) for part in "qkv"]
        tensors[name.replace(".q_proj.", ".in_proj_")] = torch.cat(parts)
    meta: Tensors = {}
    for name, tensor in tensors.items():
        renamed = name
        for pattern, replacement in META_NAMES:
            renamed = re.sub(pattern, replacement, renamed)
        meta[renamed] = tensor
    trunk, prompts = "detector.backbone.vision_backbone.trunk.", "tracker.sam_prompt_encoder."
    table = meta[trunk + "pos_embed"]
    meta[trunk + "pos_embed"] = torch.cat([torch.ones_like(table[:, :1]), table], dim=1)
    meta[trunk + "blocks.0.attn.freqs_cis"] = torch.ones(4, dtype=torch.complex64)
    for i, row in enumerate(meta.pop(prompts + "point_embed.weight")):
        meta[f"{prompts}point_embeddings.{i}.weight"] = row[None]
    meta.pop("tracker.shared_image_embedding.positional_embedding", None)
    torch.save(meta, OUT / "sam3.pt")


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    write_views()
    write_nested()
    write_shards()
    write_sam3()


if __name__ == "__main__":
    main()
