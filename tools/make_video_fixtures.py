"""Writes tests/fixtures/video: a drawn clip, a tiny SAM 2 and a tiny SAM 3 with random weights, and
what transformers tracks with them. Run it with the project's root on PYTHONPATH."""

import collections
import copy
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from make_sam3_fixtures import make_tokenizer, published_config, randomise, rle, save
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from sam_video import (
    CpuKernels,
    Objects,
    complete_sam3,
    sam2_processor,
    track_phrases,
    track_prompts,
)

from bench.suites.video import conditioned_features, memory_inputs

TRANSFORMERS: Any = transformers
FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/video"
WIDTH, HEIGHT, FRAMES, SHORT = 44, 30, 22, 5
SAM2_SIDE, CHANNELS = 128, 16
# At this size, no pixel of a stretched mask is exactly on its edge, where rounding would decide.
SIDE, PATCH = 84, 12
SAM2_SEED, SAM3_SEED = 5, 6  # With these, masks are of middling size, and each rule applies.
PHRASES = ["shoe", "the red person"]
MEMORY = {
    "memory_attention_hidden_size": 32,
    "memory_attention_num_layers": 2,
    "memory_attention_feed_forward_hidden_size": 24,
    "memory_encoder_hidden_size": 32,
    "memory_encoder_output_channels": CHANNELS,
    "mask_downsampler_embed_dim": 32,
    "mask_downsampler_stride": 4,
    "mask_downsampler_total_stride": 16,
    "memory_fuser_num_layers": 2,
    "memory_fuser_embed_dim": 32,
    "memory_fuser_intermediate_dim": 20,
}
# Random masks overlap more than real ones do, and the clip is short.
RULES = {
    "low_res_mask_size": 28,
    "det_nms_thresh": 0.5,
    "assoc_iou_thresh": 0.2,
    "trk_assoc_iou_thresh": 0.25,
    "high_iou_thresh": 0.25,
    "high_conf_thresh": 0.02,
    "suppress_overlapping_based_on_recent_occlusion_threshold": 0.2,
    "hotstart_delay": 6,
    "hotstart_unmatch_thresh": 3,
    "hotstart_dup_thresh": 4,
    "recondition_every_nth_frame": 2,
    "fill_hole_area": 3,
    "max_num_objects": 7,
}


def draw_clip() -> Any:
    frames = []
    (FOLDER / "clip").mkdir(parents=True)
    for t in range(FRAMES):
        frame = Image.new("RGB", (WIDTH, HEIGHT), (10 * t, 90, 200 - 8 * t))
        ImageDraw.Draw(frame).ellipse((2 * t, 4, 2 * t + 14, 18), "red")
        ImageDraw.Draw(frame).rectangle((32 - t, 12, 42 - t, 26), "white")
        frame.save(FOLDER / f"clip/{t}.png")
        frames.append(np.array(frame))
    return np.stack(frames)


def narrow_memory(tracker: Any) -> None:
    """The reference fixes these at 64 channels, whatever the config says."""
    for layer in tracker.memory_attention.layers:
        layer.cross_attn_image.k_proj = torch.nn.Linear(CHANNELS, 32)
        layer.cross_attn_image.v_proj = torch.nn.Linear(CHANNELS, 32)


def sharpen(tracker: Any) -> None:
    """Otherwise attention is nearly even, and it hardly matters which memories are there."""
    for layer in tracker.memory_attention.layers:
        layer.cross_attn_image.q_proj.weight *= 4
        layer.cross_attn_image.o_proj.weight *= 2
    tracker.mask_decoder.pred_obj_score_head.proj_out.weight *= 4


def hide_sometimes(tracker: Any, run: Any) -> None:
    """Shifts the logit of an object's presence, so that a few in `run` would be negative."""
    head, logits = tracker.mask_decoder.pred_obj_score_head, []
    head.proj_out.bias.fill_(8)
    with head.register_forward_hook(lambda _, __, logit: logits.append(float(logit))):
        run()
    head.proj_out.bias.copy_((8 - torch.tensor(logits).quantile(0.2)).half())


