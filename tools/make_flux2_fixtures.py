"""Makes the tiny FLUX.2 models in tests/fixtures/flux2, with diffusers' results.

`klein` and `dev` are pipelines as save_pretrained writes them. `single` has klein's parts in the
other published layouts, `lora` one LoRA in three namings, and `expected` the inputs and results.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import diffusers
import flux2_layouts as layouts
import numpy as np
import peft
import tokenizers
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/flux2"
DIFFUSERS: Any = diffusers
TRANSFORMERS: Any = transformers

PROMPT = "a red fox in snow, 红狐"
STEPS, WIDTH, HEIGHT = 3, 80, 48

# klein's rows are whole blocks of 32, and its RoPE is the one that a file without a config gets.
KLEIN = {
    "in_channels": 12,
    "num_layers": 2,
    "num_single_layers": 3,
    "num_attention_heads": 2,
    "attention_head_dim": 16,
    "axes_dims_rope": (4, 4, 4, 4),
    "mlp_ratio": 2.0,
    "joint_attention_dim": 24,
    "timestep_guidance_channels": 64,
    "guidance_embeds": False,
}
DEV = KLEIN | {
    "num_layers": 1,
    "num_single_layers": 1,
    "num_attention_heads": 3,
    "attention_head_dim": 10,
    "axes_dims_rope": (2, 4, 2, 2),
    "mlp_ratio": 1.5,
    "rope_theta": 300,
    "eps": 1e-3,
    "timestep_guidance_channels": 22,
    "guidance_embeds": True,
}
VAE = {
    "block_out_channels": (4, 6, 6, 8),
    "layers_per_block": 1,
    "latent_channels": 3,
    "norm_num_groups": 2,
}
TEXT = {
    "vocab_size": 268,
    "hidden_size": 8,
    "intermediate_size": 6,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 4,
    "max_position_embeddings": 512,
}
QWEN_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}"
    "{% if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}{% endif %}"
)
MISTRAL_TEMPLATE = (
    "<s>{% for m in messages %}{% set tag = 'INST' if m.role == 'user' else 'SYSTEM_PROMPT' %}"
    "[{{ tag }}]{{ m.content[0].text }}[/{{ tag }}]{% endfor %}"
)


def expect(name: str, value: Any) -> None:
    np.save(FOLDER / "expected" / f"{name}.npy", np.asarray(value))


def randomised(model: Any) -> Any:
    """With gains and biases that matter, and values that bf16 holds exactly."""
    for name, value in model.state_dict().items():
        if not value.is_floating_point():
            continue
        if value.ndim > 1:
            value.normal_(0, value[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            value.uniform_(0.5, 1.5)
        else:
            value.normal_(0, 0.2)
        value.copy_(value.bfloat16())
    return model.eval()


def byte_tokenizer(special: list[str], plain: list[str], **settings: Any) -> Any:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(special)
    core.add_tokens(plain)
    return TRANSFORMERS.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token=special[0], **settings
    )


def scheduler() -> Any:
    return DIFFUSERS.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, shift=3.0)


def make_klein() -> Any:
    config = TRANSFORMERS.Qwen3Config(num_hidden_layers=28, tie_word_embeddings=True, **TEXT)
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    return DIFFUSERS.Flux2KleinPipeline(
        scheduler=scheduler(),
        vae=randomised(DIFFUSERS.AutoencoderKLFlux2(**VAE)),
        text_encoder=randomised(TRANSFORMERS.Qwen3ForCausalLM(config)),
        tokenizer=byte_tokenizer(special, ["<think>", "</think>"], chat_template=QWEN_TEMPLATE),
        transformer=randomised(DIFFUSERS.Flux2Transformer2DModel(**KLEIN)),
        is_distilled=True,
    )


def make_dev() -> Any:
    vision = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "patch_size": 2}
    config = TRANSFORMERS.Mistral3Config(
        text_config=TEXT | {"num_hidden_layers": 31, "sliding_window": None},
        vision_config=vision | {"num_hidden_layers": 1},
    )
    special = ["<pad>", "<s>", "[IMG]", "[IMG_BREAK]", "[IMG_END]", "[INST]", "[/INST]"]
    special += ["[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
    return DIFFUSERS.Flux2Pipeline(
        scheduler=scheduler(),
        vae=randomised(
            DIFFUSERS.AutoencoderKLFlux2(decoder_block_out_channels=(2, 4, 4, 6), **VAE)
        ),
        text_encoder=randomised(TRANSFORMERS.Mistral3ForConditionalGeneration(config)),
        tokenizer=TRANSFORMERS.PixtralProcessor(
            image_processor=TRANSFORMERS.PixtralImageProcessor(),
            tokenizer=byte_tokenizer(special, [], padding_side="left"),
            chat_template=MISTRAL_TEMPLATE,
        ),
        transformer=randomised(DIFFUSERS.Flux2Transformer2DModel(**DEV)),
    )


def save(pipeline: Any, name: str, shard_size: str) -> None:
    """As bf16, but for the RoPE frequencies, which are not saved and must stay exact."""
    models = (pipeline.transformer, pipeline.vae, pipeline.text_encoder)
    parameters = [parameter for model in models for parameter in model.parameters()]
    for parameter in parameters:
        parameter.data = parameter.data.bfloat16()
    pipeline.save_pretrained(FOLDER / name, max_shard_size=shard_size)
    for parameter in parameters:
        parameter.data = parameter.data.float()
    pipeline.set_progress_bar_config(disable=True)


def denoiser_inputs() -> dict[str, Any]:
    """An image of 3 by 5 tokens and a reference of 2 by 3, at their real positions."""

    def grid(*axes: list[int]) -> Any:
        return torch.cartesian_prod(*map(torch.tensor, axes))

    image, reference = (
        grid([0], [0, 1, 2], [0, 1, 2, 3, 4], [0]),
        grid([10], [0, 1], [0, 1, 2], [0]),
    )
    return {
        "hidden_states": torch.randn(2, 21, 12),
        "encoder_hidden_states": torch.randn(2, 7, 24),
        "timestep": torch.tensor([0.9674, 0.31]),
        "guidance": torch.tensor([4.0, 1.5]),
        "img_ids": torch.cat([image, reference]),
        "txt_ids": grid([0], [0], [0], [0, 1, 2, 3, 100, 300, 511]),
    }


def expect_denoiser(name: str, model: Any, inputs: dict[str, Any]) -> None:
    def keep(_module: Any, _arguments: Any, streams: Any) -> None:
        expect(f"{name}_dual_section", streams[1])

    with model.transformer_blocks[-1].register_forward_hook(keep):
        expect(f"{name}_sample", model(**inputs).sample)


def expect_dual_time(model: Any, inputs: dict[str, Any]) -> None:
    """diffusers' model, given the mean of two embeddings; and then with a bias on every linear."""
    first = model.time_guidance_embed
    second = randomised(DIFFUSERS.Flux2Transformer2DModel(**DEV).time_guidance_embed)
    target = torch.tensor([0.5, 0.0])
    expect("timestep_target", target)
    guidance = inputs["guidance"] * 1000
    for name, embedder in {"one_embedder": first, "two_embedders": second}.items():
        mean = (first(inputs["timestep"] * 1000, guidance) + embedder(target * 1000, guidance)) / 2
        expect(f"{name}_temb", mean)
        with first.register_forward_hook(lambda *_, mean=mean: mean):
            expect(f"{name}_sample", model(**inputs).sample)

    extra = {f"time_guidance_embed_target.{k}": v for k, v in second.state_dict().items()}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            layer.bias = torch.nn.Parameter(torch.randn(layer.out_features) * 0.2)
            extra[f"{name}.bias"] = layer.bias.data
    expect("biased_sample", model(**inputs).sample)
    save_file(extra, FOLDER / "expected/dev_extras.safetensors")


