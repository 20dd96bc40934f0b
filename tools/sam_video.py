"""Tracking with transformers, in the steps that Warploom takes. For fixtures and parity checks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from scipy import ndimage
from transformers.models.sam3_video import modeling_sam3_video

TRANSFORMERS: Any = transformers
Prompt = dict[str, Any]
"""As in the file that `warploom segment --prompts` takes, but a mask is an array."""
Objects = dict[int, dict[str, Any]]


def sam2_processor(side: int, **statistics: Sequence[float]) -> Any:
    size = {"size": {"height": side, "width": side}}
    return TRANSFORMERS.Sam2VideoProcessor(
        TRANSFORMERS.Sam2ImageProcessor(**size, **statistics),
        TRANSFORMERS.Sam2VideoVideoProcessor(**size, **statistics),
    )


def add_prompt(processor: Any, session: Any, index: int, prompt: Prompt) -> None:
    inputs: dict[str, Any] = {}
    on, off = prompt.get("points", []), prompt.get("negative_points", [])
    if on or off:
        inputs |= {"input_points": [[on + off]], "input_labels": [[[1] * len(on) + [0] * len(off)]]}
    if "box" in prompt:
        inputs["input_boxes"] = [[prompt["box"]]]
    if "mask" in prompt:
        inputs["input_masks"] = prompt["mask"]
    processor.add_inputs_to_inference_session(session, index, prompt["id"], **inputs)


def follow_prompts(
    model: Any, processor: Any, frames: Any, prompts: Sequence[Prompt], order: Sequence[int]
) -> Iterator[tuple[int, Objects]]:
    """One pass over the frames in `order`. Each prompt is given once tracking has reached it."""
    session = processor.init_video_session(video=frames)
    reverse = order[0] > order[-1]
    for index in order:
        if session.obj_ids:
            output = model(session, frame_idx=index, reverse=reverse)
        if given := [prompt for prompt in prompts if prompt["frame"] == index]:
            for prompt in given:
                add_prompt(processor, session, index, prompt)
            session.obj_with_new_inputs = [prompt["id"] for prompt in given]
            output = model(session, frame_idx=index, reverse=reverse)
        [masks] = processor.post_process_masks([output.pred_masks], [frames[0].shape[:2]])
        scores = output.object_score_logits.sigmoid().flatten().tolist()
        found = zip(output.object_ids, masks[:, 0], scores, strict=True)
        yield index, {i: {"mask": mask, "score": score} for i, mask, score in found if mask.any()}


def track_prompts(
    model: Any, processor: Any, frames: Any, prompts: Sequence[Prompt]
) -> list[Objects]:
    """Forwards and backwards from each object's earliest prompt."""
    start = {p["id"]: p["frame"] for p in sorted(prompts, key=lambda p: -p["frame"])}
    results: list[Objects] = [{} for _ in frames]
    onward = range(min(start.values()), len(frames))
    for index, objects in follow_prompts(model, processor, frames, prompts, onward):
        results[index] |= objects
    if firsts := [p for p in prompts if 0 < p["frame"] == start[p["id"]]]:
        back = range(max(start.values()), -1, -1)
        for index, objects in follow_prompts(model, processor, frames, firsts, back):
            results[index] |= {i: found for i, found in objects.items() if index < start[i]}
    return results


class CpuKernels:
    """Stands in for the CUDA kernels, without which transformers skips these two steps."""

    @staticmethod
    def generic_nms(ious: Any, scores: Any, limit: float, use_iou_matrix: bool) -> Any:
        assert use_iou_matrix
        kept: list[int] = []
        for i in scores.argsort(descending=True).tolist():
            if all(ious[i, j] <= limit for j in kept):
                kept.append(i)
        return torch.tensor(kept)

    @staticmethod
    def cc_2d(masks: Any, get_counts: bool) -> Any:
        assert get_counts
        labels = [ndimage.label(mask[0].numpy(), np.ones((3, 3)))[0] for mask in masks]
        areas = [np.bincount(each.ravel())[each] * (each > 0) for each in labels]
        return torch.tensor(np.stack(labels))[:, None], torch.tensor(np.stack(areas))[:, None]


def complete_sam3(model: Any) -> None:
    """Gives it those kernels, and makes it remove an object only once a frame's masks have their
    ids. Otherwise, in that frame, each later object gets the mask of the one before it."""
    module: Any = modeling_sam3_video
    module.cv_utils_kernel = CpuKernels
    run_frame = model._det_track_one_frame

    def with_late_removal(inference_session: Any, **arguments: Any) -> Any:
        removed: list[int] = []
        inference_session.remove_object = lambda i, **_: removed.append(i)
        result = run_frame(inference_session=inference_session, **arguments)
        del inference_session.remove_object
        for i in removed:
            inference_session.remove_object(i)
        return result

    model._det_track_one_frame = with_late_removal


def track_phrases(
    model: Any, processor: Any, frames: Any, phrases: Sequence[str], *, streaming: bool
) -> tuple[list[Objects], Any]:
    """Also returns the session."""
    session = processor.init_video_session(video=None if streaming else frames)
    processor.add_text_prompt(session, list(phrases))
    pixels = processor.video_processor(videos=frames, return_tensors="pt").pixel_values_videos[0]
    outputs = (
        (model(session, frame=frame) for frame in pixels)
        if streaming
        else model.propagate_in_video_iterator(session)
    )
    results = []
    for output in outputs:
        shown = processor.postprocess_outputs(session, output, [list(frames[0].shape[:2])])
        labels = {i: text for text, ids in shown["prompt_to_obj_ids"].items() for i in ids}
        found = zip(shown["object_ids"].tolist(), shown["masks"], shown["scores"], strict=True)
        results.append(
            {i: {"mask": m, "score": float(s), "label": labels[i]} for i, m, s in found if m.any()}
        )
    return results, session
