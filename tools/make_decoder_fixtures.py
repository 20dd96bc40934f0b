"""Makes the tiny language models in tests/fixtures/decoder, with transformers' results.

Each folder is a checkpoint as save_pretrained writes it. Its `expected` folder has input_ids.npy
and logits.npy, and for each variant NAME.json, another config for the same weights in the older
spelling, with the logits in NAME.npy.
"""

import importlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/decoder"
BATCH, TOKENS = 3, 13
LIBRARY: Any = transformers

Settings = dict[str, Any]

SMALL: Settings = {
    "vocab_size": 37,
    "hidden_size": 24,
    "intermediate_size": 28,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
}

# Its rows are whole blocks of 32, so that it can be quantised. It has more logits than tokens.
CHAT: Settings = SMALL | {
    "model_type": "llama",
    "vocab_size": 264,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "head_dim": 24,
    "max_position_embeddings": 256,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ '<turn>' + m['role'] + '\n' + m['content'] + '</s>' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<turn>assistant\n' }}{% endif %}"
)

LONGROPE: Settings = {
    "type": "longrope",
    "short_factor": [1.0, 1.2, 1.5, 2.0],
    "long_factor": [1.5, 3.0, 5.0, 9.0],
}
YARN: Settings = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
SCALINGS: dict[str, Settings] = {
    "linear": {"type": "linear", "factor": 2.5},
    "llama3": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    },
    "yarn": YARN,
    "yarn_tuned": YARN
    | {"beta_fast": 3, "beta_slow": 0.5, "mscale": 1.5, "mscale_all_dim": 0.7, "truncate": False},
    "longrope_short": LONGROPE | {"original_max_position_embeddings": TOKENS},
    "longrope_long": LONGROPE | {"original_max_position_embeddings": TOKENS - 1},
    "dynamic_short": {"type": "dynamic", "factor": 3.0},
}

GEMMA: Settings = SMALL | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 4,
    "sliding_window": 5,
    "sliding_window_pattern": 3,
    "query_pre_attn_scalar": 11,
    "rope_theta": 300.0,
    "rope_local_base_freq": 20.0,
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
}
VISION: Settings = {
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 4,
    "patch_size": 2,
}
QWEN_WINDOW: Settings = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
PHI3: Settings = {key: value for key, value in SMALL.items() if key != "head_dim"} | {
    "model_type": "phi3",
    "hidden_size": 72,
    "partial_rotary_factor": 0.7,
    "pad_token_id": 0,
    "sliding_window": 9,
    "original_max_position_embeddings": 16,
    "rope_scaling": LONGROPE,
}
MINISTRAL3: Settings = SMALL | {
    "model_type": "ministral3",
    "rope_parameters": {"rope_type": "yarn", "rope_theta": 50.0, "factor": 16.0}
    | {"original_max_position_embeddings": 4, "llama_4_scaling_beta": 0.3}
    | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
GEMMA4: Settings = SMALL | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
    "sliding_window": 5,
    "global_head_dim": 16,
    "final_logit_softcapping": 3.0,
    "num_kv_shared_layers": 0,
}
EXPERTS: Settings = {"num_experts_per_tok": 2, "moe_intermediate_size": 11}
GPT_OSS: Settings = SMALL | {
    "model_type": "gpt_oss",
    "num_local_experts": 5,
    "num_experts_per_tok": 3,
    "sliding_window": 5,
    "rope_scaling": YARN | {"truncate": False},
}
DEEPSEEK: Settings = (
    {key: value for key, value in SMALL.items() if key != "head_dim"}
    | EXPERTS
    | {"model_type": "deepseek_v3", "num_key_value_heads": 6, "first_k_dense_replace": 1}
    | {"q_lora_rank": 13, "kv_lora_rank": 10, "qk_nope_head_dim": 7, "qk_rope_head_dim": 6}
    | {"v_head_dim": 5, "n_routed_experts": 12, "n_group": 4, "topk_group": 2}
    | {"n_shared_experts": 2, "scoring_func": "sigmoid", "num_nextn_predict_layers": 0}
    | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
)

