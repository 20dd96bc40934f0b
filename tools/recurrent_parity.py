"""Compares Mamba2 and Qwen3.5 with transformers, live, at real widths and with seeded weights.

A few layers of each give logits in one pass, and again from a padded prompt and single steps. In
f32 the error may be 1e-4, and in bf16 twice transformers' own. Exits with 1 if any check fails.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
LIBRARY: Any = transformers
MODELS = ["mamba2-130m", "qwen3.5-0.8b"]
SHORTER = {"num_hidden_layers": 4, "vocab_size": 1000, "dtype": "float32"}
PROMPT, STEPS = 150, 2


def error_of(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def run(line: list[str], folder: Path, graph: str, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """The states that one call leaves in `folder` are those that the next finds."""
    line = [*line, "--graph", graph, "--output-dir", str(folder), "--input-dir", str(folder)]
    folder.mkdir(exist_ok=True)
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array.numpy())
    subprocess.run(line, check=True)
    for name in inputs:
        (folder / f"{name}.npy").unlink()
    return torch.from_numpy(np.load(folder / "logits.npy"))


def in_steps(line: list[str], folder: Path, ids: torch.Tensor) -> torch.Tensor:
    count = torch.full((len(ids),), PROMPT)
    parts = [run(line, folder, "prefill", {"input_ids": ids, "token_counts": count})[:, :PROMPT]]
    for step in range(STEPS):
        inputs = {"input_ids": ids[:, PROMPT + step, None], "cache_lengths": count + step}
        parts.append(run(line, folder, "step", inputs))
    return torch.cat(parts, 1)


def check_model(name: str, program: Path, device: str, folder: Path) -> bool:
    settings = json.loads((ROOT / "bench/configs" / name / "config.json").read_text()) | SHORTER
    model = LIBRARY.AutoModelForCausalLM.from_config(LIBRARY.AutoConfig.for_model(**settings))
    for parameter in model.eval().parameters():
        if parameter.dim() == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
        parameter.copy_(parameter.bfloat16())
    ids = torch.randint(settings["vocab_size"], (2, PROMPT + STEPS))
    expected = model(ids).logits
    limits = {"f32": 1e-4, "bf16": 2 * error_of(model.bfloat16()(ids).logits, expected)}
    model.save_pretrained(folder)

    passed = True
    for precision, limit in limits.items():
        line = [
            str(program),
            "run",
            str(folder),
            "--device",
            device,
            "--precision",
            precision,
            "-q",
        ]
        ways = {
            "one pass": run(line, folder / "whole", "logits", {"input_ids": ids}),
            "in steps": in_steps(line, folder / precision, ids),
        }
        for way, actual in ways.items():
            error = error_of(actual, expected)
            passed &= error <= limit
            verdict = "ok  " if error <= limit else "FAIL"
            print(f"  {verdict} {name} {precision} {way}: {error:.1e}, at most {limit:.1e}")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/warploom")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    passed = True
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            passed &= check_model(name, arguments.program, arguments.device, Path(folder))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
