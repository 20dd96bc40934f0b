import json

import pytest
from support import FIXTURES

import warploom as wl

FOLDER = FIXTURES / "vision/smolvlm"
IMAGES = FIXTURES / "vision/images"


def test_images_lie_between_the_texts_as_files_or_pixels():
    case = json.loads((FOLDER / "expected/cases.json").read_text())[2]
    parts = [
        {"type": "text", "text": "Is "},
        {"type": "image", "image": IMAGES / "tall.png"},
        {"type": "text", "text": " like "},
        {"type": "image", "image": wl.read_image(IMAGES / "tiny.png")},
        {"type": "text", "text": "?"},
    ]
    model = wl.Decoder(FOLDER, "cpu")
    reply = model.chat([{"role": "user", "content": parts}], max_tokens=6)
    assert (reply.prompt_tokens, reply.tokens) == (case["prompt_tokens"], case["tokens"])
    with pytest.raises(ValueError, match="'text' or 'image'"):
        model.chat([{"role": "user", "content": [{"type": "image", "url": "a.png"}]}])


def test_a_gguf_model_takes_a_named_mmproj_file():
    case = json.loads((FOLDER / "expected/cases.json").read_text())[0]
    parts = [
        {"type": "image", "image": IMAGES / "wide.png"},
        {"type": "text", "text": "What is it?"},
    ]
    files = FIXTURES / "gguf/converted/vision"
    model = wl.Decoder(
        files / "smolvlm-BF16.gguf", "cpu", mmproj=files / "older/mmproj-model-bf16.gguf"
    )
    assert model.chat([{"role": "user", "content": parts}], max_tokens=6).tokens == case["tokens"]
    with pytest.raises(ValueError, match="of width 22"):
        wl.Decoder(files / "smolvlm-BF16.gguf", "cpu", mmproj=files / "mmproj-gemma3-BF16.gguf")
