"""Makes the tiny models in tests/fixtures/vision, with transformers' replies about made-up images.

Each has expected/cases.json, which lists chats with their tokens and, at each of those, the highest
log-probabilities. The images are in the folder `images`. What an mmproj file leaves out is as in
the published models.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
from make_decoder_fixtures import CHAT, LIBRARY, SMALL, Settings, byte_tokenizer, randomise
from make_decoder_fixtures import FOLDER as DECODER_FOLDER
from PIL import Image
from safetensors.torch import load_file, save_file

FOLDER = DECODER_FOLDER.parent / "vision"
SIZES = {"wide": (71, 23), "tall": (30, 44), "tiny": (5, 5), "other": (71, 23), "thin": (1, 300)}
CHATS = [
    ["wide.png", "What is it?"],
    ["other.png", "What is it?"],
    ["Is ", "tall.png", " like ", "tiny.png", "?"],
    ["Hello"],
]
TEMPLATE = (
    "{% for m in messages %}{{ '<turn>' + m.role + '\n' }}{% for part in m.content %}"
    "{{ 'MARK' if part.type == 'image' else part.text }}{% endfor %}</s>{% endfor %}"
    "{{ '<turn>assistant\n' }}"
)

TEXT = SMALL | {"hidden_size": 22, "max_position_embeddings": 1024, "eos_token_id": 257}
SIGLIP: Settings = {"hidden_size": 10, "intermediate_size": 7, "num_hidden_layers": 2}
SIGLIP |= {"num_attention_heads": 2, "image_size": 12, "patch_size": 3}

MROPE: Settings = {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [3, 2, 1]}
QWEN = TEXT | {"head_dim": 12, "num_hidden_layers": 3, "rope_parameters": MROPE}
EXPERTS: Settings = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 7}
QWEN35 = QWEN | {"head_dim": 24, "rope_parameters": MROPE | {"partial_rotary_factor": 0.5}}
QWEN35 |= {"full_attention_interval": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
QWEN35 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
QWEN35 |= {"linear_key_head_dim": 5, "linear_value_head_dim": 3}
QWEN_VISION: Settings = {"depth": 3, "hidden_size": 16, "intermediate_size": 7, "num_heads": 2}
QWEN_VISION |= {"patch_size": 2, "out_hidden_size": 22, "num_position_embeddings": 25}

# The windows are shorter than an image.
GEMMA = TEXT | {"num_hidden_layers": 4, "sliding_window": 29, "pad_token_id": 0}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA3 = GEMMA | {"query_pre_attn_scalar": 8, "num_hidden_layers": 7, "layer_types": None}
GEMMA3 |= {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 9}
GEMMA4 = GEMMA | {"global_head_dim": 16, "num_attention_heads": 4, "intermediate_size": 9}
GEMMA4_VISION = SIGLIP | {"num_key_value_heads": 1, "head_dim": 8, "patch_size": 2}
GEMMA4_VISION |= {"position_embedding_size": 840, "hidden_size": 6}

# The model_type, and the configs of the text part and of the encoder.
MODELS: dict[str, tuple[str, Settings, Settings]] = {
    "smolvlm": ("idefics3", CHAT | {"pad_token_id": 257}, SIGLIP),
    "qwen3_vl": ("qwen3_vl", QWEN, QWEN_VISION | {"deepstack_visual_indexes": [0, 2]}),
    "qwen3_vl_moe": (
        "qwen3_vl_moe",
        QWEN | EXPERTS | {"num_hidden_layers": 2},
        QWEN_VISION | {"depth": 2, "deepstack_visual_indexes": [1]},
    ),
    "qwen3_5": ("qwen3_5", QWEN35, QWEN_VISION | {"depth": 1}),
    "qwen3_5_moe": (
        "qwen3_5_moe",
        QWEN35 | EXPERTS | {"num_hidden_layers": 2, "shared_expert_intermediate_size": 9},
        QWEN_VISION | {"depth": 1},
    ),
    "gemma3": ("gemma3", GEMMA3, SIGLIP | {"image_size": 42, "vision_use_head": False}),
    "gemma4": (
        "gemma4",
        GEMMA4 | {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"},
        GEMMA4_VISION | {"standardize": True},
    ),
    "gemma4_small": (
        "gemma4",
        GEMMA4 | {"hidden_size_per_layer_input": 3, "num_kv_shared_layers": 2},
        GEMMA4_VISION | {"use_clipped_linears": True, "num_hidden_layers": 1},
    ),
    "gemma4_unified": (
        "gemma4_unified",
        GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        {"patch_size": 2, "mm_embed_dim": 7, "output_proj_dims": 7, "mm_posemb_size": 280},
    ),
}


def tokenizer_with(marks: list[str], **roles: str) -> Any:
    """It joins line ends, and so those around an image with those of the template."""
    spec = json.loads(byte_tokenizer().to_str())
    spec["model"]["vocab"] |= {"<s>": 256, "</s>": 257, "<turn>": 258, "ĊĊ": 259, "ĊĊĊ": 260}
    spec["model"]["merges"] = [["Ċ", "Ċ"], ["ĊĊ", "Ċ"]]
    bpe = tokenizers.Tokenizer.from_str(json.dumps(spec))
    bpe.add_special_tokens([*marks, *roles.values()])
    return LIBRARY.PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="</s>", pad_token="<s>", extra_special_tokens=roles
    )


def smolvlm_processor() -> Any:
    marks = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    marks += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    images = LIBRARY.Idefics3ImageProcessorPil(
        size={"longest_edge": 34}, max_image_size={"longest_edge": 12}, image_mean=[0.4, 0.5, 0.6]
    )
    template = TEMPLATE.replace("MARK", "<image>")
    return LIBRARY.Idefics3Processor(images, tokenizer_with(marks), 4, chat_template=template)


def qwen_processor(least_tokens: int = 64, most_tokens: int = 16384) -> Any:
    marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]
    size = {"shortest_edge": 16 * least_tokens, "longest_edge": 16 * most_tokens}
    return LIBRARY.Qwen3VLProcessor(
        LIBRARY.Qwen2VLImageProcessor(size=size, patch_size=2),
        tokenizer_with([*marks, "<|video_pad|>"]),
        LIBRARY.Qwen3VLVideoProcessor(),
        chat_template=TEMPLATE.replace("MARK", "".join(marks)),
    )


def gemma3_processor() -> Any:
    tokenizer = tokenizer_with(
        [],
        boi_token="<start_of_image>",
        eoi_token="<end_of_image>",
        image_token="<image_soft_token>",
    )
    images = LIBRARY.Gemma3ImageProcessor(size={"height": 42, "width": 42})
    return LIBRARY.Gemma3Processor(
        images, tokenizer, TEMPLATE.replace("MARK", "<start_of_image>"), 49
    )


def gemma4_processor(family: str) -> Any:
    roles = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    roles |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    return getattr(LIBRARY, f"{family}Processor")(
        getattr(LIBRARY, f"{family}AudioFeatureExtractor")(),
        getattr(LIBRARY, f"{family}ImageProcessor")(patch_size=2),
        tokenizer_with(["<|video|>"], **roles),
        getattr(LIBRARY, f"{family}VideoProcessor")(),
        chat_template=TEMPLATE.replace("MARK", "<|image|>"),
    )


def processor_for(model_type: str) -> Any:
    if model_type.startswith("gemma4"):
        return gemma4_processor("Gemma4" if model_type == "gemma4" else "Gemma4Unified")
    others = {"idefics3": smolvlm_processor, "gemma3": gemma3_processor}
    return others.get(model_type, qwen_processor)()


def build(model_type: str, text: Settings, vision: Settings, processor: Any) -> Any:
    count = len(processor.tokenizer) + (16 if model_type.startswith("qwen") else 0)
    text = text | {"vocab_size": count}
    if text.get("hidden_size_per_layer_input"):
        text["vocab_size_per_layer_input"] = count
    settings: Settings = {"image_token_id": processor.image_token_id}
    if model_type == "gemma3":
        settings = {
            "image_token_index": processor.tokenizer.image_token_id,
            "mm_tokens_per_image": 49,
        }
    if model_type == "gemma4_unified":
        sizes = ["audio_embed_dim", "hidden_size", "output_proj_dims", "audio_samples_per_token"]
        settings["audio_config"] = dict.fromkeys(sizes, 4)
    config = LIBRARY.AutoConfig.for_model(
        model_type, text_config=text, vision_config=vision, **settings
    )
    model = LIBRARY.AutoModelForImageTextToText.from_config(
        config, experts_implementation="eager"
    ).eval()
    for key, value in model.state_dict().items():
        if key.endswith(("A_log", "dt_bias")):
            value.fill_(-3)  # So that the states remember an image.
        elif key.endswith(("_min", "_max", "std_bias", "std_scale")):
            sign = -1 if key.endswith("_min") else 1
            value.copy_((sign * (1 + torch.rand_like(value))).bfloat16())
    randomise(model)
    return model


def part_of(text: str) -> Settings:
    if text.endswith(".png"):
        return {"type": "image", "image": Image.open(FOLDER / "images" / text)}
    return {"type": "text", "text": text}


def reply(model: Any, processor: Any, parts: list[str]) -> Settings:
    chat = [{"role": "user", "content": list(map(part_of, parts))}]
    inputs = processor.apply_chat_template(
        chat, tokenize=True, return_dict=True, return_tensors="pt"
    )
    # With its usual cache, this model leaves out the mask that its own source describes.
    if model.config.model_type == "gemma4_unified":
        inputs["cache_implementation"] = "static"
    made = model.generate(
        **inputs, max_new_tokens=6, output_logits=True, return_dict_in_generate=True
    )
    prompt = inputs["input_ids"][0].tolist()
    highest = torch.cat(made.logits).log_softmax(-1).topk(5).values
    return {
        "parts": parts,
        "prompt_tokens": prompt,
        "tokens": made.sequences[0, len(prompt) :].tolist(),
        "logprobs": highest.double().round(decimals=6).tolist(),
    }


def save_cases(model: Any, processor: Any, chats: list[list[str]], path: Path) -> None:
    cases = [reply(model, processor, parts) for parts in chats]
    path.write_text(json.dumps(cases, separators=(",", ":")) + "\n")


def lay_out_as_published(name: str, path: Path) -> None:
    weights = load_file(path)
    for key, value in weights.copy().items():
        if name == "qwen3_vl_moe" and ".experts." in key:
            weights[key] = value.mT.contiguous()
        if name == "gemma3" and key.startswith("vision_tower."):
            weights[key.replace(".", ".vision_model.", 1)] = weights.pop(key)
    save_file(weights, path, {"format": "pt"})


def save_model(name: str, model_type: str, text: Settings, vision: Settings) -> None:
    torch.manual_seed(0)
    folder = FOLDER / name
    (folder / "expected").mkdir(parents=True)
    processor = processor_for(model_type)
    model = build(model_type, text, vision, processor)
    chats = [*CHATS, ["thin.png"]] if name == "gemma4_unified" else CHATS
    save_cases(model, processor, chats, folder / "expected/cases.json")
    if name == "qwen3_vl":
        save_cases(
            model, qwen_processor(4, 30), CHATS, folder / "expected/from_4_to_30_tokens.json"
        )
    processor.save_pretrained(folder)
    model.bfloat16().save_pretrained(folder)
    lay_out_as_published(name, folder / "model.safetensors")


def main() -> None:
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "images").mkdir(parents=True)
    generator = np.random.default_rng(0)
    for name, size in SIZES.items():
        coarse = Image.fromarray(generator.integers(256, size=(4, 6, 3), dtype=np.uint8))
        coarse.resize(size, Image.Resampling.NEAREST).save(FOLDER / f"images/{name}.png")
    for name, settings in MODELS.items():
        save_model(name, *settings)


if __name__ == "__main__":
    main()
