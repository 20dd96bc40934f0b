"""Writes tests/fixtures/whisper: two small random checkpoints and what transformers makes of them.

Needs torch, transformers, tokenizers and numpy. Run it from anywhere, without arguments.
"""

import copy
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    GenerationConfig,
    GenerationMixin,
    LogitsProcessorList,
    WhisperConfig,
    WhisperForConditionalGeneration,
    WhisperTimeStampLogitsProcessor,
)
from transformers.models.whisper.generation_whisper import _median_filter

ROOT = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "whisper"
BATCH = 3
TOKENS = 7
ALIGNED_FRAMES = 41
SHORT_FRAMES = 37
BEAMS = 4
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("Ġ", "a"), ("i", "n")]

# A window is one second long. No two axes have the same size, so a swapped pair cannot pass.
MULTILINGUAL: dict[str, Any] = {
    "d_model": 32,
    "num_mel_bins": 10,
    "encoder_layers": 3,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 56,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 40,
    "max_source_positions": 50,
    "max_target_positions": 28,
}
# Everything that the first one leaves at its default, and odd sizes.
UNTIED: dict[str, Any] = {
    "d_model": 20,
    "num_mel_bins": 9,
    "encoder_layers": 1,
    "encoder_attention_heads": 5,
    "encoder_ffn_dim": 13,
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 17,
    "max_source_positions": 25,
    "max_target_positions": 14,
    "activation_function": "relu",
    "scale_embedding": True,
    "tie_word_embeddings": False,
}


def make_tokenizer(timestamps: int) -> Any:
    """Bytes, a few merges, and Whisper's special tokens in their published order."""
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in MERGES]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    names = ["endoftext", "startoftranscript", "en", "de", "fr", "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.add_tokens(
        [AddedToken(f"<|{i * 0.02:.2f}|>", normalized=False) for i in range(timestamps)]
    )
    return tokenizer


def make_model(sizes: dict[str, Any], tokenizer: Any) -> Any:
    end = tokenizer.token_to_id("<|endoftext|>")
    tokens: dict[str, Any] = {
        "vocab_size": tokenizer.get_vocab_size(),
        "decoder_start_token_id": tokenizer.token_to_id("<|startoftranscript|>"),
        "bos_token_id": end,
        "eos_token_id": end,
        "pad_token_id": end,
        "begin_suppress_tokens": None,
    }
    model: Any = WhisperForConditionalGeneration(WhisperConfig(**sizes, **tokens))
    for name, weight in model.named_parameters():
        if name.endswith("norm.weight"):
            weight.normal_(1, 0.2)
        elif name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif "embed_positions" in name:
            weight.normal_(0, 1)
        elif "embed_tokens" in name:
            weight.normal_(0, 0.4)
        else:
            weight.normal_(0, 1.3 * weight[0].numel() ** -0.5)
    return model.eval()


def encode_short(model: Any, features: torch.Tensor) -> Any:
    """transformers takes only whole windows, so this gives it an encoder with shorter ones."""
    encoder = copy.deepcopy(model.model.encoder)
    positions = (features.shape[-1] + 1) // 2
    encoder.embed_positions = torch.nn.Embedding(
        positions, encoder.config.d_model, _weight=encoder.embed_positions.weight[:positions]
    )
    # Only its check of the length reads this; a half lets an odd length through.
    object.__setattr__(encoder.config, "max_source_positions", features.shape[-1] / 2)
    return encoder(features).last_hidden_state


def forward(model: Any, features: torch.Tensor, ids: torch.Tensor, hidden: Any = None) -> Any:
    """The encoder's output, and the logits for `hidden` or else for that output."""
    encoded = model.model.encoder(features.to(model.dtype)).last_hidden_state
    memory = encoded if hidden is None else hidden.to(model.dtype)
    return encoded.float(), model(encoder_outputs=(memory,), decoder_input_ids=ids).logits.float()


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def record_forward(model: Any, folder: Path) -> tuple[torch.Tensor, dict[str, Any]]:
    """Saves inputs and outputs. Returns the features, and the reference's own 16-bit errors."""
    config = model.config
    features = torch.randn(BATCH, config.num_mel_bins, 2 * config.max_source_positions)
    ids = torch.randint(config.vocab_size, (BATCH, TOKENS))
    hidden, logits = forward(model, features, ids)
    arrays = {
        "input_features": features,
        "input_ids": ids,
        "last_hidden_state": hidden,
        "short_hidden_state": encode_short(model, features[..., :SHORT_FRAMES]),
        "logits": logits,
    }
    (folder / "expected").mkdir()
    for name, array in arrays.items():
        np.save(folder / "expected" / f"{name}.npy", array.contiguous().numpy())

    errors = {}
    for name, dtype in [("f16", torch.float16), ("bf16", torch.bfloat16)]:
        half_hidden, half_logits = forward(copy.deepcopy(model).to(dtype), features, ids, hidden)
        errors[f"{name}_encoder_error"] = relative_error(half_hidden, hidden)
        errors[f"{name}_decoder_error"] = relative_error(half_logits, logits)
    return features, errors