def store(model: Any, folder: Path) -> None:
    model.config.save_pretrained(folder)
    weights = {name: weight.half().contiguous() for name, weight in model.state_dict().items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def as_json(results: list[Objects]) -> list[dict[str, Any]]:
    def entry(i: int, found: dict[str, Any]) -> dict[str, Any]:
        label = found.get("label", "object")
        return {"id": i, "label": label, "score": found["score"], "counts": rle(found["mask"])}

    return [{"objects": [entry(i, each[i]) for i in sorted(each)]} for each in results]


def prompts_for(mask: Any) -> list[dict[str, Any]]:
    """Objects that start at different frames in each of the three ways, and two corrections."""
    return [
        {"id": 0, "frame": 0, "points": [[7, 11]]},
        {"id": 1, "frame": 3, "box": [29, 12, 40, 27]},
        {"id": 5, "frame": 6, "mask": mask},
        {"id": 0, "frame": 10, "points": [[27, 10]], "negative_points": [[5, 25]]},
        {"id": 1, "frame": 13, "points": [[24, 20]]},
    ]


def sam2_config() -> Any:
    """The windows of the last two stages do not divide their grids."""
    grid = SAM2_SIDE // 16
    trunk = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "image_size": [SAM2_SIDE] * 2,
        "blocks_per_stage": [1, 2, 3, 2],
        "embed_dim_per_stage": [8, 16, 24, 32],
        "num_attention_heads_per_stage": [1, 2, 3, 2],
        "window_size_per_stage": [4, 2, 6, 3],
        "global_attention_blocks": [4],
        "window_positional_embedding_background_size": [5, 5],
        "mlp_ratio": 1.5,
    }
    vision = {
        "backbone_config": trunk,
        "backbone_channel_list": [32, 24, 16, 8],
        "backbone_feature_sizes": [[scale * grid] * 2 for scale in (4, 2, 1)],
        "fpn_hidden_size": 32,
    }
    decoder = {"hidden_size": 32, "num_attention_heads": 2, "mlp_dim": 28}
    return TRANSFORMERS.Sam2VideoConfig(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": SAM2_SIDE},
        mask_decoder_config=decoder | {"iou_head_hidden_dim": 12},
        image_size=SAM2_SIDE,
        memory_attention_rope_feat_sizes=[grid] * 2,
        **MEMORY,
    )


def image_cases(model: Any, processor: Any, frame: Any) -> dict[str, Any]:
    image_model = TRANSFORMERS.Sam2Model(model.config).eval()
    assert not image_model.load_state_dict(model.state_dict(), strict=False).missing_keys
    inputs = processor(images=frame, input_points=[[[[7, 11]]]], return_tensors="pt")
    output = image_model(**inputs)
    [[masks]] = processor.post_process_masks(output.pred_masks, inputs["original_sizes"])
    scores = output.iou_scores.flatten()
    order = scores.argsort(descending=True).tolist()
    return {"objects": [{"score": float(scores[i]), "counts": rle(masks[i])} for i in order]}


def write_memory_case(model: Any, folder: Path) -> None:
    """For the graph "memory"."""
    inputs = memory_inputs(model, objects=2, frames=3)
    save(folder, **inputs, conditioned_features=conditioned_features(model, **inputs))


def write_sam2(frames: Any, mask: Any) -> dict[str, Any]:
    torch.manual_seed(SAM2_SEED)
    model = TRANSFORMERS.Sam2VideoModel(sam2_config())
    narrow_memory(model)
    processor = sam2_processor(SAM2_SIDE)
    sharpen(randomise(model))
    hide_sometimes(model, lambda: track_prompts(model, processor, frames, prompts_for(mask)))
    tracked = track_prompts(model, processor, frames, prompts_for(mask))
    shown = sum(map(len, tracked))
    areas = [float(found["mask"].float().mean()) for each in tracked for found in each.values()]
    assert 1.5 * FRAMES < shown < 3 * FRAMES - 2 and 0.2 < np.median(areas) < 0.8, (shown, areas)
    store(model, FOLDER / "sam2")
    write_memory_case(model, FOLDER / "memory")
    short = track_prompts(model, processor, frames[:SHORT], prompts_for(mask)[:2])
    return {
        "sam2 image": image_cases(model, processor, frames[0]),
        "sam2": as_json(tracked),
        "sam2 short": as_json(short),
    }


