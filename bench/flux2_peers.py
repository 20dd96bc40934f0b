"""Checks and times FLUX.2 klein 4B beside diffusers, at its real size, with random weights.

Errors are relative L2 against diffusers in f32, on the same weights and inputs. The exit status is
1 if ours is more than twice that of diffusers in bf16, or if FP8 strays too far from bf16.
"""

import argparse
import contextlib
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from program import BUILT, Program
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

ROOT = Path(__file__).resolve().parent.parent
DIFFUSERS: Any = diffusers

FP8 = ["--quantize=fp8"]
LEAST_FP8_COSINE = 0.99

Inputs = dict[str, Any]


def make_part(config_file: Path, folder: Path, device: str) -> Any:
    """In f32, with values that bf16 holds exactly and that keep the scale of activations."""
    config = json.loads(config_file.read_text())
    with torch.device(device):
        model = getattr(DIFFUSERS, config["_class_name"]).from_config(config).eval()
    for name, value in model.named_parameters():
        if value.ndim > 1:
            value.normal_(0, value[0].numel() ** -0.5)
        else:
            value.normal_(1 if name.endswith("weight") else 0, 0.1)
        value.copy_(value.bfloat16())
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return model


def denoiser_inputs(config: Any, side: int, device: str) -> Inputs:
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


def in_bf16(inputs: Inputs) -> Inputs:
    return {name: x if name.endswith("_ids") else x.bfloat16() for name, x in inputs.items()}


def run_ours(ours: Program, graph: str, weights: Inputs, inputs: Inputs) -> list[Any]:
    """In bf16, and for the denoiser on a GPU in FP8 too."""
    folder = Path(ours.model)
    save_file(weights, folder / "diffusion_pytorch_model.safetensors")
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value)
    line = [f"--graph={graph}", f"--input-dir={folder}", f"--output-dir={folder}/out"]
    results = []
    for more in [[], FP8] if graph == "denoiser" and ours.device != "cpu" else [[]]:
        ours.call("run", *line, *more)
        results.append(torch.from_numpy(np.load(folder / "out/sample.npy")))
    (folder / "diffusion_pytorch_model.safetensors").unlink()
    return results


def start_check(
    pool: ThreadPoolExecutor, ours: Program, graph: str, model: Any, forward: Any, inputs: Inputs
) -> Callable[[], bool]:
    """Leaves the model in bf16. Our run goes on beside the caller, until it calls the result."""
    exact = forward(**inputs).sample.cpu()
    torch.nn.Module.to(model, torch.bfloat16)
    theirs = forward(**in_bf16(inputs)).sample.float().cpu()
    weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    arrays = {name: value.cpu().numpy() for name, value in inputs.items()}
    running = pool.submit(run_ours, ours, graph, weights, arrays)

    def finish() -> bool:
        result, *in_fp8 = running.result()
        mine, peer = (float((x - exact).norm() / exact.norm()) for x in (result, theirs))
        print(f"{graph}: error in bf16 {mine:.2e}, diffusers' own {peer:.2e}", flush=True)
        cosines = [float(torch.cosine_similarity(x.flatten(), result.flatten(), 0)) for x in in_fp8]
        for cosine in cosines:
            print(f"{graph}: cosine of FP8 with bf16 {cosine:.4f}", flush=True)
        return mine <= 2 * peer and all(cosine >= LEAST_FP8_COSINE for cosine in cosines)

    return finish


def median_ms(call: Callable[[], Any], runs: int, on_gpu: bool) -> float:
    times = []
    for _ in range(2 + runs):
        start = time.perf_counter()
        call()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[2:])


def time_ours(
    pool: ThreadPoolExecutor, ours: Program, size: int, runs: int, *more: str
) -> dict[str, float]:
    """On a GPU, the peak is the most that the card's free memory fell by."""
    on_gpu = ours.device != "cpu"
    before = least = torch.cuda.mem_get_info()[0] if on_gpu else 0
    running = pool.submit(ours.stages, runs, "--random-weights", f"--size={size}x{size}", *more)
    while on_gpu and not running.done():
        least = min(least, torch.cuda.mem_get_info()[0])
        time.sleep(0.05)
    times = {name: float(stage["median_ms"]) for name, stage in running.result().items()}
    peak = before - least or 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    stages = ", ".join(f"{name} {ms:.1f} ms" for name, ms in times.items())
    print(
        f"{' '.join(['warploom', *more])}: {stages}; peak memory {peak / 2**30:.2f} GiB", flush=True
    )
    return times


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--tiny", action="store_true", help="tries the script on a fixture's sizes")
    parser.add_argument("--no-compile", action="store_true", help="saves about a minute")
    parser.add_argument("--scratch", type=Path, help="a folder with room for 8 GB")
    return parser.parse_args()


def compare(arguments: argparse.Namespace, pool: ThreadPoolExecutor, scratch: Path) -> bool:
    device, runs, on_gpu = arguments.device, arguments.runs, arguments.device != "cpu"
    configs = ROOT / "bench/configs/flux2-klein-4b"
    configs, size = (ROOT / "tests/fixtures/flux2/klein", 64) if arguments.tiny else (configs, 1024)

    def ours(model: Path) -> Program:
        return Program(arguments.warploom, str(model), device, "bf16")

    model = make_part(configs / "transformer/config.json", scratch / "transformer", device)
    vae = make_part(configs / "vae/config.json", scratch / "vae", device)
    inputs = denoiser_inputs(model.config, size // 16, device)
    z = torch.randn(1, vae.config.latent_channels, size // 8, size // 8, device=device)
    checks = [
        start_check(pool, ours(scratch / "transformer"), "denoiser", model, model, inputs),
        start_check(pool, ours(scratch / "vae"), "vae_decoder", vae, vae.decode, {"z": z}),
    ]

    inputs, z = in_bf16(inputs), z.bfloat16()
    peers = {"eager": model}
    if not arguments.no_compile:
        peers["torch.compile"] = torch.compile(model, backend="inductor" if on_gpu else "eager")
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION]) if on_gpu else contextlib.nullcontext():
        for peer in peers.values():
            peer(**inputs)
        # The device must be idle again before anything is timed.
        passed = [finish() for finish in checks]
        our_times = time_ours(pool, ours(configs), size, runs)
        for name, peer in peers.items():
            ms = median_ms(partial(peer, **inputs), runs, on_gpu)
            print(f"step, {name}: {ms:.1f} ms, {ms / our_times['step']:.2f}x ours", flush=True)
    if on_gpu:
        fp8_ms = time_ours(pool, ours(configs), size, runs, *FP8)["step"]
        print(f"step, {name} in bf16: {ms / fp8_ms:.2f}x ours in FP8", flush=True)
    ms = median_ms(lambda: vae.decode(z), runs, on_gpu)
    print(f"decode, eager: {ms:.1f} ms, {ms / our_times['decode']:.2f}x ours")
    return all(passed)


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    with (
        tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch,
        ThreadPoolExecutor() as pool,
    ):
        sys.exit(0 if compare(arguments, pool, Path(scratch)) else 1)


if __name__ == "__main__":
    main()
