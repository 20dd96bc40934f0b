"""Makes the tiny Mamba2 and Qwen3.5 models in tests/fixtures/recurrent, with transformers' results.

They are laid out as those of make_decoder_fixtures.py. masked_logits.npy is for the rows padded on
the left as attention_mask.npy says, and is zero in the padding.
"""

import shutil
from typing import Any

import numpy as np
import torch
from make_decoder_fixtures import (
    BATCH,
    LIBRARY,
    SMALL,
    TOKENS,
    Settings,
    build,
    randomise,
    save_chat_case,
)
from make_decoder_fixtures import FOLDER as DECODER_FOLDER

FOLDER = DECODER_FOLDER.parent / "recurrent"

# Those with a tokenizer have rows of whole blocks of 32, so that they can be quantised.
CHAT: Settings = {"vocab_size": 264, "hidden_size": 32, "bos_token_id": 256, "eos_token_id": 257}

MAMBA: Settings = {
    "model_type": "mamba2",
    "num_hidden_layers": 2,
    "state_size": 7,
    "chunk_size": 8,
    "layer_norm_epsilon": 1e-3,
}
QWEN: Settings = SMALL | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 8,
    "max_position_embeddings": 256,
}
ROPE: Settings = {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [2, 1, 1]}
VISION: Settings = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 4,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 24,
    "num_position_embeddings": 4,
}

MODELS: dict[str, Settings] = {
    "mamba2": MAMBA | CHAT | {"num_heads": 4, "head_dim": 16, "n_groups": 2},
    "mamba2_unusual": MAMBA
    | {"vocab_size": 37, "hidden_size": 10, "expand": 3, "num_heads": 6, "head_dim": 5}
    | {"n_groups": 3, "conv_kernel": 2, "use_bias": True, "use_conv_bias": False}
    | {"time_step_limit": [0.1, 0.9], "tie_word_embeddings": True},
    "qwen3_5": QWEN | CHAT | {"intermediate_size": 64},
    "qwen3_5_multimodal": {
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        "vision_config": VISION,
        "text_config": QWEN
        | {"linear_conv_kernel_dim": 3, "attention_bias": True, "tie_word_embeddings": True}
        | {"layer_types": ["linear_attention", "linear_attention", "full_attention"]}
        | {"rope_parameters": ROPE | {"partial_rotary_factor": 0.5}},
    },
    "qwen3_5_moe": QWEN
    | {"model_type": "qwen3_5_moe_text", "num_experts": 7, "num_experts_per_tok": 3}
    | {"moe_intermediate_size": 11, "shared_expert_intermediate_size": 9},
}


def build_multimodal(settings: Settings) -> Any:
    config = LIBRARY.AutoConfig.for_model(**settings)
    return LIBRARY.AutoModelForImageTextToText.from_config(config).eval()


def save_model(name: str, settings: Settings) -> None:
    folder = FOLDER / name
    expected = folder / "expected"
    expected.mkdir(parents=True)
    model = build_multimodal(settings) if "vision_config" in settings else build(settings)
    # As initialised, the states would either barely move or forget everything at each token.
    for key, parameter in model.named_parameters():
        if key.endswith(("A_log", "dt_bias")):
            parameter.fill_(-1)
    randomise(model)
    ids = torch.randint(model.config.get_text_config().vocab_size, (BATCH, TOKENS))
    mask = (torch.arange(TOKENS) >= torch.tensor([[5], [0], [2]])).long()
    masked = model(ids, attention_mask=mask).logits * mask[..., None]
    arrays = {"input_ids": ids, "logits": model(ids).logits}
    for key, array in (arrays | {"attention_mask": mask, "masked_logits": masked}).items():
        np.save(expected / f"{key}.npy", array.numpy())
    has_tokenizer = "eos_token_id" in settings
    if has_tokenizer:
        save_chat_case(model, folder)
    model.bfloat16().save_pretrained(folder)
    if not has_tokenizer:
        (folder / "generation_config.json").unlink(missing_ok=True)


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, settings in MODELS.items():
        save_model(name, settings)


if __name__ == "__main__":
    main()