# The config of each model, and how its variants differ from it.
MODELS: dict[str, tuple[Settings, dict[str, Settings]]] = {
    "chat": (CHAT, {}),
    "llama": (
        SMALL
        | {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "rope_theta": 50.0}
        | {"rope_scaling": SCALINGS["llama3"]},
        {name: {"rope_scaling": scaling} for name, scaling in SCALINGS.items()}
        | {
            "dynamic_long": {
                "rope_scaling": SCALINGS["dynamic_short"],
                "max_position_embeddings": 7,
            }
        },
    ),
    "mistral": (
        SMALL | {"model_type": "mistral", "sliding_window": 5},
        {"no_window": {"sliding_window": None}},
    ),
    "qwen2": (
        SMALL | QWEN_WINDOW | {"model_type": "qwen2", "tie_word_embeddings": True},
        {"window": {}, "window_off": {"use_sliding_window": False}},
    ),
    "qwen3": (SMALL | {"model_type": "qwen3", "rope_theta": 100.0}, {}),
    "gemma3": (GEMMA, {"capped": {"final_logit_softcapping": 1.5}}),
    "gemma3_multimodal": (
        {"model_type": "gemma3", "text_config": GEMMA, "vision_config": VISION}
        | {"mm_tokens_per_image": 4},
        {},
    ),
    "gemma4": (
        GEMMA4
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 5, "vocab_size_per_layer_input": 37},
        {"sizes_once": {}},
    ),
    "gemma4_unified": (
        GEMMA4
        | {"model_type": "gemma4_unified_text", "num_hidden_layers": 2}
        | {"layer_types": ["sliding_attention", "full_attention"]}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        {"sizes_once": {}},
    ),
    "phi3": (
        PHI3,
        {
            "long": {"original_max_position_embeddings": 8},
            "su": {"rope_scaling": LONGROPE | {"type": "yarn"}},
        },
    ),
    "smollm3": (
        SMALL | {"model_type": "smollm3", "num_hidden_layers": 5, "pad_token_id": 0},
        {"window": {"use_sliding_window": True, "sliding_window": 5, "no_rope_layer_interval": 2}},
    ),
    "ministral": (
        SMALL
        | {"model_type": "ministral", "sliding_window": 5}
        | {"layer_types": ["full_attention", "sliding_attention"]},
        {},
    ),
    "ministral3": (MINISTRAL3, {}),
    "gpt2": (
        {"model_type": "gpt2", "vocab_size": 37, "n_embd": 21, "n_head": 3, "n_layer": 2}
        | {"n_positions": 64, "n_ctx": 64, "bos_token_id": 0, "eos_token_id": 0},
        {"scaled": {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}},
    ),
    "mixtral": (SMALL | {"model_type": "mixtral", "num_local_experts": 5}, {}),
    "qwen3_moe": (
        SMALL | EXPERTS | {"model_type": "qwen3_moe", "num_experts": 7, "norm_topk_prob": True},
        {"not_normalised": {"norm_topk_prob": False}},
    ),
    "qwen3_moe_mixed": (
        SMALL
        | EXPERTS
        | {"model_type": "qwen3_moe", "num_experts": 3, "num_hidden_layers": 4}
        | {"decoder_sparse_step": 2, "mlp_only_layers": [1]},
        {},
    ),
    "gemma4_moe": (
        GEMMA4
        | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
        | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2}
        | {"moe_intermediate_size": 11, "hidden_size_per_layer_input": 0},
        {},
    ),
    "gpt_oss": (GPT_OSS, {"clamped": {"swiglu_limit": 0.5}}),
    "gpt_oss_mxfp4": (GPT_OSS | {"hidden_size": 32, "intermediate_size": 64}, {}),
    "deepseek_v3": (
        DEEPSEEK,
        {"plain": {"rope_interleave": False, "norm_topk_prob": False, "rope_scaling": None}},
    ),
    "deepseek_v3_lite": (DEEPSEEK | {"q_lora_rank": None, "n_group": 1, "topk_group": 1}, {}),
    "granitemoe": (
        {key: value for key, value in SMALL.items() if key != "head_dim"}
        | {"model_type": "granitemoe", "num_local_experts": 5, "attention_multiplier": 0.3}
        | {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 2.0},
        {},
    ),
}


