"""Writes tests/fixtures/tokenizer/pre_tokenizers.json: llama.cpp's ids under each pre-tokenizer.

    python tools/make_pre_tokenizer_fixture.py /path/to/llama-tokenize

The vocabulary is trained on the text without cutting it into words, so that its merges cross every
place where a pre-tokenizer might cut.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

ROOT = Path(__file__).parent.parent
# llama.cpp has read the first two differently since b9222, and does not tell case for the third.
LEFT_OUT = {"pixtral", "glm4", "youtu"}
# For these, b9222 departs from the models' own tokenizers on RARE, which later versions mend.
WITHOUT_RARE = {"tekken", "gpt-4o", "llama4", "kanana2", "minimax-m2"}
WITHOUT_RARE |= {"deepseek-v3", "hunyuan-dense", "joyai-llm"}
RARE = "|~^ नमस्ते दुनिया। "
TEXT = (
    "It's WE'LL camelCase HTTPServer's 1234567 x12 3.14 (x):\n a/\n/b -> café `a`+b $5 <i> "
    "你好，世界。ひらがなカタカナ 한국어！ привет, мир… ab\u200dc .Net\r\n\r\n"
    "   two\t\ttabs \n\n  😀!! a_b-c “quoted” ａｂ ﬁ գիր       wide,\n\n\nend?!/  "
)


def ids_from_llama_cpp(
    program: str, name: str, text: str, tokens: list[str], merges: list[str]
) -> list[int] | None:
    """None if this llama.cpp does not know the name."""
    with tempfile.TemporaryDirectory() as folder:
        model, prompt = Path(folder) / "model.gguf", Path(folder) / "text"
        writer = gguf.GGUFWriter(model, "llama")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(name)
        writer.add_token_list(tokens)
        writer.add_token_merges(merges)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        prompt.write_bytes(text.encode())
        command = [program, "-m", str(model), "-f", str(prompt), "--ids", "--no-bos", "--no-escape"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if "unknown pre-tokenizer type" in result.stderr:
        return None
    result.check_returncode()
    ids: list[int] = json.loads(result.stdout)
    return ids


def main() -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [
        (RARE + TEXT)[at : at + length] for at in range(len(RARE + TEXT)) for length in (2, 3)
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        pieces, trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    )
    model = json.loads(tokenizer.to_str())["model"]
    # No merge leads to the last token, so only a family that takes whole words first finds it.
    tokens = [*sorted(model["vocab"], key=model["vocab"].get), "ĠcamelCase"]
    merges = [" ".join(pair) for pair in model["merges"]]

    source = (ROOT / "src/text/gguf_families.cpp").read_text()
    lists = re.findall(r'^ {6}\{(?:\.names = )?\{(".*?)\}', source, re.DOTALL | re.MULTILINE)
    groups: dict[tuple[str, str], list[str]] = {}
    for name in re.findall(r'"(.*?)"', "".join(lists)):
        if name in LEFT_OUT:
            continue
        start = "" if name in WITHOUT_RARE else RARE
        ids = ids_from_llama_cpp(sys.argv[1], name, start + TEXT, tokens, merges)
        if ids is None:
            print(f"this llama.cpp does not know {name}")
        else:
            groups.setdefault((start, json.dumps(ids)), []).append(name)
    cases = [
        {"names": names, "start": start, "ids": json.loads(ids)}
        for (start, ids), names in groups.items()
    ]
    fixture = {"text": TEXT, "tokens": tokens, "merges": merges, "cases": cases}
    (ROOT / "tests/fixtures/tokenizer/pre_tokenizers.json").write_text(
        json.dumps(fixture, ensure_ascii=False, separators=(",", ":")) + "\n"
    )


if __name__ == "__main__":
    main()