def expect_parts(pipeline: Any) -> None:
    x, z = torch.rand(2, 3, 32, 48) * 2 - 1, torch.randn(2, 3, 3, 5)
    expect("x", x)
    expect("z", z)
    expect("vae_mean", pipeline.vae.encode(x).latent_dist.mean)
    expect("vae_sample", pipeline.vae.decode(z).sample)
    ids = torch.arange(10).reshape(2, 5) * 23
    states = pipeline.text_encoder(ids, output_hidden_states=True).hidden_states
    expect("input_ids", ids)
    expect("prompt_embeds", torch.cat([states[depth] for depth in (9, 18, 27)], -1))
    expect("noise", torch.randn(2, 12, 3, 2, generator=torch.Generator().manual_seed(7)))


def expect_image(name: str, pipeline: Any, **settings: Any) -> None:
    settings = {"prompt": PROMPT, "width": WIDTH, "height": HEIGHT} | settings
    seeded = torch.Generator().manual_seed(5)
    image = pipeline(num_inference_steps=STEPS, generator=seeded, **settings).images[0]
    image.save(FOLDER / "expected" / f"{name}.png")


def make_references() -> list[Any]:
    images = []
    for i, size in enumerate([(99, 70), (64, 81)]):
        coarse = Image.fromarray(torch.randint(0, 256, (4, 5, 3), dtype=torch.uint8).numpy())
        images.append(coarse.resize(size, Image.Resampling.NEAREST))
        images[-1].save(FOLDER / "expected" / f"reference_{i}.png")
    return images