def build(settings: Settings) -> Any:
    """The config goes through a file, and so through the conversions that published ones get."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(settings))
        config = LIBRARY.AutoConfig.from_pretrained(folder)
    plainly = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return LIBRARY.AutoModelForCausalLM.from_config(config, **plainly).eval()


def randomise(model: Any) -> None:
    """Gains start as ones and biases as zeros, which hides mistakes. All values fit bf16."""
    learned = ("layer_scalar", "e_score_correction_bias")
    buffers = [buffer for name, buffer in model.named_buffers() if name.endswith(learned)]
    for parameter in [*model.parameters(), *buffers]:
        noise = torch.randn_like(parameter)
        if parameter.dim() == 1:
            parameter.add_(0.3 * noise)
        else:
            parameter.copy_(noise / parameter.shape[-1] ** 0.5)
        parameter.copy_(parameter.bfloat16())


def round_to_mxfp4(model: Any) -> dict[str, torch.Tensor]:
    """Gives the experts random MXFP4 values, and returns the checkpoint in that form."""
    decode = importlib.import_module("transformers.integrations.mxfp4").convert_moe_packed_tensors
    stored = {}
    for name, weight in model.state_dict().items():
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            stored[name] = weight.bfloat16()
            continue
        count, inputs, outputs = weight.shape
        blocks = torch.randint(256, (count, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:-1], dtype=torch.uint8)
        weight.copy_(decode(blocks, scales))
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    return stored


def save_text_encoder_case(model: Any, ids: torch.Tensor, expected: Path) -> None:
    mask = (torch.arange(TOKENS) < torch.tensor([[4], [TOKENS], [9]])).long()
    states = model(ids, attention_mask=mask, output_hidden_states=True).hidden_states
    np.save(expected / "attention_mask.npy", mask.numpy())
    np.save(expected / "masked_hidden_states.npy", states[1].numpy())


def byte_tokenizer() -> Any:
    library: Any = tokenizers
    alphabet = sorted(library.pre_tokenizers.ByteLevel.alphabet())
    bpe = library.Tokenizer(library.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    bpe.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = library.decoders.ByteLevel()
    bpe.add_special_tokens(["<s>", "</s>", "<turn>"])
    return bpe


def save_chat_case(model: Any, folder: Path) -> None:
    """A tokenizer of single bytes, and what greedy search makes of a few prompts."""
    bpe = byte_tokenizer()
    bpe.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 256)]
    )
    tokenizer = LIBRARY.PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    tokenizer.save_pretrained(folder)

    def case(prompt: list[int], **options: Any) -> Settings:
        ids = model.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False, **options)
        tokens = ids[0, len(prompt) :].tolist()
        text = tokenizer.decode(tokens, skip_special_tokens=True)
        return {"prompt_tokens": prompt, "tokens": tokens, "text": text}

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    results = {
        "raw": case(tokenizer.encode("Hello")),
        "penalised": case(tokenizer.encode("Hello"), repetition_penalty=1.7),
        "long": case(tokenizer.encode("Warp and weft. " * 11)),
        "chat": case(chat),
    }
    (folder / "expected/results.json").write_text(json.dumps(results) + "\n")


def save_model(name: str, settings: Settings, variants: dict[str, Settings]) -> None:
    folder = FOLDER / name
    expected = folder / "expected"
    expected.mkdir(parents=True)
    model = build(settings)
    randomise(model)
    packed = round_to_mxfp4(model) if name.endswith("mxfp4") else None
    ids = torch.randint(model.config.get_text_config().vocab_size, (BATCH, TOKENS))
    np.save(expected / "input_ids.npy", ids.numpy())
    np.save(expected / "logits.npy", model(ids).logits.numpy())
    for variant, changes in variants.items():
        other = build(settings | changes)
        other.load_state_dict(model.state_dict())
        (expected / f"{variant}.json").write_text(json.dumps(settings | changes) + "\n")
        np.save(expected / f"{variant}.npy", other(ids).logits.numpy())
    if name == "qwen3":
        save_text_encoder_case(model, ids, expected)
    if name == "chat":
        save_chat_case(model, folder)
    model.bfloat16().save_pretrained(folder)
    if packed:
        save_file(packed, folder / "model.safetensors")
        config = settings | {"architectures": [type(model).__name__]}
        config["quantization_config"] = {"quant_method": "mxfp4"}
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    if name != "chat":
        (folder / "generation_config.json").unlink(missing_ok=True)


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, (settings, variants) in MODELS.items():
        save_model(name, settings, variants)


if __name__ == "__main__":
    main()
