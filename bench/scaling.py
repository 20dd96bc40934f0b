"""Measures how Warploom's time and peak memory grow with the size of the work.

The weights are random, so it needs no network. On a GPU, memory is the card's.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from bench import pytorch
from bench.program import BUILT, CONFIGS, ROOT, Program
from bench.speech import RATE, write_wav
from bench.suites.whisper import random_whisper

TOKENIZER = ROOT / "tests/fixtures/whisper/multilingual"
TOKENS_A_WINDOW = 100

# A time in milliseconds, and a peak in MiB.
Point = tuple[float, float]


@dataclass
class Series:
    axis: str
    work: str
    sizes: list[int]
    measure: Callable[[int], Point]


def stage_point(program: Program, stage: str, flag: str, size: int) -> Point:
    runs = 1 if program.device == "cpu" else 3
    fixed = ["--random-weights", "--no-kernels", f"--runs={runs}", f"--until={stage}"]
    figures = program.bench(*fixed, flag.format(size))
    return figures[stage], figures["peak"]


@cache
def babbling_whisper(config: Path, folder: Path) -> Path:
    """With a small vocabulary, whose text never ends, and room for a usual window's tokens."""
    small = json.loads((TOKENIZER / "config.json").read_text())
    ids = {key: value for key, value in small.items() if key.endswith("_token_id")}
    sizes = {"vocab_size": small["vocab_size"], "max_target_positions": 2 * TOKENS_A_WINDOW}
    settings = json.loads((config / "config.json").read_text()) | ids | sizes
    random_whisper(settings, pytorch.fastest_device()).half().save_pretrained(folder)
    shutil.copy(TOKENIZER / "tokenizer.json", folder)
    generation = json.loads((TOKENIZER / "generation_config.json").read_text())
    generation["suppress_tokens"].append(generation["eos_token_id"])
    generation["max_length"] = sizes["max_target_positions"]
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder


def audio_point(program: Program, scratch: Path, minutes: int) -> Point:
    model = babbling_whisper(Path(program.model), scratch / "whisper")
    noise = np.random.default_rng(0).normal(0, 3000, 60 * RATE).astype(np.int16)
    write_wav(scratch / "noise.wav", np.tile(noise, minutes))
    talker = Program(program.path, model, program.device, program.flags)
    flags = ["--vad=off", "--no-timestamps", "--temperature=0"]
    if program.device != "cpu":  # The first run may compile kernels.
        talker.transcribe(scratch / "noise.wav", *flags)
    finished = talker.transcribe(scratch / "noise.wav", *flags)
    return finished.ms, finished.peak_mib


def all_series(warploom: Path, device: str, scratch: Path) -> list[Series]:
    on_cpu = device == "cpu"
    whisper, language = (
        ("whisper-base", "qwen3-0.6b") if on_cpu else ("whisper-large-v3-turbo", "qwen3-4b")
    )
    half, usual = ("q8_0", "q8_0") if on_cpu else ("f16", "bf16")

    def program(config: str, weights: str) -> Program:
        flag = f"--quantize={weights}" if on_cpu else f"--precision={weights}"
        return Program(warploom, CONFIGS / config, device, (flag,))

    return [
        Series(
            "batch",
            f"{whisper}, {half}: one token of each window",
            [1, 2, 4] if on_cpu else [1, 4, 16, 32],
            partial(stage_point, program(whisper, half), "token", "--batch={}"),
        ),
        Series(
            "minutes of audio",
            f"{whisper}, {half}: the whole process",
            [1, 2, 4] if on_cpu else [15, 30, 60, 120],
            partial(audio_point, program(whisper, half), scratch),
        ),
        Series(
            "tokens of context",
            f"{language}, {usual}: one token",
            [128, 1024, 2048] if on_cpu else [128, 4096, 16384, 32768],
            partial(stage_point, program(language, usual), "token", "--cached-tokens={}"),
        ),
        Series(
            "image side",
            f"FLUX.2 klein 4B, {usual}: one step",
            [128, 256, 384] if on_cpu else [512, 1024, 1536, 2048],
            partial(
                stage_point, program("flux2-klein-4b/transformer", usual), "step", "--size={0}x{0}"
            ),
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("axes", nargs="*", help="any of batch, audio, context and image")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--warploom", type=Path, default=BUILT)
    parser.add_argument("--json", type=Path, default=ROOT / "build/scaling.json")
    arguments = parser.parse_args()
    pytorch.configure()
    report = []
    with tempfile.TemporaryDirectory() as scratch:
        every = all_series(arguments.warploom, arguments.device, Path(scratch))
        chosen = [
            s for s in every if not arguments.axes or set(s.axis.split()) & set(arguments.axes)
        ]
        if len(chosen) < len(set(arguments.axes)):
            parser.error("the axes are batch, audio, context and image")
        for series in chosen:
            print(f"{series.work}, by {series.axis}")
            points = []
            for size in series.sizes:
                ms, peak = series.measure(size)
                points.append({"size": size, "ms": ms, "peak_mib": peak})
                print(f"{size:>8}{ms:12.2f} ms{peak:9.0f} MiB", flush=True)
            report.append({"axis": series.axis, "work": series.work, "points": points})
            arguments.json.write_text(
                json.dumps({"device": arguments.device, "series": report}, indent=1) + "\n"
            )


if __name__ == "__main__":
    main()