def record_searches(model: Any, features: torch.Tensor, prompt: list[int]) -> dict[str, Any]:
    """The tokens of greedy and beam search for each row, under the timestamp rules."""
    settings = model.generation_config
    results = {}
    for name, beams in [("greedy", 1), ("beam", BEAMS)]:
        for row in range(BATCH):
            rules = WhisperTimeStampLogitsProcessor(settings, begin_index=len(prompt))
            generate: Any = GenerationMixin.generate
            tokens = generate(
                model,
                input_features=features[row : row + 1],
                decoder_input_ids=torch.tensor([prompt]),
                logits_processor=LogitsProcessorList([rules]),
                num_beams=beams,
            )[0, len(prompt) :].tolist()
            results[f"{name}_{row}"] = [t for t in tokens if t != settings.eos_token_id]
    return results


def record_alignment(model: Any, folder: Path) -> None:
    """What word times are read from: the upper layer's heads, on the first row's first frames."""
    features, ids = (
        torch.from_numpy(np.load(folder / "expected" / f"{name}.npy"))[:1]
        for name in ("input_features", "input_ids")
    )
    model = copy.deepcopy(model)
    model.set_attn_implementation("eager")
    outputs = model(features, decoder_input_ids=ids[:, :-1], output_attentions=True)
    weights = outputs.cross_attentions[-1][0, :, :, :ALIGNED_FRAMES]
    weights = weights / weights.sum(-1, keepdim=True)
    weights = (weights - weights.mean(1, keepdim=True)) / weights.std(1, False, keepdim=True)
    median_filter: Any = _median_filter
    filtered = median_filter(weights, model.config.median_filter_width)
    np.save(folder / "expected" / "alignment.npy", filtered.mean(0).numpy())


def write_json(path: Path, values: dict[str, Any]) -> None:
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_multilingual(folder: Path) -> None:
    tokenizer = make_tokenizer(MULTILINGUAL["max_source_positions"] + 1)
    token = tokenizer.token_to_id
    model = make_model(MULTILINGUAL, tokenizer)
    end = token("<|endoftext|>")
    # With tied embeddings, a random model repeats its last token unless these signs are mixed.
    model.model.decoder.layer_norm.weight[::2] *= -1.5
    # Makes the end of text likely enough for hypotheses of several lengths to compete.
    model.proj_out.weight[end] *= 2.5
    # Every weight is exact in both 16-bit types, so copies in those types give the same results.
    model.bfloat16().half().float()
    settings: dict[str, Any] = {
        "decoder_start_token_id": token("<|startoftranscript|>"),
        "eos_token_id": end,
        "pad_token_id": end,
        "is_multilingual": True,
        "no_timestamps_token_id": token("<|notimestamps|>"),
        "max_initial_timestamp_index": 10,
        "max_length": MULTILINGUAL["max_target_positions"],
        "begin_suppress_tokens": [token("Ġ"), end],
        "suppress_tokens": [1, 2, 7, *range(end + 1, token("<|notimestamps|>"))],
    }
    generation_config: Any = GenerationConfig
    model.generation_config = generation_config(**settings)
    copy.deepcopy(model).half().save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    features, results = record_forward(model, folder)
    prompt = [token(name) for name in ("<|startoftranscript|>", "<|de|>", "<|transcribe|>")]
    results |= {"prompt": prompt, "beams": BEAMS} | record_searches(model, features, prompt)
    write_json(folder / "expected" / "results.json", results)
    record_alignment(model, folder)


def write_untied(folder: Path) -> None:
    model = make_model(UNTIED, make_tokenizer(UNTIED["max_source_positions"] + 1))
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    write_json(folder / "expected" / "results.json", record_forward(model, folder)[1])


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(ROOT, ignore_errors=True)
    write_multilingual(ROOT / "multilingual")
    write_untied(ROOT / "untied")


if __name__ == "__main__":
    main()
