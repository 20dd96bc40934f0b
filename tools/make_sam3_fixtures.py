"""Writes tests/fixtures/sam3: two tiny models with random weights, and what transformers makes of
them. "published" has the layout of facebook/sam3, and "plain" is a Sam3Model of other sizes."""

import copy
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw, ImageOps
from pycocotools import mask as coco
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers
from torchvision.transforms.v2.functional import resize

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/sam3"
SIDE, PATCH = 42, 6
GRID = SIDE // PATCH
KEPT = 26
VIT = {"model_type": "sam3_vit_model"}
# Only every so-manyth element of a large result is stored.
STRIDE = 5
WORDS = ["shoe", "person", "red", "visual", "the", "left"]
TEXTS = [
    "shoe",
    "  The RED\tshoes\n",
    "person's left-hand shoe, 2024!",
    "cafe\u0301 \u00c9T\u00c9 \u978b \U0001f45f",
    "a <|endoftext|> b",
]


def make_tokenizer() -> Any:
    """Each word is merged from the left, and ends in CLIP's mark."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges: list[Any] = []
    for word in WORDS:
        merges += [(word[:i], word[i]) for i in range(1, len(word) - 1)]
        merges.append((word[:-1], word[-1] + "</w>"))
    names = [*letters, *(letter + "</w>" for letter in letters), *map("".join, merges)]
    vocabulary = {name: i for i, name in enumerate([*names, "<|startoftext|>", "<|endoftext|>"])}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=merges)


def stack(width: int, heads: int, mlp: int, **more: object) -> dict[str, object]:
    return {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": mlp, **more}


def published_config(vocabulary: int) -> Any:
    """The window does not divide the grid, nor does the table of positions."""
    trunk = stack(48, 3, 64, num_hidden_layers=3, global_attn_indexes=[1], window_size=3)
    sizes = {"image_size": SIDE, "patch_size": PATCH, "pretrain_image_size": 4 * PATCH}
    vision = {
        "backbone_config": trunk | sizes | VIT,
        "fpn_hidden_size": 32,
        "backbone_feature_sizes": [[scale * GRID] * 2 for scale in (4, 2, 1)],
    }
    text = stack(24, 3, 40, num_hidden_layers=2, vocab_size=vocabulary, projection_dim=4)
    detector = {
        "vision_config": vision,
        "text_config": text | {"max_position_embeddings": 32, "hidden_act": "gelu"},
        "geometry_encoder_config": stack(32, 4, 20, num_layers=2, roi_size=3),
        "detr_encoder_config": stack(32, 2, 44, num_layers=2),
        "detr_decoder_config": stack(32, 2, 36, num_layers=3, num_queries=30),
        "mask_decoder_config": {"hidden_size": 32, "num_attention_heads": 4},
    }
    video_only = {
        "memory_attention_hidden_size": 32,
        "memory_attention_num_layers": 1,
        "memory_attention_feed_forward_hidden_size": 8,
        "memory_encoder_hidden_size": 32,
        "memory_encoder_output_channels": 8,
        "mask_downsampler_embed_dim": 32,
        "mask_downsampler_total_stride": 2,
        "memory_fuser_num_layers": 1,
        "memory_fuser_embed_dim": 32,
        "memory_fuser_intermediate_dim": 8,
    }
    tracker = {
        "vision_config": vision,
        "prompt_encoder_config": {"hidden_size": 32, "image_size": SIDE, "patch_size": PATCH},
        "mask_decoder_config": {
            "hidden_size": 32,
            "num_attention_heads": 2,
            "mlp_dim": 28,
            "iou_head_hidden_dim": 12,
            "dynamic_multimask_stability_thresh": 0.865,
        },
        "image_size": SIDE,
        **video_only,
    }
    return transformers.Sam3VideoConfig.from_dict(
        copy.deepcopy({"detector_config": detector, "tracker_config": tracker})
    )


def plain_config() -> Any:
    """The window divides the grid, as at the real size, and the trunk's epsilon matters."""
    trunk = stack(16, 2, 24, num_hidden_layers=2, global_attn_indexes=[1], window_size=2)
    sizes = {"image_size": 18, "patch_size": 3, "pretrain_image_size": 6, "layer_norm_eps": 0.01}
    config = {
        "vision_config": {"backbone_config": trunk | sizes | VIT, "fpn_hidden_size": 8},
        "text_config": stack(12, 2, 20, num_hidden_layers=1, vocab_size=50, projection_dim=4),
        "geometry_encoder_config": stack(8, 2, 12, num_layers=1),
        "detr_encoder_config": stack(8, 1, 10, num_layers=1),
        "detr_decoder_config": stack(8, 2, 14, num_layers=2, num_queries=5),
        "mask_decoder_config": {"hidden_size": 8, "num_attention_heads": 2},
    }
    return transformers.Sam3Config.from_dict(config)


