"""A 1080p frame of video with a full memory: SAM 3 on a GPU, and SAM 2.1 on the CPU."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
import transformers
from torch.nn.functional import interpolate

from bench import pytorch
from bench.program import ROOT
from bench.pytorch import EAGER, Oracle
from bench.rows import Check, Entrant, Ready, Row, Target
from bench.setting import Setting

TRANSFORMERS: Any = transformers
SAM2 = "facebook/sam2.1-hiera-tiny"
TOYS = ROOT / "tests/fixtures/video"
HEIGHT, WIDTH = 1080, 1920


def memory_inputs(tracker: Any, objects: int, frames: int) -> dict[str, Any]:
    """For Warploom's graph "memory"."""
    side, width = tracker.backbone_feature_sizes[-1][0], tracker.hidden_dim
    return {
        "features": torch.randn(1, width, side, side),
        "masks": 4 * torch.randn(objects, frames, 4 * side, 4 * side),
        "pointers": torch.randn(objects, frames, width),
    }


def conditioned_features(tracker: Any, features: Any, masks: Any, pointers: Any) -> Any:
    """What that graph computes, from the reference's modules."""
    like = tracker.no_memory_embedding
    features, masks, pointers = features.to(like), masks.to(like), pointers.to(like)
    frames, width = pointers.shape[1:]
    ages = list(range(frames))
    sines = type(tracker.memory_encoder.position_encoding)(width // 2, normalize=True)
    places = sines(features.shape, like.device, like.dtype).flatten(2).permute(2, 0, 1)
    results = []
    for logits, own_pointers in zip(masks, pointers, strict=True):
        large = interpolate(logits[:, None], scale_factor=4, mode="bilinear")
        encoded, codes = tracker.memory_encoder(features, 20 * large.sigmoid() - 10)
        past = [
            {
                "maskmem_features": m.flatten(1).T[:, None],
                "maskmem_pos_enc": c.flatten(1).T[:, None],
            }
            for m, c in zip(encoded, codes, strict=True)
        ]
        memories, dates = tracker._build_memory_attention_inputs(enumerate(past), like.device)
        reach = tracker.config.max_object_pointers_in_encoder
        tokens, token_dates = tracker._process_object_pointers(
            ages, list(own_pointers[:, None]), reach, 1, width, like.device
        )
        result = tracker.memory_attention(
            features.flatten(2).permute(2, 0, 1),
            torch.cat([*memories, tokens]),
            places,
            torch.cat([*dates, token_dates]),
            len(tokens),
        )
        results.append(result.reshape(-1, width).T.reshape(features.shape[1:]))
    return torch.stack(results)


class Video:
    """The two programs go from a frame in host memory to its masks there."""

    def __init__(self, setting: Setting, on_gpu: bool) -> None:
        self.setting, self.on_gpu = setting, on_gpu
        self.precision, self.runs = ("bf16", 20) if on_gpu else ("f32", 1)
        self.frame = torch.randint(0, 256, (1, 3, HEIGHT, WIDTH), dtype=torch.uint8)

    def tracker_of(self, model: Any) -> Any:
        return model.tracker_model if self.on_gpu else model

    def random_model(self, device: str) -> Any:
        kind = TRANSFORMERS.Sam3VideoModel if self.on_gpu else TRANSFORMERS.Sam2VideoModel
        sizes: Any = {}
        if self.setting.toy:
            # transformers has no use for narrower memories than the real ones.
            text = (TOYS / ("sam3" if self.on_gpu else "sam2") / "config.json").read_text()
            wide = text.replace('size": 32', 'size": 128').replace('dim": 32', 'dim": 128')
            sizes = json.loads(wide.replace('output_channels": 16', 'output_channels": 64'))
        config = kind.config_class.from_dict(sizes)
        model = pytorch.random_model(partial(kind, config), device, "bf16")
        # Or objects may all be out of view, which saves work on the host.
        self.tracker_of(model).mask_decoder.pred_obj_score_head.proj_out.bias.fill_(8)
        return model

    @cached_property
    def oracle(self) -> Oracle:
        if self.on_gpu or self.setting.toy:
            model = self.random_model(self.setting.device("cuda") if self.on_gpu else "cpu")
            self.source: Any = self.setting.new_folder()
            pytorch.set_precision(model, "bf16")
            model.save_pretrained(self.source)
            pytorch.set_precision(model, "f32")
        else:
            self.source, model = SAM2, TRANSFORMERS.Sam2VideoModel.from_pretrained(SAM2)
        self.inputs = memory_inputs(self.tracker_of(model), 2 if self.on_gpu else 1, 2)

        def outputs(model: Any) -> dict[str, Any]:
            tracker = self.tracker_of(model)
            return {"conditioned_features": conditioned_features(tracker, **self.inputs)}

        return Oracle.of(model, outputs, self.precision)

    @cached_property
    def checks(self) -> list[Check]:
        read = self.program().run(
            self.setting.new_folder(), pytorch.arrays(self.inputs), "--graph=memory"
        )
        return self.oracle.check({"conditioned_features": read("conditioned_features")})

    def program(self) -> Any:
        device = self.oracle.model.device.type
        return self.setting.program(self.source, device, f"--precision={self.precision}")

    def ours(self, objects: int) -> Ready:
        arguments = [f"--runs={self.runs}", f"--batch={objects}", "--until=video_frame"]
        return self.setting.timed(self.program(), self.checks, *arguments)

    def pixels(self) -> Any:
        """Without the mean and the deviation, which take no time to speak of."""
        model = self.oracle.model
        side = self.tracker_of(model).image_size
        frame = self.frame.to(model.device)
        frame = frame.float() if frame.is_cuda else frame
        resized = interpolate(frame, (side, side), mode="bilinear", antialias=True)
        return resized.to(model.dtype) / 127.5 - 1

    def follow_clicks(self, objects: int) -> Callable[[], Any]:
        model = self.oracle.model
        session = TRANSFORMERS.Sam2VideoInferenceSession(dtype=model.dtype)
        for i in range(objects):
            place = torch.tensor([(i + 0.5) / objects, 0.5]).view(1, 1, 1, 2) * model.image_size
            click = {"point_coords": place, "point_labels": torch.ones(1, 1, 1, dtype=torch.int32)}
            session.add_point_inputs(session.obj_id_to_idx(i), 0, click)
        session.obj_with_new_inputs = list(range(objects))
        return lambda: model(session, frame=self.pixels()).pred_masks

    def follow_phrase(self, objects: int) -> Callable[[], Any]:
        """As in Warploom's stage, the detector's best finds are kept, and none is suppressed."""
        model, device = self.oracle.model, self.oracle.model.device
        for name, module in model.named_modules():
            if name.endswith(("shared_embedding", "shared_image_embedding")):
                module.to(model.dtype)  # As from_pretrained does with these buffers.
        places = dict.fromkeys(
            ["inference_device", "inference_state_device", "video_storage_device"], device
        )
        session = TRANSFORMERS.Sam3VideoInferenceSession(**places, dtype=model.dtype)
        phrase = session.add_prompt("a phrase")
        ids = session.prompt_input_ids[phrase] = torch.arange(32, device=device)[None]
        real = session.prompt_attention_masks[phrase] = (ids < 5).long()
        found = model.detector_model(self.pixels(), input_ids=ids, attention_mask=real)
        scores = (found.pred_logits.sigmoid() * found.presence_logits.sigmoid())[0]
        others = scores[scores < scores.topk(objects).values[-1]]

        def step() -> Any:
            model.score_threshold_detection = float(others.max()) if len(others) else 0
            model.det_nms_thresh, model.max_num_objects = 0, objects
            return torch.stack(list(model(session, frame=self.pixels()).obj_id_to_mask.values()))

        return step

    def eager(self, objects: int) -> Ready:
        step = self.follow_phrase(objects) if self.on_gpu else self.follow_clicks(objects)

        def frame() -> Any:
            return (interpolate(step(), (HEIGHT, WIDTH), mode="bilinear") > 0).cpu()

        for _ in range(self.tracker_of(self.oracle.model).num_maskmem):
            assert len(frame()) == objects
        return pytorch.eager_peer(min(self.runs, 5), video_frame=frame)

    def row(self, name: str, work: str, objects: int, peer: str, target: Target) -> Row:
        ours = Entrant("Warploom", partial(self.ours, objects))
        eager = Entrant(peer, partial(self.eager, objects))
        return Row(name, work, ours.figure("video_frame"), [eager.figure("video_frame")], target)


def gpu_rows(setting: Setting) -> list[Row]:
    video = Video(setting, on_gpu=True)
    return [
        video.row(f"cuda/video-{n}", f"SAM 3, a frame of video, {what}, bf16", n, EAGER, target)
        for n, what, target in [
            (1, "1 object", Target("ms", 20)),
            (16, "16 objects", Target("ms", 50)),
        ]
    ]


def cpu_rows(setting: Setting) -> list[Row]:
    video = Video(setting, on_gpu=False)
    work = "SAM 2.1 tiny, a frame of video, 1 object"
    return [video.row("cpu/video", work, 1, "PyTorch f32", Target("ratio", 1.2))]