def expect_klein_images(klein: Any, references: list[Any]) -> None:
    latents = torch.randn(1, 12, HEIGHT // 16, WIDTH // 16)
    expect("latents", latents)
    expect_image("seeded", klein, guidance_scale=1)
    expect_image("from_latents", klein, guidance_scale=1, latents=latents)
    expect_image("long_prompt", klein, guidance_scale=1, prompt="fox " * 200)
    expect_image("edited", klein, guidance_scale=1, image=references, width=None, height=None)
    base = DIFFUSERS.Flux2KleinPipeline(**klein.components)
    expect_image("base", base, image=references[1])
    negative = base.encode_prompt("blurry")[0]
    expect_image("negative", base, guidance_scale=2.5, negative_prompt_embeds=negative)
    expect_image("kv", DIFFUSERS.Flux2KleinKVPipeline(**klein.components), image=references)


def make_loras(klein: Any) -> None:
    """On every linear. As one on BFL's fused layer must, q, k and v share their first matrix."""
    rank, alpha = 2, 3
    model = klein.transformer
    layers = {n: m for n, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
    ours: layouts.Weights = {}
    bfl: layouts.Weights = {}
    kohya: layouts.Weights = {}
    for theirs, parts in layouts.bfl_layers(model).items():
        if parts[0] not in layers:
            continue
        down = torch.randn(rank, layers[parts[0]].in_features).mul(0.1).bfloat16()
        ups = [(torch.randn(layers[p].out_features, rank) * 0.1).bfloat16() for p in parts]
        for part, up in zip(parts, ups, strict=True):
            ours |= {f"{part}.lora_A.weight": down.clone(), f"{part}.lora_B.weight": up}
        up = layouts.join(theirs, ups)
        bfl[f"diffusion_model.{theirs}.lora_A.weight"] = down
        bfl[f"diffusion_model.{theirs}.lora_B.weight"] = up.float() * alpha / rank
        flat = "lora_unet_" + theirs.replace(".", "_")
        kohya |= {f"{flat}.lora_down.weight": down, f"{flat}.lora_up.weight": up}
        kohya[f"{flat}.alpha"] = torch.tensor(alpha, dtype=torch.float16)
    save_file(bfl, FOLDER / "lora/bfl.safetensors")
    save_file(kohya, FOLDER / "lora/kohya.safetensors")
    config: Any = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(layers))
    klein.save_lora_weights(
        FOLDER / "lora",
        transformer_lora_layers=ours,
        weight_name="diffusers.safetensors",
        transformer_lora_adapter_metadata=config.to_dict() | {"target_modules": list(layers)},
    )
    klein.load_lora_weights(FOLDER / "lora", weight_name="diffusers.safetensors", adapter_name="a")
    klein.set_adapters("a", 0.7)
    expect_image("lora", klein, guidance_scale=1)


def make_single_files(klein: Any, inputs: dict[str, Any]) -> None:
    folder = FOLDER / "single"
    weights = layouts.to_bfl(klein.transformer)
    repacked = {f"model.diffusion_model.{name}": w.bfloat16() for name, w in weights.items()}
    save_file(repacked, folder / "bfl.safetensors")
    for name, write in layouts.QUANTISED.items():
        model = DIFFUSERS.Flux2Transformer2DModel(**KLEIN)
        model.load_state_dict(layouts.from_bfl(write(weights, folder / name)))
        expect(Path(name).stem + "_sample", model(**inputs).sample)
    # With fewer than 32 groups, this VAE cannot do without its config.
    save_file(layouts.vae_to_bfl(klein.vae), folder / "ae/ae.safetensors")
    (folder / "ae/config.json").write_text(json.dumps(VAE | {"_class_name": "AutoencoderKLFlux2"}))


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in ("expected", "lora", "single/ae"):
        (FOLDER / name).mkdir(parents=True)
    klein, dev = make_klein(), make_dev()
    save(klein, "klein", "100KB")
    save(dev, "dev", "1MB")

    inputs, references = denoiser_inputs(), make_references()
    for name, value in inputs.items():
        expect(name, value)
    expect_denoiser("klein", klein.transformer, inputs)
    expect_denoiser("dev", dev.transformer, inputs)
    expect_parts(klein)
    expect_klein_images(klein, references)
    expect_image("dev", dev, prompt=PROMPT + "[IMG]", image=references[0])
    make_single_files(klein, inputs)
    # These two change their models.
    expect_dual_time(dev.transformer, inputs)
    make_loras(klein)


if __name__ == "__main__":
    main()
