"""Small models with random weights, each with inputs whose sizes grow with a step."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Inputs = Callable[[int], dict[str, Any]]
Case = tuple[Any, Inputs]


def images(name: str = "x", size: int = 64, growth: int = 32) -> Inputs:
    return lambda step: {
        name: torch.randn(2 + step, 3, size + growth * step, size + growth * (step + 1))
    }


def tokens(step: int, name: str = "input_ids", length: int = 9) -> dict[str, Any]:
    ids = torch.randint(4, 90, (2 + step, length + 3 * step))
    mask = torch.ones_like(ids)
    mask[0, -2:] = 0
    return {name: ids, name.replace("input_ids", "attention_mask"): mask}


class Calling(torch.nn.Module):  # type: ignore[misc]
    """A model that is called in some other way, with the one input `x`."""

    def __init__(self, model: Any, call: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: Any) -> Any:
        return self.call(self.model, x)


# ---- timm and torchvision ----


def timm_model(name: str, size: int = 64, growth: int = 32, **options: Any) -> Case:
    import timm

    return timm.create_model(name, num_classes=10, **options), images("x", size, growth)


def vision_model(name: str, size: int = 64, growth: int = 32, **options: Any) -> Case:
    from torchvision import models

    model = models.get_model(name, num_classes=10, **options)
    argument = next(iter(inspect.signature(model.forward).parameters))
    return model, images(argument, size, growth)


def detection_heads(name: str, size: int, growth: int) -> Case:
    """Their own post-processing branches on data, which torch.export does not take."""
    model, _ = vision_model(name, weights_backbone=None)
    heads = Calling(model, lambda m, x: m.head(list(m.backbone(x).values())))
    return heads, images("x", size, growth)


def region_detector() -> Case:
    """Faster R-CNN's stages: proposals, suppression, RoI align and a head."""
    from torchvision import ops
    from torchvision.models.detection.image_list import ImageList

    def detect(model: Any, x: Any) -> Any:
        features = model.backbone(x[:1])
        levels = list(features.values())
        scores, deltas = model.rpn.head(levels)
        anchors = model.rpn.anchor_generator(ImageList(x[:1], [x.shape[-2:]]), levels[:1] * 3)[0]
        scores = scores[0].permute(0, 2, 3, 1).flatten()
        offsets = deltas[0].permute(0, 2, 3, 1).reshape(-1, 4)
        boxes = model.rpn.box_coder.decode_single(offsets, anchors[: scores.shape[0]])
        best = scores.topk(20)
        boxes = boxes[best.indices]
        boxes = ops.clip_boxes_to_image(boxes[ops.nms(boxes, best.values, 0.7)], x.shape[-2:])
        pooled = ops.roi_align(features["0"], [boxes], 7, 1 / 32, 2)
        return boxes, model.roi_heads.box_predictor(model.roi_heads.box_head(pooled))

    model, _ = vision_model("fasterrcnn_mobilenet_v3_large_fpn", weights_backbone=None)
    return Calling(model, detect), images("x", 96)


# ---- transformers ----

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4,
        "intermediate_size": 48, "pad_token_id": 0}  # fmt: skip
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
SEQ2SEQ = {"vocab_size": 99, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1,
           "encoder_attention_heads": 4, "decoder_attention_heads": 4, "encoder_ffn_dim": 48,
           "decoder_ffn_dim": 48, "use_cache": False, "pad_token_id": 0}  # fmt: skip
VISION = {key: TEXT[key] for key in list(TEXT)[1:5]} | {"image_size": 32, "patch_size": 8}
SPEECH = TEXT | {"conv_dim": (16, 16, 16), "conv_stride": (5, 2, 2), "conv_kernel": (10, 3, 2),
                 "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}  # fmt: skip


def hub_model(kind: str, head: str, inputs: Inputs, config: dict[str, Any], **more: Any) -> Case:
    import transformers

    auto = getattr(transformers, "AutoModel" + head)
    return auto.from_config(transformers.AutoConfig.for_model(kind, **config | more)), inputs


def encoder(kind: str, **more: Any) -> Case:
    return hub_model(kind, "", tokens, TEXT, **more)


def decoder(kind: str, config: dict[str, Any] = DECODER, **more: Any) -> Case:
    return hub_model(kind, "ForCausalLM", tokens, config, **more)


def seq2seq(kind: str, config: dict[str, Any] = SEQ2SEQ, **more: Any) -> Case:
    def inputs(step: int) -> dict[str, Any]:
        return tokens(step) | tokens(step, "decoder_input_ids", 7)

    return hub_model(kind, "ForSeq2SeqLM", inputs, config, **more)


def vision(
    kind: str,
    head: str = "",
    size: int = 32,
    growth: int = 0,
    config: dict[str, Any] = VISION,
    **more: Any,
) -> Case:
    return hub_model(kind, head, images("pixel_values", size, growth), config, **more)


def speech(kind: str, **more: Any) -> Case:
    def inputs(step: int) -> dict[str, Any]:
        return {"input_values": torch.randn(2 + step, 800 + 130 * step)}

    return hub_model(kind, "ForCTC", inputs, SPEECH, **more)


def whisper() -> Case:
    def inputs(step: int) -> dict[str, Any]:
        return {"input_features": torch.randn(2 + step, 80, 60)} | tokens(step, "decoder_input_ids")

    return hub_model("whisper", "ForSpeechSeq2Seq", inputs, SEQ2SEQ, max_source_positions=30)


def clip() -> Case:
    def inputs(step: int) -> dict[str, Any]:
        return tokens(step) | images("pixel_values", 32, 0)(step + 2)

    return hub_model("clip", "", inputs, {"text_config": TEXT, "vision_config": VISION})


def detector(kind: str, growth: int = 32, **more: Any) -> Case:
    import transformers

    stages = ["stage4"] if kind == "detr" else ["stage2", "stage3", "stage4"]
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 32, 32], depths=[1] * 4, out_features=stages
    )
    config = {key: SEQ2SEQ[key] for key in list(SEQ2SEQ)[1:8]} | {"num_queries": 5}
    return vision(kind, "ForObjectDetection", 96, growth, config, backbone_config=backbone, **more)


