"""FLUX.2 klein 4B with random weights, beside diffusers."""

import json
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from bench import pytorch
from bench.accuracy import check_cosines
from bench.program import CONFIGS, ROOT, Arrays
from bench.pytorch import COMPILED, EAGER, Oracle
from bench.rows import Check, Entrant, Ready, Row, Target, compile_rows, need
from bench.setting import Setting

TOY = ROOT / "tests/fixtures/flux2/klein"
BLOCK_LISTS = {"num_layers": "transformer_blocks", "num_single_layers": "single_transformer_blocks"}
SHARD_TENSORS = 16


def random_part(config: Any, device: str) -> Any:
    """In f32, with values that bf16 holds exactly and that keep the scale of activations."""
    with torch.device(device):
        model = getattr(need("diffusers"), config["_class_name"]).from_config(config).eval()
    for name, value in model.named_parameters():
        if value.ndim > 1:
            value.normal_(0, value[0].numel() ** -0.5)
        else:
            value.normal_(1 if name.endswith("weight") else 0, 0.1)
        value.copy_(value.bfloat16())
    return model


def repeating_denoiser(config: Any) -> Any:
    """Each kind of block has one set of weights, far larger than a cache, to save 14 GB."""
    model = random_part(config | dict.fromkeys(BLOCK_LISTS, 1), "cpu")
    for count, name in BLOCK_LISTS.items():
        blocks = getattr(model, name)
        blocks.extend([blocks[0]] * (config[count] - 1))
    return model


def save_part(model: Any, config: Any, folder: Path) -> Path:
    """In bf16, a shard at a time, so that there is never a second copy of the model."""
    weights = list(model.state_dict().items())
    places: dict[str, str] = {}
    for first in range(0, len(weights), SHARD_TENSORS):
        shard = {
            name: x.to("cpu", torch.bfloat16 if x.is_floating_point() else x.dtype, copy=True)
            for name, x in weights[first : first + SHARD_TENSORS]
        }
        save_file(shard, folder / f"{first}.safetensors")
        places |= dict.fromkeys(shard, f"{first}.safetensors")
    index = json.dumps({"weight_map": places})
    (folder / "diffusion_pytorch_model.safetensors.index.json").write_text(index)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def denoiser_inputs(config: Any, side: int, device: str) -> dict[str, Any]:
    def ids(*sizes: int) -> Any:
        return torch.cartesian_prod(*map(torch.arange, sizes)).float()

    inputs = {
        "hidden_states": torch.randn(1, side * side, config.in_channels),
        "encoder_hidden_states": torch.randn(1, 512, config.joint_attention_dim),
        # bf16 holds both this and 1000 times it, so its rounding adds nothing to diffusers' error.
        "timestep": torch.tensor([0.5]),
        "img_ids": ids(1, side, side, 1),
        "txt_ids": ids(1, 1, 1, 512),
    }
    return {name: value.to(device) for name, value in inputs.items()}


