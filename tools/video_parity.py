"""Compares SAM 2.1 with transformers in f32, on a photo and on a clip, and checks that memory does
not grow with a video's length. Exits with 1 if any check fails.

The photos come with scikit-image: a cup by Rachel Michetti and a cat by Stefan van der Walt, both
CC0, and a rocket that SpaceX put in the public domain.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
import transformers
from parity import ROOT, report
from PIL import Image, ImageDraw
from pycocotools import mask as coco
from sam_video import track_prompts

TRANSFORMERS: Any = transformers
PHOTOS: Any = skimage.data
MODEL = "facebook/sam2.1-hiera-tiny"
LEAST_IOU = 0.99
CLICKS: dict[str, Any] = {
    "a point": {"input_points": [[[[290, 140]]]], "input_labels": [[[1]]]},
    "a box": {"input_boxes": [[[170, 15, 412, 305]]]},
    "two points": {"input_points": [[[[360, 290], [150, 250]]]], "input_labels": [[[1, 0]]]},
}
# The cat passes in front of the cup, leaves to the right, and comes back.
CAT = [90, 170, 260, 350, 450, 570, 760, 760, 580, 490]
CUP = [480, 430, 380, 330, 280, 230, 190, 160, 140, 130]
PROMPTS = [
    {"id": 0, "frame": 0, "box": [15, 135, 165, 285]},
    {"id": 1, "frame": 0, "box": [390, 160, 570, 340]},
]


def draw_clip(folder: Path) -> Any:
    """Round cut-outs of two photos, over a third."""
    cat = Image.fromarray(PHOTOS.cat()).crop((90, 0, 390, 300)).resize((150, 150))
    cup = Image.fromarray(PHOTOS.coffee()).crop((85, 5, 480, 395)).resize((180, 180))
    folder.mkdir(exist_ok=True)
    frames = []
    for index, (cat_x, cup_x) in enumerate(zip(CAT, CUP, strict=True)):
        frame = Image.fromarray(PHOTOS.rocket())
        for piece, x, y in ((cup, cup_x, 250), (cat, cat_x, 210)):
            disc = Image.new("L", piece.size)
            ImageDraw.Draw(disc).ellipse((0, 0, *piece.size), 255)
            frame.paste(piece, (x - piece.width // 2, y - piece.height // 2), disc)
        frame.save(folder / f"{index}.png")
        frames.append(np.array(frame))
    return np.stack(frames)


def iou(found: Any, expected: Any) -> float:
    ours, theirs = coco.decode(found["mask"]) > 0, np.asarray(expected)
    return float((ours & theirs).sum() / max((ours | theirs).sum(), 1))


def flags_of(prompt: dict[str, Any]) -> list[str]:
    if "input_boxes" in prompt:
        return ["--box=" + ",".join(map(str, prompt["input_boxes"][0][0]))]
    clicks = zip(prompt["input_points"][0][0], prompt["input_labels"][0][0], strict=True)
    return [f"--{'point' if on else 'negative-point'}={x},{y}" for (x, y), on in clicks]


def select_in_photo() -> dict[str, Any]:
    model = TRANSFORMERS.Sam2Model.from_pretrained(MODEL)
    processor = TRANSFORMERS.Sam2Processor.from_pretrained(MODEL)
    masks, features = {}, None
    for name, prompt in CLICKS.items():
        inputs = processor(images=PHOTOS.coffee(), return_tensors="pt", **prompt)
        pixels = inputs.pop("pixel_values")
        features = features or model.get_image_embeddings(pixels)
        output = model(image_embeddings=features, multimask_output=False, **inputs)
        masks[name] = processor.post_process_masks(output.pred_masks, inputs["original_sizes"])[0][
            0, 0
        ]
    return masks


class Checks:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.program = [arguments.warploom, "segment", f"--device={arguments.device}", "--quiet"]
        self.program += ["--precision=f32", "--format=json"]
        self.folder = folder

    def segment(self, *arguments: Any) -> list[Any]:
        line = [*self.program, f"--model={MODEL}", *arguments]
        return [json.loads(each) for each in subprocess.check_output(line).splitlines()]

    def reference(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())

    def photo(self) -> bool:
        path = self.folder / "photo.png"
        Image.fromarray(PHOTOS.coffee()).save(path)
        passed = True
        for name, mask in self.reference("photo", select_in_photo).items():
            [result] = self.segment(path, *flags_of(CLICKS[name]))
            overlap = iou(result["objects"][0], mask)
            passed &= report(f"photo, {name}", overlap >= LEAST_IOU, f"IoU {overlap:.5f}")
        return passed

    def clip(self) -> bool:
        frames = draw_clip(self.folder / "clip")

        def track() -> Any:
            model = TRANSFORMERS.Sam2VideoModel.from_pretrained(MODEL)
            processor = TRANSFORMERS.Sam2VideoProcessor.from_pretrained(MODEL)
            return track_prompts(model, processor, frames, PROMPTS)

        expected = self.reference("clip", track)
        (self.folder / "prompts.json").write_text(json.dumps(PROMPTS))
        lines = self.segment(self.folder / "clip", "--prompts", self.folder / "prompts.json")
        cat = [0 in objects for objects in expected]
        passed = report("the cat leaves and returns", cat[0] and cat[-1] and not all(cat), "")
        for line, objects in zip(lines, expected, strict=True):
            ids = [found["id"] for found in line["objects"]]
            overlaps = [
                iou(f, objects[f["id"]]["mask"]) for f in line["objects"] if f["id"] in objects
            ]
            agrees = ids == sorted(objects) and min(overlaps, default=1) >= LEAST_IOU
            detail = f"objects {ids}, IoU " + ", ".join(f"{each:.5f}" for each in overlaps)
            passed &= report(f"clip, frame {line['frame']}", agrees, detail)
        return passed

    def peak_mib(self, frames: int, *arguments: str) -> float:
        """With a tiny model, beside which any growth shows."""
        video = self.folder / f"{frames}.mp4"
        source = ["-f", "lavfi", "-i", "testsrc2=size=640x360", "-frames:v", str(frames)]
        subprocess.check_call(["ffmpeg", "-loglevel", "error", "-y", *source, video])
        line = [*self.program, video, f"--output-dir={self.folder / 'out'}", *arguments]
        peak = 0
        with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            for _ in process.stdout:
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = max(peak, int(status.split()[0]) if status else 0)
        assert process.returncode == 0
        return peak / 1024

    def memory(self) -> bool:
        tiny = ROOT / "tests/fixtures/video"
        cases: dict[str, Callable[[int], list[str]]] = {
            "points": lambda n: [f"--model={tiny / 'sam2'}", "--point=99,99", f"--frame={n // 2}"],
            "a phrase": lambda _: [f"--model={tiny / 'sam3'}", "--text=shoe", "--threshold=0"],
        }
        passed = True
        for name, flags in cases.items():
            self.peak_mib(100, *flags(100))  # Fills the cache of compiled programs.
            short, long = (self.peak_mib(n, *flags(n)) for n in (100, 1000))
            detail = f"{short:.1f} MiB for 100 frames, {long:.1f} for 1000"
            passed &= report(f"memory, {name}", long <= 1.05 * short, detail)
        return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=["photo", "clip", "memory"])
    parser.add_argument("--warploom", default=ROOT / "build/bin/warploom")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--work", type=Path, help="keeps the reference's results for the next run")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    print(MODEL)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.work or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        checks = Checks(arguments, folder)
        return 0 if all([getattr(checks, name)() for name in arguments.checks]) else 1


if __name__ == "__main__":
    sys.exit(main())
