"""Trains a small byte-level BPE tokenizer, and records how `tokenizers` encodes awkward text."""

import json
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "tokenizer"

CORPUS = [
    "The weaver's thread isn't there; they're weaving the other threads, and we'll see them.",
    "def weave(x):\n    return x -> 1234567 + 1234\n\n\n",
    "aaaaaaaa bananas      caf\u00e9 cafe\u0301 \u4f60\u597d\u4e16\u754c \U0001f600\U0001f600",
]

TEXTS = [
    "",
    *CORPUS,
    "(x):\n",
    "a" * 37,
    "  two   runs of spaces \t\r\n ",
    "THEY'RE 'll ''s it'd",
    "\u00bd \u0663\u0664 x\u00a0\u00a0y  \u180e  \u2028z \x00\x1c\x7f\u00ad",
    "\U0001f469\u200d\U0001f467 \u041f\u0440\u0438\u0432\u0435\u0442",
    "<|start|>the<|0.00|> end<|endoftext|><|",
    "<|0.00|>x<|0.00|><|0.00",
    "the \u3000<mask>\n thread",
]


def train() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=340,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|start|>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens(["<|0.00|>", "<|0.00|>x"])
    return tokenizer


def encode(tokenizer: Tokenizer, text: str, *, match_special: bool) -> list[int]:
    tokenizer.encode_special_tokens = not match_special
    return list(tokenizer.encode(text).ids)


def main() -> None:
    tokenizer = train()
    FOLDER.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)
    cases = [
        {
            "text": text,
            "plain": encode(tokenizer, text, match_special=False),
            "special": encode(tokenizer, text, match_special=True),
        }
        for text in TEXTS
    ]
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    for case, text in zip(cases, TEXTS, strict=True):
        case["prefixed"] = encode(tokenizer, text, match_special=True)
    lines = ",\n".join(json.dumps(case) for case in cases)
    (FOLDER / "cases.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