class Klein:
    def __init__(self, setting: Setting, on_gpu: bool) -> None:
        self.setting, self.on_gpu = setting, on_gpu
        self.precision, self.runs, size = ("bf16", 5, 1024) if on_gpu else ("f32", 1, 256)
        self.configs, self.size = (TOY, 64) if setting.toy else (CONFIGS / "flux2-klein-4b", size)

    @property
    def device(self) -> str:
        return self.setting.device("cuda") if self.on_gpu else "cpu"

    def config(self, part: str) -> Any:
        return json.loads((self.configs / part / "config.json").read_text())

    @cached_property
    def oracle(self) -> Oracle:
        config = self.config("transformer")
        model = random_part(config, self.device) if self.on_gpu else repeating_denoiser(config)
        self.inputs = denoiser_inputs(model.config, self.size // 16, self.device)
        self.folder = save_part(model, config, self.setting.new_folder())
        return Oracle.of(model, lambda m: {"step": m(**self.inputs_for(m)).sample}, self.precision)

    def inputs_for(self, model: Any) -> dict[str, Any]:
        return {n: x if n.endswith("_ids") else x.to(model.dtype) for n, x in self.inputs.items()}

    def our_sample(self, part: Path, graph: str, inputs: dict[str, Any], *flags: str) -> Any:
        program = self.setting.program(part, self.device, f"--precision={self.precision}", *flags)
        read = program.run(self.setting.new_folder(), pytorch.arrays(inputs), f"--graph={graph}")
        return read("sample")

    def our_step(self, *flags: str) -> Arrays:
        return {"step": self.our_sample(self.folder, "denoiser", self.inputs, *flags)}

    def check_vae(self) -> list[Check]:
        config, side = self.config("vae"), self.size // 8
        vae = random_part(config, self.device)
        z = torch.randn(1, vae.config.latent_channels, side, side, device=self.device)
        folder = save_part(vae, config, self.setting.new_folder())
        oracle = Oracle.of(vae, lambda m: {"VAE": m.decode(z.to(m.dtype)).sample}, self.precision)
        return oracle.check({"VAE": self.our_sample(folder, "vae_decoder", {"z": z})})

    def ours(self, *quantize: str) -> Ready:
        """On a GPU it times the whole pipeline, and on the CPU the checked denoiser alone."""
        oracle = self.oracle
        if quantize:
            checks = check_cosines(self.our_step(*quantize, "--cache-limit=0"), oracle.exact)
        else:
            checks = oracle.check(self.our_step()) + (self.check_vae() if self.on_gpu else [])
        model, made_up = (self.configs, ["--random-weights"]) if self.on_gpu else (self.folder, [])
        program = self.setting.program(
            model, self.device, f"--precision={self.precision}", *quantize
        )
        size = f"--size={self.size}x{self.size}"
        return self.setting.timed(program, checks, f"--runs={self.runs}", size, *made_up)

    def step_of(self, denoiser: Any) -> Any:
        inputs = self.inputs_for(self.oracle.model)
        return pytorch.with_cudnn_attention(partial(denoiser, **inputs))

    def eager(self) -> Ready:
        return pytorch.eager_peer(self.runs, step=self.step_of(self.oracle.model))

    def compiled(self) -> Ready:
        step = self.step_of(pytorch.compiled(self.oracle.model))
        return pytorch.compiled_peer(self.runs, "step", step, graphed=False)


def gpu_rows(setting: Setting) -> list[Row]:
    klein = Klein(setting, on_gpu=True)
    ours = Entrant("Warploom, bf16", klein.ours)
    fp8 = Entrant("Warploom, fp8", partial(klein.ours, "--quantize=fp8"))
    compiled, eager = Entrant(COMPILED, klein.compiled), Entrant(EAGER, klein.eager)
    return [
        Row(
            "cuda/klein-step",
            "FLUX.2 klein 4B step, 1024x1024, bf16",
            ours.figure("step"),
            [compiled.figure("step"), eager.figure("step")],
            Target("ratio", 1.05),
            ("half", ["step"]),
        ),
        Row(
            "cuda/klein-fp8-step",
            "FLUX.2 klein 4B step, 1024x1024, fp8",
            fp8.figure("step"),
            [compiled.figure("step")],
            Target("ratio", 1.5),
            ("fp8", ["step"]),
        ),
        Row(
            "cuda/klein-image",
            "FLUX.2 klein 4B, prompt to pixels in 4 steps, bf16",
            ours.figure("image"),
            target=Target("ms", 300),
            bound=("half", ["text", *["step"] * 4, "decode"]),
        ),
        Row(
            "cuda/klein-fp8-image",
            "FLUX.2 klein 4B, prompt to pixels in 4 steps, fp8",
            fp8.figure("image"),
        ),
        *compile_rows("cuda/klein", "FLUX.2 klein 4B step", ours, compiled, "step"),
    ]


def cpu_rows(setting: Setting) -> list[Row]:
    klein = Klein(setting, on_gpu=False)
    return [
        Row(
            "cpu/klein-step",
            "FLUX.2 klein 4B step, 256x256, bf16 weights",
            Entrant("Warploom", klein.ours).figure("step"),
            [Entrant("PyTorch f32", klein.eager).figure("step")],
            Target("ratio", 1.15),
            ("f32", ["step"]),
        )
    ]
