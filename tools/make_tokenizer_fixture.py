"""Trains two small BPE tokenizers, and records how `tokenizers` encodes awkward text."""

import json
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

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

SHAPE_TEXTS = [
    "",
    CORPUS[0],
    "(x):\n -> 1234567 e\u0301 \U0001f600\U0001f600     THEY'RE  \r\n\n ",
    " the<s>the </s> other thread<|start|>bananas",
    "\u0130\ufb01\u00bd \u1112\u1161\u11ab a\u0301\u0323 \u180e \u2581x",
]

MARK = "\u2581"
UNMARK = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]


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


def split(pattern: str) -> pre_tokenizers.PreTokenizer:
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), spell])


def begin_with(name: str, tokenizer: Tokenizer) -> processors.PostProcessor:
    tokens = [(name, tokenizer.token_to_id(name))]
    return processors.TemplateProcessing(single=f"{name} $A", special_tokens=tokens)


def train_characters() -> Tokenizer:
    """A vocabulary of characters with tokens for bytes, as SentencePiece makes them."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=370, special_tokens=names, show_progress=False)
    trained.train_from_iterator(CORPUS[:2], trainer)
    merges = [tuple(pair) for pair in json.loads(trained.to_str())["model"]["merges"]]
    tokenizer = Tokenizer(
        models.BPE(
            trained.get_vocab(), merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True
        )
    )
    tokenizer.add_special_tokens(names[:3])
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]
    )
    tokenizer.post_processor = begin_with("<s>", tokenizer)
    tokenizer.decoder = decoders.Sequence([*UNMARK, decoders.Strip(" ", 1, 0)])
    return tokenizer


def byte_shapes(base: Tokenizer) -> dict[str, dict[str, Any]]:
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    digits = pre_tokenizers.Digits(individual_digits=True)
    return {
        "llama3": {
            "pre_tokenizer": split(words.replace("DIGITS", "{1,3}")),
            "post_processor": processors.Sequence(
                [processors.ByteLevel(), begin_with("<|start|>", base)]
            ),
            "model.ignore_merges": True,
        },
        "qwen": {
            "normalizer": normalizers.NFC(),
            "pre_tokenizer": split(words.replace("DIGITS", "")),
        },
        "smollm": {"pre_tokenizer": pre_tokenizers.Sequence([digits, base.pre_tokenizer])},
        "nfkc": {"normalizer": normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])},
        "nfkd": {"normalizer": normalizers.Sequence([normalizers.NFKD(), normalizers.Strip()])},
    }


def character_shapes() -> dict[str, dict[str, Any]]:
    shapes: dict[str, dict[str, Any]] = {
        "llama2": {},
        "mistral": {
            "normalizer": None,
            "pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
        },
        "gemma": {
            "normalizer": normalizers.Replace(" ", MARK),
            "pre_tokenizer": pre_tokenizers.Split(" ", "merged_with_previous"),
            "decoder": decoders.Sequence(UNMARK),
        },
        "unknowns": {
            "normalizer": normalizers.NFD(),
            "pre_tokenizer": pre_tokenizers.Sequence(
                [pre_tokenizers.Digits(), pre_tokenizers.Metaspace()]
            ),
            "decoder": decoders.Metaspace(),
            "model.byte_fallback": False,
        },
        "added": {
            "added": [
                AddedToken("the", single_word=True, normalized=False),
                AddedToken("thread", normalized=True),
                AddedToken("->", lstrip=True, rstrip=True, normalized=False),
            ],
            "decoder": decoders.Sequence([*UNMARK, decoders.Strip(" ", 2, 0)]),
        },
    }
    for behaviour in ("removed", "merged_with_previous", "merged_with_next", "contiguous"):
        invert = behaviour == "contiguous"
        shapes[behaviour] = {
            "pre_tokenizer": pre_tokenizers.Split(Regex("[ae]"), behaviour, invert)
        }
    return shapes


def record_shape(base: Tokenizer, changes: dict[str, Any]) -> dict[str, Any]:
    """A merge patch that turns the base's file into this shape's, and what the result does."""
    tokenizer = Tokenizer.from_str(base.to_str())
    for key, value in changes.items():
        if key == "added":
            tokenizer.add_tokens(value)
        elif key.startswith("model."):
            setattr(tokenizer.model, key.removeprefix("model."), value)
        else:
            setattr(tokenizer, key, value)
    before, after = json.loads(base.to_str()), json.loads(tokenizer.to_str())
    patch = {key: value for key, value in after.items() if value != before[key]}
    patch["model"] = {k: v for k, v in after["model"].items() if v != before["model"][k]}
    ids = [tokenizer.encode(text).ids for text in SHAPE_TEXTS]
    decoded = [tokenizer.decode(row, skip_special_tokens=False) for row in ids]
    return {"patch": patch, "ids": ids, "decoded": decoded}


def write_shapes() -> None:
    spelled, characters = train(), train_characters()
    characters.save(str(FOLDER / "characters.json"), pretty=False)
    shapes = [
        {"name": name, "base": file, **record_shape(base, changes)}
        for file, base, table in (
            ("tokenizer.json", spelled, byte_shapes(spelled)),
            ("characters.json", characters, character_shapes()),
        )
        for name, changes in table.items()
    ]
    lines = ",\n".join(json.dumps(shape, separators=(",", ":")) for shape in shapes)
    texts = json.dumps(SHAPE_TEXTS)
    (FOLDER / "shapes.json").write_text(f'{{"texts": {texts}, "shapes": [\n{lines}\n]}}\n')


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
    write_shapes()


if __name__ == "__main__":
    main()
