"""SAM 3 with random weights: all of it on a GPU, and its trunk on the CPU."""

import json
from functools import cached_property, partial
from typing import Any

import torch
import transformers

from bench import pytorch
from bench.program import ROOT, Arrays
from bench.pytorch import EAGER, GRAPHED, Oracle
from bench.rows import Entrant, Ready, Row, Target, compile_rows
from bench.setting import Setting

TRANSFORMERS: Any = transformers
TOY = ROOT / "tests/fixtures/sam3/plain/config.json"
MASKS = 20
# The presence logit is left out: one number's error in 16 bits is a matter of luck.
OUTPUTS = {"trunk": ["last_hidden_state"], "detector": ["pred_masks", "pred_boxes", "pred_logits"]}


class Sam3:
    def __init__(self, setting: Setting, on_gpu: bool) -> None:
        self.setting, self.on_gpu = setting, on_gpu
        self.precision, self.runs = ("bf16", 20) if on_gpu else ("f32", 1)
        self.graphs = list(OUTPUTS) if on_gpu else ["trunk"]

    @cached_property
    def oracle(self) -> Oracle:
        device = self.setting.device("cuda") if self.on_gpu else "cpu"
        sizes = json.loads(TOY.read_text()) if self.setting.toy else {}
        config = TRANSFORMERS.Sam3Config.from_dict(sizes)
        stored = "bf16" if self.on_gpu else "f16"
        model = pytorch.random_model(partial(TRANSFORMERS.Sam3Model, config), device, stored)
        self.folder = self.setting.new_folder()
        pytorch.set_precision(model, stored)
        model.save_pretrained(self.folder)
        pytorch.set_precision(model, "f32")
        side = config.vision_config.backbone_config.image_size
        self.pixels = 2 * torch.rand(1, 3, side, side, device=device) - 1
        self.phrase = {
            "input_ids": torch.randint(0, config.text_config.vocab_size, (1, 32), device=device),
            "attention_mask": (torch.arange(32, device=device) < 5).long()[None],
        }
        return Oracle.of(model, self.torch_outputs, self.precision)

    def torch_outputs(self, model: Any) -> dict[str, Any]:
        pixels = self.pixels.to(model.dtype)
        outputs = dict(model.vision_encoder.backbone(pixels))
        if "detector" in self.graphs:
            outputs |= model(pixel_values=pixels, **self.phrase)
        return {name: outputs[name] for graph in self.graphs for name in OUTPUTS[graph]}

    def ours(self) -> Ready:
        device = self.oracle.model.device.type
        program = self.setting.program(self.folder, device, f"--precision={self.precision}")
        inputs = pytorch.arrays({"pixel_values": self.pixels} | self.phrase)
        actual: Arrays = {}
        for graph in self.graphs:
            read = program.run(self.setting.new_folder(), inputs, f"--graph={graph}")
            actual |= {name: read(name) for name in OUTPUTS[graph]}
        arguments = [f"--runs={self.runs}", f"--until={'masks' if self.on_gpu else 'trunk'}"]
        return self.setting.timed(program, self.oracle.check(actual), *arguments)

    def image_to_masks(self, image: Any) -> Any:
        """As Warploom's stage: from bytes on the host to masks of the image's size there."""
        model = self.oracle.model
        pixels = image.to(model.device).to(model.dtype) / 127.5 - 1
        outputs = model(pixel_values=pixels, **self.phrase)
        scores = (outputs.pred_logits.sigmoid() * outputs.presence_logits.sigmoid())[0]
        masks = outputs.pred_masks[:, scores.topk(min(MASKS, len(scores))).indices].sigmoid()
        resized = torch.nn.functional.interpolate(masks, image.shape[2:], mode="bilinear")
        return (resized > 0.5).cpu()

    def eager(self) -> Ready:
        model = self.oracle.model
        stages = {"trunk": partial(model.vision_encoder.backbone, self.pixels.to(model.dtype))}
        if self.on_gpu:
            image = torch.randint(0, 256, self.pixels.shape, dtype=torch.uint8)
            stages["image_to_masks"] = partial(self.image_to_masks, image)
        return pytorch.eager_peer(min(self.runs, 5), **stages)

    def compiled(self) -> Ready:
        model = self.oracle.model
        trunk = pytorch.compiled(model.vision_encoder.backbone)
        return pytorch.compiled_peer(
            self.runs, "trunk", partial(trunk, self.pixels.to(model.dtype))
        )


def gpu_rows(setting: Setting) -> list[Row]:
    sam3 = Sam3(setting, on_gpu=True)
    ours, eager = Entrant("Warploom", sam3.ours), Entrant(EAGER, sam3.eager)
    graphed = Entrant(GRAPHED, sam3.compiled)
    return [
        Row(
            "cuda/sam3-trunk",
            "SAM 3 trunk, 1008x1008, bf16",
            ours.figure("trunk"),
            [graphed.figure("trunk"), eager.figure("trunk")],
            Target("ratio", 1.2),
            ("half", ["trunk"]),
        ),
        Row(
            "cuda/sam3-masks",
            "SAM 3, an image and a phrase to 20 masks, bf16",
            ours.figure("image_to_masks"),
            [eager.figure("image_to_masks")],
            Target("ms", 18),
            ("half", ["trunk", "neck", "phrases", "detect", "pixels", "masks"]),
        ),
        *compile_rows("cuda/sam3", "SAM 3 trunk", ours, graphed, "trunk"),
    ]


def cpu_rows(setting: Setting) -> list[Row]:
    sam3 = Sam3(setting, on_gpu=False)
    return [
        Row(
            "cpu/sam3-trunk",
            "SAM 3 trunk, 1008x1008, f16 weights",
            Entrant("Warploom", sam3.ours).figure("trunk"),
            [Entrant("PyTorch f32", sam3.eager).figure("trunk")],
            Target("ratio", 1.15),
            ("f32", ["trunk"]),
        )
    ]