def randomise(model: Any) -> Any:
    """Keeps activations near 1, leaves nothing at 0 or 1, and makes every weight exact in f16."""
    weights = model.state_dict()
    for name, weight in weights.items():
        noise = torch.randn_like(weight)
        if weight.dim() == 1:
            noise = 0.15 * noise + name.endswith("weight")
        elif "scale_layers" in name or "upscale_conv" in name:
            noise /= weight.shape[0] ** 0.5
        elif name.removesuffix("weight") + "bias" in weights or "projection" in name:
            noise /= weight[0].numel() ** 0.5
        weight.copy_(noise.half())
    return model.eval()


def save(folder: Path, **arrays: torch.Tensor) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array.numpy())


def save_case(folder: Path, inputs: dict[str, Any], outputs: Any, names: list[str]) -> None:
    save(folder / "inputs", **{k: v for k, v in inputs.items() if k != "pixel_values"})
    thinned = {
        name: outputs[name].flatten()[:: STRIDE if name == "pred_masks" else 1] for name in names
    }
    save(folder / "outputs", **thinned)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def detector_cases(model: Any, pixels: torch.Tensor, folder: Path) -> dict[str, Any]:
    """Returns the reference's own errors in 16 bits."""
    names = ["pred_masks", "pred_boxes", "pred_logits", "presence_logits"]
    trunk = model.vision_encoder.backbone
    grid = trunk.layer_norm(trunk.embeddings(pixels))
    hidden = trunk(pixels).last_hidden_state
    save(folder, pixel_values=pixels, last_hidden_state=hidden, hidden_states=grid)

    text = {
        "input_ids": torch.randint(0, model.config.text_config.vocab_size, (2, 9)),
        "attention_mask": (torch.arange(9) < torch.tensor([[4], [9]])).long(),
    }
    exact = model(pixel_values=pixels, **text)
    save_case(folder / "text", text, exact, names)

    # The whole image, one less than a cell wide, one over the edge, and one that is padding.
    boxes = [
        [[0.5, 0.5, 1, 1], [0.3, 0.6, 0.05, 0.5], [0.9, 0.1, 0.7, 0.6]],
        [[0.4, 0.45, 0.5, 0.2], [0.7, 0.8, 0.3, 0.35], [-10, -10, 0, 0]],
    ]
    labels = [[1, 0, 1], [0, 1, -10]]
    shown = text | {"input_boxes": torch.tensor(boxes), "input_boxes_labels": torch.tensor(labels)}
    save_case(folder / "examples", shown, model(pixel_values=pixels, **shown), names)

    errors = {}
    for precision, dtype in {"f16": torch.float16, "bf16": torch.bfloat16}.items():
        narrow = copy.deepcopy(model)
        for weight in narrow.parameters():  # As from_pretrained does, this spares the buffers.
            weight.data = weight.data.to(dtype)
        rounded = narrow(pixel_values=pixels.to(dtype), **text)
        errors[precision] = {name: relative_error(rounded[name], exact[name]) for name in names[:3]}
        rounded_hidden = narrow.vision_encoder.backbone(pixels).last_hidden_state
        errors[precision]["last_hidden_state"] = relative_error(rounded_hidden, hidden)
    return errors


def load_tracker(folder: Path) -> Any:
    """Sam3TrackerModel adds the no-memory embedding to its neck's last level, which it discards.
    Without that level it agrees with Sam3TrackerVideoModel, and with Meta."""
    kind: Any = transformers.Sam3TrackerModel
    tracker, loading = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not loading["missing_keys"]
    del tracker.vision_encoder.neck.fpn_layers[3]
    return tracker


def interactive_cases(tracker: Any, pixels: torch.Tensor, folder: Path) -> None:
    names = ["pred_masks", "iou_scores", "object_score_logits"]
    points = {
        "input_points": SIDE * torch.rand(2, 3, 4, 2),
        "input_labels": torch.tensor([1, 0, 1, -10, 1, -1]).repeat(4).view(2, 3, 4),
    }
    boxes = {"input_boxes": SIDE * torch.rand(2, 3, 4)}
    masks = {"input_masks": 4 * torch.randn(2, 1, 4 * GRID, 4 * GRID)}
    cases = {"points": points, "boxes": boxes, "masks": masks, "all": points | boxes | masks}
    for name, inputs in cases.items():
        save_case(folder / name, inputs, tracker(pixel_values=pixels, **inputs), names)

    many = {"input_boxes": SIDE * torch.rand(2, 6, 4)}
    single = tracker(pixel_values=pixels, multimask_output=False, **many)
    best = tracker(pixel_values=pixels, **many).iou_scores.amax(-1, keepdim=True)
    fell_back = single.iou_scores == best
    assert fell_back.any() and not fell_back.all(), "the case must hold stable and unstable masks"
    save_case(folder / "single", many, single, names)


def draw_photo(path: Path) -> Image.Image:
    """Stored on its side, as a camera would. Returns it as it is displayed."""
    y, x = np.mgrid[:97, :70]
    photo = Image.fromarray(np.stack([3 * x, 2 * y, 250 - x - y], -1).astype(np.uint8))
    ImageDraw.Draw(photo).ellipse((8, 12, 40, 50), "red")
    ImageDraw.Draw(photo).rectangle((30, 60, 62, 88), "white")
    exif = Image.Exif()
    exif[0x112] = 6
    photo.save(path, exif=exif)
    return ImageOps.exif_transpose(Image.open(path))


