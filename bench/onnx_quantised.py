"""Quantised ONNX models, made or published with ONNX Runtime's tools, and their inputs."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.program import Arrays
from bench.rows import need

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, KV_HEADS, HEAD_WIDTH = 30, 3, 64
TEXT = (
    "The lighthouse keeper climbed the stairs each evening, lit the lamp, and wrote the weather in"
    " his book. In winter the boat came only once a month, so he learned to bake his own bread."
)


def smollm(work: Path, level: int) -> Path:
    """4-bit weights and contrib ops. Level 4 rounds the activations to 8 bits, and 1 keeps f32."""
    folder = work / f"smollm-int4-level{level}"
    if not (folder / "model.onnx").exists():
        need("onnxruntime_genai")
        line = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM]
        line += ["-p", "int4", "-e", "cpu", "-o", str(folder), "-c", str(work / "genai-cache")]
        line += ["--extra_options", "hf_token=false", f"accuracy_level={level}"]
        subprocess.run(line, check=True, capture_output=True)
    return folder / "model.onnx"


def token_ids(model: Path, batch: int, count: int) -> Any:
    tokenizer = need("tokenizers").Tokenizer.from_file(str(model.with_name("tokenizer.json")))
    return np.resize(np.array(tokenizer.encode(TEXT).ids), (batch, count))


def step_inputs(ids: Any, past: list[Any] | None = None) -> Arrays:
    """`past` is the outputs that follow the logits, from the step before."""
    names = [f"past_key_values.{i}.{kind}" for kind in ("key", "value") for i in range(LAYERS)]
    past = past or [np.zeros((len(ids), KV_HEADS, 0, HEAD_WIDTH), np.float32)] * len(names)
    mask = np.ones((len(ids), past[0].shape[2] + ids.shape[1]), np.int64)
    return {"input_ids": ids, "attention_mask": mask} | dict(zip(names, past, strict=True))


def prompt_and_token(model: Path, peer: Any, batch: int, tokens: int) -> Iterator[Arrays]:
    """The token's cache is what `peer` makes of the prompt."""
    ids = token_ids(model, batch, tokens + 1)
    prompt = step_inputs(ids[:, :tokens])
    yield prompt
    names = [name.replace("past_key_values", "present") for name in list(prompt)[2:]]
    yield step_inputs(ids[:, tokens:], peer.run(names, prompt))


def optimised_minilm(source: Path, work: Path, *, quantised: bool) -> Path:
    """With Attention, EmbedLayerNormalization and the like; or with 4-bit weights."""
    path = work / f"minilm-{'q4' if quantised else 'fused'}.onnx"
    if path.exists():
        return path
    if quantised:
        tools = need("onnxruntime.quantization.matmul_nbits_quantizer")
        quantiser = tools.MatMulNBitsQuantizer(need("onnx").load(source), block_size=32)
        quantiser.process()
        quantiser.model.save_model_to_file(str(path))
    else:
        optimiser = need("onnxruntime.transformers.optimizer")
        optimiser.optimize_model(str(source), "bert", 12, 384).save_model_to_file(str(path))
    return path
