"""GGUF files of a real size that take seconds to make, since all their layers are alike."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.rows import need

Q4_K_VALUES, Q4_K_BYTES = 256, 144
# A block's scale and minimum, for which its values are centred and about as large as trained ones.
Q4_K_FACTORS = np.array([1e-4, 7.5e-4], np.float16).view(np.uint8)
PATTERN_ROWS = 1021


def random_matrix(weights: str, rows: int, columns: int) -> Any:
    """As bytes."""
    generator = np.random.default_rng(0)
    if weights == "bf16":
        values = 0.02 * generator.standard_normal((PATTERN_ROWS, columns), np.float32)
        pattern = (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    else:
        shape = (PATTERN_ROWS, columns // Q4_K_VALUES, Q4_K_BYTES)
        blocks = generator.integers(256, size=shape, dtype=np.uint8)
        blocks[..., : len(Q4_K_FACTORS)] = Q4_K_FACTORS
        pattern = blocks.reshape(PATTERN_ROWS, -1)
    return np.resize(pattern, (rows, pattern.shape[1]))


def add_settings(writer: Any, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: Any, size: int) -> None:
    """Bytes, made-up words, and an end token."""
    spelled = [*range(33, 127), *range(161, 173), *range(174, 256 + 68)]
    tokens = [chr(code) for code in spelled] + ["ab"]
    tokens += [f"Ġw{index}" for index in range(len(tokens), size - 1)] + ["<|end|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * (size - 1) + [3])
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(size - 1)


def shapes_of(config: Any) -> dict[str, tuple[int, ...]]:
    width, inner, head = (config[k] for k in ("hidden_size", "intermediate_size", "head_dim"))
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (width,),
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    if config["model_type"] == "qwen3":
        layer |= {"attn_q_norm": (head,), "attn_k_norm": (head,)}
    shapes = {"token_embd": (config["vocab_size"], width), "output_norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["output"] = shapes["token_embd"]
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def random_gguf(config: Any, weights: str, folder: Path) -> Path:
    """For a Llama or a Qwen3, in bf16 or q4_k. A file that `folder` has is used again."""
    sizes = "x".join(str(config[k]) for k in ("num_hidden_layers", "hidden_size", "vocab_size"))
    path = folder / f"{config['model_type']}-{sizes}-{weights}.gguf"
    if path.exists():
        return path
    gguf, matrix = need("gguf"), cache(random_matrix)
    writer = gguf.GGUFWriter(path.with_suffix(".part"), config["model_type"])
    add_settings(writer, config)
    add_tokenizer(writer, config["vocab_size"])
    stored = gguf.GGMLQuantizationType[weights.upper()]
    for name, shape in shapes_of(config).items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            writer.add_tensor(f"{name}.weight", matrix(weights, *shape), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)