def sam3_config(vocabulary: int) -> Any:
    config = published_config(vocabulary).to_dict()
    image = {"image_size": SIDE, "patch_size": PATCH}
    config["tracker_config"]["prompt_encoder_config"] |= image
    config["tracker_config"]["image_size"] = SIDE
    detector = config["detector_config"]
    for vision in (detector["vision_config"], config["tracker_config"]["vision_config"]):
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
        vision["backbone_config"] |= sizes | image | {"num_hidden_layers": 2}
    detector["text_config"] |= {"hidden_size": 12, "num_hidden_layers": 1}
    for part in ("geometry_encoder", "detr_encoder", "detr_decoder"):
        detector[f"{part}_config"]["num_layers"] = 1
    config["tracker_config"] |= MEMORY | {"memory_attention_rope_feat_sizes": [7, 7]}
    return TRANSFORMERS.Sam3VideoConfig.from_dict(copy.deepcopy(config | RULES))


def count_events(model: Any) -> collections.Counter[str]:
    """Counts the times that each rule changes something."""
    events: collections.Counter[str] = collections.Counter()

    def watch(owner: Any, name: str, event: str, happened: Any) -> None:
        method = getattr(owner, name)

        def watched(*arguments: Any, **named: Any) -> Any:
            result = method(*arguments, **named)
            events[event] += bool(happened(result, *arguments, **named))
            return result

        events[event] = 0
        setattr(owner, name, watched)

    watch(
        CpuKernels, "generic_nms", "duplicate", lambda kept, ious, *_, **__: len(kept) < len(ious)
    )
    watch(model, "_tracker_add_new_objects", "late start", lambda _, frame_idx, **__: frame_idx)
    watch(model, "_process_hotstart", "removal", lambda result, **_: result[0])
    watch(model, "_prepare_recondition_masks", "anchor", lambda result, **_: result[1])
    occlusion = "_get_objects_to_suppress_based_on_most_recently_occluded"
    watch(model, occlusion, "occlusion", lambda result, *_: result.any())
    watch(model, "_suppress_shrunk_masks", "shrinking", lambda new, old, _: (new != old).any())
    return events


def write_sam3(frames: Any, mask: Any) -> dict[str, Any]:
    torch.manual_seed(SAM3_SEED)
    tokenizer = make_tokenizer()
    model = TRANSFORMERS.Sam3VideoModel(sam3_config(len(tokenizer)))
    narrow_memory(model.tracker_model)
    complete_sam3(randomise(model))
    parts = sam2_processor(SIDE, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    images = TRANSFORMERS.Sam3ImageProcessor(size={"height": SIDE, "width": SIDE})
    processor = TRANSFORMERS.Sam3VideoProcessor(images, parts.video_processor, tokenizer)

    # Thresholds that a few detections pass.
    inputs = tokenizer(PHRASES, padding="max_length", max_length=32, return_tensors="pt")
    pixels = images([frames[0]] * 2, return_tensors="pt").pixel_values
    found = model.detector_model(pixel_values=pixels, **inputs)
    scores = found.pred_logits.sigmoid() * found.presence_logits.sigmoid()
    for name, share in {"score_threshold_detection": 0.7, "new_det_thresh": 0.8}.items():
        setattr(model, name, round(float(scores.quantile(share)), 3))
        setattr(model.config, name, getattr(model, name))

    hide_sometimes(
        model.tracker_model,
        lambda: track_phrases(model, processor, frames, PHRASES, streaming=False),
    )
    events = count_events(model)
    held, session = track_phrases(model, processor, frames, PHRASES, streaming=False)
    anchors = max(len(each["cond_frame_outputs"]) for each in session.output_dict_per_obj.values())
    assert min(events.values()) > 0 and anchors > 4, (events, anchors)
    live, _ = track_phrases(model, processor, frames, PHRASES, streaming=True)
    store(model, FOLDER / "sam3")
    (FOLDER / "sam3/tokenizer.json").write_text(tokenizer.backend_tokenizer.to_str())

    # As Sam3TrackerVideoModel, which has a copy of the trunk.
    tracker = model.tracker_model
    tracker.vision_encoder = copy.deepcopy(model.detector_model.vision_encoder)
    tracker.vision_encoder.neck = model.tracker_neck
    clicked = track_prompts(tracker, parts, frames, prompts_for(mask))
    return {"sam3": as_json(clicked), "phrases": as_json(held), "phrases live": as_json(live)}


def main() -> None:
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    frames = draw_clip()
    drawn = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(drawn).ellipse((12, 4, 26, 18), 255)
    drawn.save(FOLDER / "mask.png")
    (FOLDER / "prompts.json").write_text(json.dumps(prompts_for("mask.png")))
    mask = np.array(drawn) > 0
    results = write_sam2(frames, mask) | write_sam3(frames, mask)
    (FOLDER / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