# ---- diffusers ----


def diffusion(name: str, inputs: Inputs, **config: Any) -> Case:
    import diffusers

    return getattr(diffusers, name)(**config), inputs


def latents(name: str = "sample", text: int = 0, growth: int = 8, **widths: int) -> Inputs:
    def inputs(step: int) -> dict[str, Any]:
        batch, size = 2 + step, 16 + growth * step
        given = {name: torch.randn(batch, 4, size, size), "timestep": torch.rand(batch) * 100}
        if text:
            given["encoder_hidden_states"] = torch.randn(batch, 7 + step, text)
        return given | {key: torch.randn(batch, width) for key, width in widths.items()}

    return inputs


def flux_inputs(step: int) -> dict[str, Any]:
    batch, places, words = 2 + step, 12 + 4 * step, 7 + step
    return {
        "hidden_states": torch.randn(batch, places, 4),
        "encoder_hidden_states": torch.randn(batch, words, 16),
        "pooled_projections": torch.randn(batch, 16),
        "timestep": torch.rand(batch),
        "img_ids": torch.rand(places, 3) * 8,
        "txt_ids": torch.zeros(words, 3),
    }


def labelled(step: int) -> dict[str, Any]:
    return latents("hidden_states", growth=0)(step) | {"class_labels": torch.arange(2 + step)}


UNET = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}
VAE = UNET | {
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
}
DIT = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 16, "in_channels": 4}
EXPERTS: dict[str, Any] = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
ONE_EACH: dict[str, Any] = {"depths": (1, 1, 1, 1)}

