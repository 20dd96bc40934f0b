"""Has llama.cpp's converter write some tiny models as GGUF, in tests/fixtures/gguf/converted.

It knows only published tokenizers, so the files of the models for text alone have none.
"""

import argparse
import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
DECODERS = ["gemma4", "gemma4_unified", "gpt2", "ministral3", "phi3", "smollm3"]
DECODERS += ["deepseek_v3", "deepseek_v3_lite", "gemma4_moe", "gpt_oss", "gpt_oss_mxfp4"]
DECODERS += ["granitemoe", "mixtral", "qwen3_moe"]
RECURRENT = ["qwen3_5", "qwen3_5_moe"]
EMBEDDERS = ["bert", "gemma", "qwen3", "xlm_roberta_reranker"]
PUBLISHED_AS = {"Gemma4UnifiedForCausalLM": "Gemma4ForCausalLM", "Qwen3Model": "Qwen3ForCausalLM"}


def convert(folder: Path, name: str) -> None:
    conversion: Any = importlib.import_module("conversion")
    gguf: Any = importlib.import_module("gguf")
    settings = conversion.ModelBase.load_hparams(folder, False)
    architecture = settings["architectures"][0]
    kind = conversion.get_model_class(PUBLISHED_AS.get(architecture, architecture))
    output = FIXTURES / "gguf/converted" / f"{name}.gguf"
    output.parent.mkdir(exist_ok=True)
    dense = {"sentence_transformers_dense_modules": True}
    kind.no_mtp = True  # These models have no layer for drafting tokens.
    model = kind(folder, gguf.LlamaFileType.MOSTLY_BF16, output, **dense)
    model.get_vocab_base_pre = lambda _: "gpt-2"
    if folder.parent.name != "embedding":
        model.set_vocab = getattr(model, "impl", model).set_vocab = model._set_vocab_none
        counted = {"model": {"vocab": [0] * settings["vocab_size"]}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(counted))
    elif name in ("gemma", "qwen3"):
        model.set_vocab = model._set_vocab_gpt2
    model.write()


def convert_with_mmproj(folder: Path, name: str) -> None:
    conversion: Any = importlib.import_module("conversion")
    gguf: Any = importlib.import_module("gguf")
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    output = FIXTURES / "gguf/converted/vision"
    output.mkdir(exist_ok=True)
    half = gguf.LlamaFileType.MOSTLY_BF16
    kind = conversion.get_model_class("LlamaForCausalLM" if name == "smolvlm" else architecture)
    kind.no_mtp = True
    model = kind(folder, half, output / f"{name}-BF16.gguf")
    model.get_vocab_base_pre = lambda _: "gpt-2"
    model.set_vocab = model._set_vocab_gpt2
    model.write()
    kind = conversion.get_model_class(architecture, mmproj=True)
    kind(folder, half, output / f"mmproj-{name}-BF16.gguf").write()
    if name == "smolvlm":
        # Older converters exchanged these names, and the published files are theirs.
        older = kind(folder, half, output / "older/mmproj-model-bf16.gguf")
        usual, other = older.map_tensor_name, {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
        older.map_tensor_name = lambda key: ".".join(other.get(p, p) for p in usual(key).split("."))
        (output / "older").mkdir(exist_ok=True)
        older.write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's source folder")
    source = parser.parse_args().source
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    for group, names in (("decoder", DECODERS), ("recurrent", RECURRENT), ("embedding", EMBEDDERS)):
        for name in names:
            with tempfile.TemporaryDirectory() as scratch:
                convert(
                    shutil.copytree(FIXTURES / group / name, Path(scratch) / group / name), name
                )
    for config in sorted(FIXTURES.glob("vision/*/config.json")):
        convert_with_mmproj(config.parent, config.parent.name)


if __name__ == "__main__":
    main()