def rle(mask: torch.Tensor) -> str:
    return str(coco.encode(np.asfortranarray(mask.numpy().astype(np.uint8)))["counts"].decode())


def best_first(scores: torch.Tensor, masks: torch.Tensor, boxes: Any) -> list[dict[str, Any]]:
    return [
        {"score": float(scores[i]), "box": list(map(float, boxes[i])), "counts": rle(masks[i])}
        for i in scores.argsort(descending=True).tolist()
    ]


def detected(model: Any, processor: Any, photo: Image.Image, **prompt: Any) -> dict[str, Any]:
    """With a threshold halfway between two scores."""
    outputs = model(**processor(images=photo, return_tensors="pt", **prompt))
    scores = (outputs.pred_logits.sigmoid() * outputs.presence_logits.sigmoid())[0]
    threshold = float(scores.sort(descending=True).values[KEPT - 1 : KEPT + 1].mean())
    [found] = processor.post_process_instance_segmentation(
        outputs, threshold=threshold, target_sizes=[(photo.height, photo.width)]
    )
    objects = best_first(found["scores"], found["masks"], found["boxes"])
    return {"threshold": threshold, "objects": objects}


def selected(tracker: Any, images: Any, photo: Image.Image, prompt: Any, **more: Any) -> Any:
    processor: Any = transformers.Sam3TrackerProcessor(images)
    inputs = processor(images=photo, return_tensors="pt", **prompt)
    outputs = tracker(**inputs, **more)
    masks = processor.post_process_masks(outputs.pred_masks, inputs["original_sizes"])[0][0]
    sizes = [coco.toBbox({"size": list(mask.shape), "counts": rle(mask)}) for mask in masks]
    boxes = [(x, y, x + width, y + height) for x, y, width, height in sizes]
    return {"objects": best_first(outputs.iou_scores[0, 0], masks, boxes)}


def photo_cases(model: Any, tracker: Any, tokenizer: Any, folder: Path) -> dict[str, Any]:
    photo = draw_photo(folder / "photo.jpg")
    rough = Image.new("L", photo.size)
    ImageDraw.Draw(rough).ellipse((45, 5, 88, 42), 255)
    rough.save(folder / "rough.png")
    small = resize(torch.from_numpy(np.array(rough))[None, None], [4 * GRID] * 2)

    images = transformers.Sam3ImageProcessor(size={"height": SIDE, "width": SIDE})
    processor = transformers.Sam3Processor(images, tokenizer)
    examples = {
        "input_boxes": [[[47, 8, 85, 40], [9, 30, 37, 62]]],
        "input_boxes_labels": [[1, 0]],
    }
    points = {"input_points": [[[[66, 24], [20, 45]]]], "input_labels": [[[1, 0]]]}
    box = {"input_boxes": [[[47, 8, 85, 40]]]}
    return {
        "shoe": detected(model, processor, photo, text="shoe"),
        "the red person": detected(model, processor, photo, text="the red person"),
        "shoe with examples": detected(model, processor, photo, text="shoe", **examples),
        "examples": detected(model, processor, photo, **examples),
        "points": selected(tracker, images, photo, points),
        "box": selected(tracker, images, photo, box, multimask_output=False),
        "points and box": selected(tracker, images, photo, points | box),
        "mask": selected(tracker, images, photo, {}, input_masks=small / 255 * 20 - 10),
    }


def write_published(folder: Path) -> None:
    tokenizer = make_tokenizer()
    video = randomise(transformers.Sam3VideoModel(published_config(len(tokenizer))))
    copy.deepcopy(video).half().save_pretrained(folder)
    # save_pretrained repeats this prefix, which the published file does not.
    path = folder / "model.safetensors"
    twice, once = "tracker_model.tracker_model.", "tracker_model."
    weights = {name.replace(twice, once): w.clone() for name, w in load_file(path).items()}
    save_file(weights, path, {"format": "pt"})
    tokenizer.save_pretrained(folder)
    compact = json.dumps(json.loads((folder / "tokenizer.json").read_text()))
    (folder / "tokenizer.json").write_text(compact)

    pixels, tracker = torch.randn(2, 3, SIDE, SIDE), load_tracker(folder)
    errors = detector_cases(video.detector_model, pixels, folder / "expected")
    interactive_cases(tracker, pixels, folder / "expected")
    ids = [tokenizer(text).input_ids for text in TEXTS]
    results = {
        "errors": errors,
        "tokens": [
            {"text": text, "ids": row, "decoded": tokenizer.decode(row, skip_special_tokens=True)}
            for text, row in zip(TEXTS, ids, strict=True)
        ],
        "photo": photo_cases(video.detector_model, tracker, tokenizer, folder.parent),
    }
    (folder / "expected/results.json").write_text(json.dumps(results))


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    write_published(FOLDER / "published")
    plain = randomise(transformers.Sam3Model(plain_config()))
    plain.save_pretrained(FOLDER / "plain")
    detector_cases(plain, torch.randn(2, 3, 18, 18), FOLDER / "plain/expected")


if __name__ == "__main__":
    main()