ARCHITECTURES: dict[str, Callable[[], Case]] = {
    "timm/resnet": partial(timm_model, "resnet10t"),
    "timm/resnest": partial(timm_model, "resnest14d"),
    "timm/efficientnet": partial(timm_model, "test_efficientnet"),
    "timm/tf_mobilenetv3": partial(timm_model, "tf_mobilenetv3_small_minimal_100", growth=0),
    "timm/convnextv2": partial(timm_model, "convnextv2_atto", **ONE_EACH),
    "timm/nfnet": partial(timm_model, "test_nfnet"),
    "timm/ghostnet": partial(timm_model, "ghostnet_050"),
    "timm/vit": partial(timm_model, "vit_tiny_patch16_224", depth=2, dynamic_img_size=True),
    "timm/eva02": partial(timm_model, "eva02_tiny_patch14_224", 56, 0, depth=2, img_size=56),
    "timm/beit": partial(
        timm_model, "beit_base_patch16_224", 64, 0, depth=1, img_size=64, embed_dim=96
    ),
    "timm/swin": partial(
        timm_model,
        "swin_tiny_patch4_window7_224",
        112,
        0,
        img_size=112,
        depths=(2, 1, 1, 1),
        embed_dim=24,
    ),
    "timm/xcit": partial(timm_model, "xcit_nano_12_p16_224", depth=2),
    "timm/mixer": partial(timm_model, "mixer_s32_224", 64, 0, img_size=64),
    "timm/poolformer": partial(timm_model, "poolformer_s12"),
    "timm/pvt": partial(timm_model, "pvt_v2_b0", **ONE_EACH),
    "timm/mobilevit": partial(timm_model, "mobilevit_xxs", 128, 0),
    "timm/levit": partial(timm_model, "levit_128s", 224, 0, depth=(1, 1, 1)),
    "timm/edgenext": partial(timm_model, "edgenext_xx_small"),
    "torchvision/alexnet": partial(vision_model, "alexnet", 224, 0),
    "torchvision/squeezenet": partial(vision_model, "squeezenet1_1"),
    "torchvision/shufflenet": partial(vision_model, "shufflenet_v2_x0_5"),
    "torchvision/googlenet": partial(
        vision_model, "googlenet", aux_logits=False, init_weights=False
    ),
    "torchvision/regnet": partial(vision_model, "regnet_y_400mf"),
    "torchvision/vit": partial(vision_model, "vit_b_32", 64, 0, image_size=64),
    "torchvision/lraspp": partial(vision_model, "lraspp_mobilenet_v3_large", weights_backbone=None),
    "torchvision/deeplabv3": partial(
        vision_model, "deeplabv3_mobilenet_v3_large", weights_backbone=None
    ),
    "torchvision/ssdlite": partial(detection_heads, "ssdlite320_mobilenet_v3_large", 160, 0),
    "torchvision/retinanet": partial(detection_heads, "retinanet_resnet50_fpn", 160, 32),
    "torchvision/faster_rcnn": region_detector,
    "transformers/bert": partial(encoder, "bert"),
    "transformers/roberta": partial(encoder, "roberta"),
    "transformers/deberta": partial(
        encoder,
        "deberta-v2",
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=8,
    ),
    "transformers/mpnet": partial(encoder, "mpnet"),
    "transformers/modernbert": partial(encoder, "modernbert", local_attention=4),
    "transformers/convbert": partial(encoder, "convbert", embedding_size=32),
    "transformers/fnet": partial(
        hub_model, "fnet", "", lambda step: {"input_ids": tokens(step)["input_ids"]}, TEXT
    ),
    "transformers/gpt2": partial(decoder, "gpt2", TEXT, use_cache=False),
    "transformers/llama": partial(decoder, "llama"),
    "transformers/qwen3": partial(decoder, "qwen3"),
    "transformers/gemma2": partial(decoder, "gemma2", sliding_window=4),
    "transformers/phi3": partial(decoder, "phi3"),
    "transformers/gpt_neox": partial(decoder, "gpt_neox", TEXT, use_cache=False),
    "transformers/bloom": partial(decoder, "bloom", TEXT, use_cache=False),
    "transformers/opt": partial(
        decoder, "opt", TEXT, use_cache=False, ffn_dim=48, word_embed_proj_dim=32
    ),
    "transformers/lfm2": partial(decoder, "lfm2", layer_types=["conv", "full_attention"]),
    "transformers/mixtral": partial(decoder, "mixtral", num_local_experts=4),
    "transformers/qwen3_moe": partial(decoder, "qwen3_moe", **EXPERTS),
    "transformers/gpt_oss": partial(
        decoder, "gpt_oss", num_local_experts=4, num_experts_per_tok=2, sliding_window=4
    ),
    "transformers/deepseek_v3": partial(
        decoder,
        "deepseek_v3",
        TEXT,
        use_cache=False,
        num_key_value_heads=4,
        n_routed_experts=4,
        n_group=2,
        topk_group=1,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
        first_k_dense_replace=1,
        kv_lora_rank=16,
        q_lora_rank=16,
    ),
    "transformers/t5": partial(
        seq2seq,
        "t5",
        {
            "vocab_size": 99,
            "d_model": 32,
            "d_kv": 8,
            "d_ff": 48,
            "num_layers": 1,
            "use_cache": False,
        },
    ),
    "transformers/bart": partial(seq2seq, "bart"),
    "transformers/whisper": whisper,
    "transformers/wav2vec2": partial(speech, "wav2vec2"),
    "transformers/wavlm": partial(speech, "wavlm"),
    "transformers/conformer": partial(speech, "wav2vec2-conformer"),
    "transformers/clip": clip,
    "transformers/dinov2": partial(vision, "dinov2", "", 48, 16),
    "transformers/siglip": partial(vision, "siglip_vision_model"),
    "transformers/segformer": partial(
        vision, "segformer", "ForSemanticSegmentation", 64, 32, {}, depths=[1] * 4
    ),
    "transformers/yolos": partial(
        vision, "yolos", "ForObjectDetection", 48, 16, image_size=[32, 32]
    ),
    "transformers/detr": partial(detector, "detr"),
    "transformers/deformable_detr": partial(detector, "deformable_detr", 0, decoder_layers=2),
    "diffusers/unet": partial(
        diffusion,
        "UNet2DModel",
        latents(),
        in_channels=4,
        **UNET,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    ),
    "diffusers/unet_with_text": partial(
        diffusion,
        "UNet2DConditionModel",
        latents(text=16),
        cross_attention_dim=16,
        **UNET,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    ),
    "diffusers/vae": partial(diffusion, "AutoencoderKL", images("sample", 16, 8), **VAE),
    "diffusers/vq": partial(diffusion, "VQModel", images("sample", 16, 8), **VAE),
    "diffusers/dit": partial(diffusion, "DiTTransformer2DModel", labelled, sample_size=16, **DIT),
    "diffusers/sd3": partial(
        diffusion,
        "SD3Transformer2DModel",
        latents("hidden_states", 16, pooled_projections=16),
        **DIT,
        joint_attention_dim=16,
        caption_projection_dim=32,
        pooled_projection_dim=16,
        out_channels=4,
    ),
    "diffusers/flux": partial(
        diffusion,
        "FluxTransformer2DModel",
        flux_inputs,
        **DIT,
        num_single_layers=1,
        joint_attention_dim=16,
        pooled_projection_dim=16,
        axes_dims_rope=(4, 4, 8),
    ),
}
