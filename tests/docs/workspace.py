"""The files and models that the manual's examples name.

A path wins over a hub id, so a folder with a large model's name puts a small one in its place.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
from blocks import ROOT

import warploom as wl

FIXTURES = ROOT / "tests/fixtures"

WHISPER = "openai/whisper-tiny"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SAM = "facebook/sam2.1-hiera-tiny"
REAL_MODELS = (WHISPER, CHAT, EMBEDDER, SAM)

STAND_INS = {
    "openai/whisper-small": WHISPER,
    "openai/whisper-large-v3-turbo": WHISPER,
    "Qwen/Qwen3-4B": CHAT,
    "Qwen/Qwen3-4B-Instruct-2507": CHAT,
    "HuggingFaceTB/SmolLM2-360M-Instruct": CHAT,
    "intfloat/e5-small-v2": EMBEDDER,
}
FROM_FIXTURES = {
    "HuggingFaceTB/SmolVLM-256M-Instruct": "vision/smolvlm",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "embedding/bert_reranker",
    "black-forest-labs/FLUX.2-klein-4B": "flux2/klein",
    "flux-2-klein-4b-Q4_K_M.gguf": "flux2/single/mixed.gguf",
    "ink.safetensors": "flux2/lora/diffusers.safetensors",
    "facebook/sam3": "video/sam3",
    "encoder.onnx": "onnx/encoder/model.onnx",
    "ids.npy": "onnx/encoder/inputs/ids.npy",
    "mask.npy": "onnx/encoder/inputs/mask.npy",
}


def place(source: Path, path: Path) -> None:
    """Copies small files, so that no example can write through a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, path, copy_function=lambda a, b: place(Path(a), Path(b)))
    elif source.stat().st_size > 1 << 20:
        path.symlink_to(source.resolve())
    else:
        shutil.copyfile(source, path)


def snapshot_of(model: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    hub = os.environ.get("HF_HOME", Path(home) / "huggingface")
    cache = os.environ.get("HF_HUB_CACHE", Path(hub) / "hub")
    folder = Path(cache) / f"models--{model.replace('/', '--')}"
    return folder / "snapshots" / (folder / "refs/main").read_text().strip()


def add_models(folder: Path) -> None:
    for model in REAL_MODELS:
        place(snapshot_of(model), folder / model)
    for name, fixture in FROM_FIXTURES.items():
        place(FIXTURES / fixture, folder / name)
    # Most examples set no limit on a reply, and a small model may ramble.
    for model in (CHAT, "HuggingFaceTB/SmolVLM-256M-Instruct"):
        path = folder / model / "generation_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"max_new_tokens": 32}))
    for name, model in STAND_INS.items():
        place(folder / model, folder / name)


def add_media(folder: Path) -> None:
    def ffmpeg(arguments: str) -> None:
        subprocess.run(["ffmpeg", "-v", "error", *arguments.split()], cwd=folder, check=True)

    place(ROOT / "samples/hello.flac", folder / "samples/hello.flac")
    ffmpeg("-i samples/hello.flac talk.mp3")
    ffmpeg("-i samples/hello.flac -map 0 -map 0 -af adelay=90s -c:a flac film.mkv")
    place(folder / "talk.mp3", folder / "recordings/talk.mp3")

    (folder / "frames").mkdir()
    ffmpeg("-f lavfi -i testsrc=size=640x480 -frames:v 12 -start_number 0 frames/%d.jpg")
    ffmpeg("-i frames/%d.jpg -c:v mpeg4 clip.mp4")
    for name in ("photo.jpg", "photos/photo.jpg"):
        place(folder / "frames/0.jpg", folder / name)
    wl.write_image(folder / "dog.png", np.pad(np.ones((160, 240), bool), ((160,), (200,))))


def add_data(folder: Path) -> None:
    place(ROOT / "samples/hello.txt", folder / "talk.txt")
    (folder / "sentences.txt").write_text("A loom weaves cloth.\nBees make honey.\n")
    np.save(folder / "pixels.npy", np.zeros((2, 3, 224, 224), np.float32))
    np.save(folder / "mel.npy", np.zeros((1, 80, 3000), np.float32))
    np.save(folder / "prompt.npy", [[1, 2, 3]])
    np.save(folder / "next.npy", [[4]])
    np.save(folder / "lengths.npy", [3])


def copy_for(page: str, template: Path, folder: Path) -> None:
    shutil.copytree(template, folder, symlinks=True, dirs_exist_ok=True)
    if page.endswith("track.md"):  # The real model takes seconds for each frame.
        shutil.rmtree(folder / SAM)
        place(FIXTURES / "video/sam2", folder / SAM)
