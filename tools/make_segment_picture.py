"""Writes docs/segment.webp: what SAM 2.1 makes of the photo and the clip of video_parity.py."""

import json
import subprocess
import tempfile
from pathlib import Path

from parity import ROOT
from PIL import Image
from video_parity import MODEL, PHOTOS, PROMPTS, draw_clip

BOXES = ["322,62,428,328", "170,15,412,305"]
FRAMES = [0, 2, 3, 5, 6, 9]
WIDTH, HEIGHT, GAP = 300, 200, 6


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        Image.fromarray(PHOTOS.coffee()).save(folder / "photo.png")
        draw_clip(folder / "clip")
        (folder / "prompts.json").write_text(json.dumps(PROMPTS))
        segment = [str(ROOT / "build/bin/warploom"), "segment", "--model", MODEL, "--output-dir=."]
        for line in (
            [*segment, "photo.png", *(f"--box={box}" for box in BOXES)],
            [*segment, "clip", "--prompts=prompts.json"],
            ["ffmpeg", "-loglevel", "error", "-i", "clip.overlay.mp4", "%d.png"],
        ):
            subprocess.check_call(line, cwd=folder)

        left, height = 2 * WIDTH + GAP, 2 * HEIGHT + GAP
        picture = Image.new("RGB", (left + 3 * (WIDTH + GAP), height), "white")
        picture.paste(Image.open(folder / "photo.overlay.png").resize((left, height)))
        for i, index in enumerate(FRAMES):
            frame = Image.open(folder / f"{index + 1}.png").resize((WIDTH, HEIGHT))
            picture.paste(frame, (left + GAP + i % 3 * (WIDTH + GAP), i // 3 * (HEIGHT + GAP)))
        picture.save(ROOT / "docs/segment.webp", quality=85)


if __name__ == "__main__":
    main()
