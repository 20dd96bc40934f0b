"""GGUF files of a real size that take seconds to make, since all their layers are alike."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.rows import need

# The values and the bytes of a block, and the factors that it starts with. For those, its values
# are centred and about as large as trained ones.
BLOCKS: dict[str, tuple[int, int, Any]] = {
    "q4_k": (256, 144, np.array([1e-4, 7.5e-4], np.float16).view(np.uint8)),
    "q8_0": (32, 34, np.array([2.5e-4], np.float16).view(np.uint8)),
    "mxfp4": (32, 17, np.array([120], np.uint8)),
}
ARCHITECTURES = {"qwen3_moe": "qwen3moe", "gpt_oss": "gpt-oss"}
PATTERN_ROWS = 1021


def random_matrix(weights: str, *shape: int) -> Any:
    """As bytes."""
    generator = np.random.default_rng(0)
    if weights in BLOCKS:
        values, size, factors = BLOCKS[weights]
        blocks = generator.integers(
            256, size=(PATTERN_ROWS, shape[-1] // values, size), dtype=np.uint8
        )
        blocks[..., : len(factors)] = factors
        pattern = blocks.reshape(PATTERN_ROWS, -1)
    else:
        floats = 0.02 * generator.standard_normal((PATTERN_ROWS, shape[-1]), np.float32)
        halves = (floats.view(np.uint32) >> 16).astype(np.uint16)
        pattern = (halves if weights == "bf16" else floats).view(np.uint8)
    return np.resize(pattern, (*shape[:-1], pattern.shape[1]))


def expert_width(config: Any) -> int:
    return int(config.get("moe_intermediate_size", config["intermediate_size"]))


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
    if "sliding_window" in config:
        writer.add_sliding_window(config["sliding_window"])
    if "num_local_experts" in config:
        writer.add_expert_count(config["num_local_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(expert_width(config))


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


def layer_of(config: Any) -> dict[str, tuple[int, ...]]:
    width, inner, head = (config[k] for k in ("hidden_size", "intermediate_size", "head_dim"))
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    linears: dict[str, tuple[int, ...]] = {
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
    }
    if count := config.get("num_local_experts"):
        inner = expert_width(config)
        linears |= {"ffn_gate_inp": (count, width), "ffn_down_exps": (count, width, inner)}
        linears |= dict.fromkeys(("ffn_gate_exps", "ffn_up_exps"), (count, inner, width))
    else:
        linears |= {
            "ffn_gate": (inner, width),
            "ffn_up": (inner, width),
            "ffn_down": (width, inner),
        }
    vectors = {"attn_norm": width}
    if config["model_type"].startswith("qwen3"):
        vectors |= {"attn_q_norm": head, "attn_k_norm": head}
    layer = {f"{name}.weight": shape for name, shape in linears.items()}
    if config["model_type"] == "gpt_oss":
        vectors |= {"post_attention_norm": width, "attn_sinks": config["num_attention_heads"]}
        layer |= {f"{name}.bias": shape[:-1] for name, shape in linears.items()}
    else:
        vectors["ffn_norm"] = width
    return layer | {f"{name}.weight": (size,) for name, size in vectors.items()}


def shapes_of(config: Any) -> dict[str, tuple[int, ...]]:
    width = config["hidden_size"]
    shapes = {"token_embd.weight": (config["vocab_size"], width), "output_norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["output.weight"] = shapes["token_embd.weight"]
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer_of(config).items()}
    return shapes


def type_of(name: str, weights: str) -> str:
    """As in the published files."""
    if name.endswith(".bias") or "ffn_gate_inp" in name:
        return "f32"
    return "q8_0" if weights == "mxfp4" and "_exps" not in name else weights


def random_gguf(config: Any, weights: str, folder: Path) -> Path:
    """For a Llama, a Qwen3 or a gpt-oss. A file that `folder` has is used again."""
    sizes = "x".join(str(config[k]) for k in ("num_hidden_layers", "hidden_size", "vocab_size"))
    path = folder / f"{config['model_type']}-{sizes}-{weights}.gguf"
    if path.exists():
        return path
    gguf, matrix = need("gguf"), cache(random_matrix)
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(path.with_suffix(".part"), architecture)
    add_settings(writer, config)
    add_tokenizer(writer, config["vocab_size"])
    for name, shape in shapes_of(config).items():
        if len(shape) == 1 and name.endswith(".weight"):
            writer.add_tensor(name, np.ones(shape, np.float32))
        else:
            stored = type_of(name, weights)
            number = gguf.GGMLQuantizationType[stored.upper()]
            writer.add_tensor(name, matrix(stored, *shape), raw_dtype=number)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)
