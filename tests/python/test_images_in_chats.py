import json

import pytest
from support import FIXTURES

import warploom as wl

FOLDER = FIXTURES / "vision/smolvlm"


def test_images_lie_between_the_texts_as_files_or_pixels():
    case = json.loads((FOLDER / "expected/cases.json").read_text())[2]
    parts = [
        {"type": "text", "text": "Is "},
        {"type": "image", "image": FOLDER / "expected/tall.png"},
        {"type": "text", "text": " like "},
        {"type": "image", "image": wl.read_image(FOLDER / "expected/tiny.png")},
        {"type": "text", "text": "?"},
    ]
    model = wl.Decoder(FOLDER, "cpu")
    reply = model.chat([{"role": "user", "content": parts}], max_tokens=6)
    assert (reply.prompt_tokens, reply.tokens) == (case["prompt_tokens"], case["tokens"])
    with pytest.raises(ValueError, match="'text' or 'image'"):
        model.chat([{"role": "user", "content": [{"type": "image", "url": "a.png"}]}])
