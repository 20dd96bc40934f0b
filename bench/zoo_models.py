"""Models that are not built in, at their real sizes and with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from bench.pytorch import random_model
from bench.rows import need

Inputs = Callable[[int], tuple[torch.Tensor, ...]]  # For a batch size.
Forward = Callable[..., Any]


class Applied(torch.nn.Module):
    """A model that is called in a given way, and so gives one tensor."""

    def __init__(self, model: Any, call: Forward) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


@dataclass(frozen=True)
class Model:
    title: str
    make: Callable[[], Any]
    inputs: Inputs
    call: Forward = lambda model, *inputs: model(*inputs)
    # The older exporter is much the faster, but fails on most transformers.
    needs_dynamo: bool = False

    def build(self, device: str, stored: str) -> Any:
        """In f32, with weights that are exact in `stored`."""
        torch.manual_seed(0)
        model = Applied(random_model(self.make, "cpu", stored), self.call).to(device)
        norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        if norms:
            # Without statistics of real activations, an untrained network's values fade to nothing.
            for norm in norms:
                norm.train().momentum = 1.0
            model(*(x.to(device) for x in self.inputs(4)))
        return model.eval()


def noise(*shapes: tuple[int, ...]) -> Inputs:
    return lambda batch: tuple(torch.randn(batch, *shape) for shape in shapes)


def tokens(count: int) -> Inputs:
    return lambda batch: (torch.randint(1, 30000, (batch, count)),)


def image(side: int = 224) -> Inputs:
    return noise((3, side, side))


def first(model: Any, x: torch.Tensor) -> Any:
    return model(x)[0]


def timm(title: str, name: str, side: int = 224) -> Model:
    return Model(title, lambda: need("timm").create_model(name), image(side))


def torchvision(name: str, **options: Any) -> Callable[[], Any]:
    return lambda: need("torchvision").models.get_model(name, **options)


def transformers(title: str, kind: str, inputs: Inputs, **config: Any) -> Model:
    def make() -> Any:
        architecture = getattr(need("transformers"), kind)
        return architecture(architecture.config_class(**config))

    return Model(title, make, inputs, first, needs_dynamo=True)


def diffusers(kind: str, **config: Any) -> Callable[[], Any]:
    return lambda: getattr(need("diffusers"), kind)(**config)


def denoise(model: Any, x: torch.Tensor, *, labelled: bool = False) -> Any:
    step = torch.full(x.shape[:1], 7, device=x.device)
    return model(x, step, **({"class_labels": step} if labelled else {})).sample


SMALL = {"hidden_size": 384, "intermediate_size": 1536}
MODELS = {
    "resnet50": timm("ResNet-50", "resnet50"),
    "resnext50": timm("ResNeXt-50", "resnext50_32x4d"),
    "regnety": timm("RegNetY-1.6GF", "regnety_016"),
    "densenet": timm("DenseNet-121", "densenet121"),
    "inception": timm("Inception v3", "inception_v3", 299),
    "mobilenetv3-large": timm("MobileNetV3 large", "mobilenetv3_large_100"),
    "efficientnet": timm("EfficientNet-B0", "efficientnet_b0"),
    "ghostnet": timm("GhostNet", "ghostnet_100"),
    "convnext-tiny": timm("ConvNeXt tiny", "convnext_tiny"),
    "convnextv2": timm("ConvNeXtV2 atto", "convnextv2_atto"),
    "mobilevit": timm("MobileViT small", "mobilevit_s", 256),
    "vit": timm("ViT base", "vit_base_patch16_224"),
    "swin-timm": timm("Swin tiny, timm's", "swin_tiny_patch4_window7_224"),
    "swin-torchvision": Model("Swin tiny, torchvision's", torchvision("swin_t"), image()),
    "resnet18": Model("ResNet-18", torchvision("resnet18"), image()),
    "mobilenetv2": Model("MobileNetV2", torchvision("mobilenet_v2"), image()),
    "mobilenetv3-small": Model("MobileNetV3 small", torchvision("mobilenet_v3_small"), image()),
    "shufflenet": Model("ShuffleNetV2", torchvision("shufflenet_v2_x1_0"), image()),
    "lraspp": Model(
        "LR-ASPP, 512x512",
        torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
        image(512),
        lambda model, x: model(x)["out"],
    ),
    "bert": transformers("BERT base, 256 tokens", "BertModel", tokens(256)),
    "minilm": transformers(
        "MiniLM, 128 tokens", "BertModel", tokens(128), num_hidden_layers=6, **SMALL
    ),
    "t5": transformers("T5 small encoder, 256 tokens", "T5EncoderModel", tokens(256)),
    "gpt2": transformers("GPT-2, 128 tokens", "GPT2Model", tokens(128), use_cache=False),
    "wav2vec2": transformers("wav2vec2 base, 3 s", "Wav2Vec2Model", noise((48000,))),
    "segformer": transformers(
        "SegFormer-B0, 256x256", "SegformerForSemanticSegmentation", image(256), num_labels=150
    ),
    "unet": Model(
        "DDPM's U-Net, 32x32",
        diffusers("UNet2DModel", block_out_channels=(128, 256, 256, 256)),
        image(32),
        denoise,
    ),
    "dit": Model(
        "DiT-S/2",
        diffusers(
            "DiTTransformer2DModel", num_attention_heads=6, attention_head_dim=64, num_layers=12
        ),
        noise((4, 32, 32)),
        partial(denoise, labelled=True),
        needs_dynamo=True,
    ),
    "taesd": Model(
        "Tiny autoencoder, decoding 256x256",
        diffusers("AutoencoderTiny"),
        noise((4, 32, 32)),
        lambda model, x: model.decode(x).sample,
    ),
}


def pyramid(_model: Any, x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, *(functional.max_pool2d(x, k, 1, k // 2) for k in (5, 9, 13))], 1)


OPERATORS = {
    "max-pools": Model(
        "Max pools of 5, 9 and 13", torch.nn.Identity, noise((512, 20, 20)), pyramid
    ),
    "grid-sample": Model(
        "grid_sample",
        torch.nn.Identity,
        noise((32, 128, 128), (128, 128, 2)),
        lambda _, x, grid: functional.grid_sample(x, grid / 2, align_corners=False),
    ),
    "embedding-mean": Model(
        "An embedding and a mean",
        partial(torch.nn.Embedding, 30000, 256),
        lambda batch: tokens(128)(64 * batch),
        lambda model, ids: model(ids).mean(1),
    ),
    "upsampling": Model(
        "Bilinear upsampling",
        torch.nn.Identity,
        noise((64, 64, 64)),
        lambda _, x: functional.interpolate(x, scale_factor=4, mode="bilinear"),
    ),
}
