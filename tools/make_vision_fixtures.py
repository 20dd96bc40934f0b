"""Makes the tiny SmolVLM in tests/fixtures/vision, with transformers' replies about made-up images.

expected/cases.json lists chats, whose images are files in that folder, with their tokens and the
log-probabilities of those.
"""

import json
import shutil
from typing import Any

import numpy as np
import torch
from make_decoder_fixtures import CHAT, LIBRARY, Settings, byte_tokenizer, randomise
from make_decoder_fixtures import FOLDER as DECODER_FOLDER
from PIL import Image

FOLDER = DECODER_FOLDER.parent / "vision/smolvlm"
SIZES = {"wide": (71, 23), "tall": (30, 44), "tiny": (5, 5), "other": (71, 23)}
TILE = 12
MARKS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
MARKS += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
TEMPLATE = (
    "{% for m in messages %}{{ '<turn>' + m.role + '\n' }}{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}</s>{% endfor %}"
    "{{ '<turn>assistant\n' }}"
)
VISION: Settings = {"hidden_size": 10, "intermediate_size": 7, "num_hidden_layers": 2}
VISION |= {"num_attention_heads": 2, "image_size": TILE, "patch_size": 3}
CHATS = [
    ["wide.png", "What is it?"],
    ["other.png", "What is it?"],
    ["Is ", "tall.png", " like ", "tiny.png", "?"],
    ["Hello"],
]


def part_of(text: str) -> Settings:
    if text.endswith(".png"):
        return {"type": "image", "image": Image.open(FOLDER / "expected" / text)}
    return {"type": "text", "text": text}


def reply(model: Any, processor: Any, parts: list[str]) -> Settings:
    chat = [{"role": "user", "content": list(map(part_of, parts))}]
    inputs = processor.apply_chat_template(
        chat, tokenize=True, return_dict=True, return_tensors="pt"
    )
    made = model.generate(
        **inputs, max_new_tokens=6, output_logits=True, return_dict_in_generate=True
    )
    prompt = inputs["input_ids"][0].tolist()
    return {
        "parts": parts,
        "prompt_tokens": prompt,
        "tokens": made.sequences[0, len(prompt) :].tolist(),
        "logprobs": [logits.log_softmax(-1).max().item() for logits in made.logits],
    }


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "expected").mkdir(parents=True)
    generator = np.random.default_rng(0)
    for name, (width, height) in SIZES.items():
        coarse = Image.fromarray(generator.integers(256, size=(4, 6, 3), dtype=np.uint8))
        coarse.resize((width, height), Image.Resampling.NEAREST).save(
            FOLDER / f"expected/{name}.png"
        )

    bpe = byte_tokenizer()
    bpe.add_special_tokens(MARKS)
    tokenizer = LIBRARY.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="</s>")
    images = LIBRARY.Idefics3ImageProcessorPil(
        size={"longest_edge": 34}, max_image_size={"longest_edge": TILE}, image_mean=[0.4, 0.5, 0.6]
    )
    processor = LIBRARY.Idefics3Processor(images, tokenizer, 4, chat_template=TEMPLATE)
    config = LIBRARY.Idefics3Config(
        vision_config=VISION,
        text_config=CHAT | {"vocab_size": len(tokenizer), "pad_token_id": 257},
        image_token_id=bpe.token_to_id("<image>"),
    )
    model = LIBRARY.AutoModelForImageTextToText.from_config(config).eval()
    randomise(model)
    cases = [reply(model, processor, parts) for parts in CHATS]
    (FOLDER / "expected/cases.json").write_text(json.dumps(cases) + "\n")
    processor.save_pretrained(FOLDER)
    model.bfloat16().save_pretrained(FOLDER)


if __name__ == "__main__":
    main()
