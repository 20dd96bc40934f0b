"""The built warploom program, as the benchmarks call it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench import process
from bench.rows import Figures, need

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "build/bin/warploom"
CONFIGS = ROOT / "bench/configs"
WORK = ROOT / "build/bench-files"

Arrays = dict[str, Any]


def gpu_memory_taken() -> Callable[[int], int]:
    """How far the card's free memory falls from now on, whoever takes it."""
    cuda = need("torch").cuda
    if not cuda.is_available():
        return lambda _: 0
    before: int = cuda.mem_get_info()[0]
    return lambda _: before - int(cuda.mem_get_info()[0])


def work_of(stage: Any) -> Figures:
    """What the stage's matmuls and attention must compute and read."""
    # The profile counts keys that a causal mask hides, so such attention is left out.
    kernels = [
        k for k in stage["kernels"] if re.match("matmul|attention(?!.*causal)", k["description"])
    ]
    flops, moved = (1e6 * sum(k[rate] * k["ms"] for k in kernels) for rate in ("gflops", "gbps"))
    return {"flops": flops, "bytes": stage.get("weight_bytes", moved)} if kernels else {}


@dataclass(frozen=True)
class Program:
    """For one model and device."""

    path: Path
    model: Path | str
    device: str
    flags: tuple[str, ...] = ()

    def with_flags(self, *flags: str) -> "Program":
        return replace(self, flags=(*self.flags, *flags))

    def call(self, command: str, *arguments: object) -> process.Finished:
        line = [self.path, command, f"--device={self.device}", "--quiet", *self.flags, *arguments]
        on_cpu = self.device == "cpu"
        return process.run(line, process.resident_peak if on_cpu else gpu_memory_taken())

    def run(self, folder: Path, inputs: Mapping[str, Any], *arguments: str) -> Callable[[str], Any]:
        """Returns a reader of the outputs. Earlier results in `folder` are inputs too."""
        folder.mkdir(exist_ok=True)
        for name, values in inputs.items():
            np.save(folder / f"{name}.npy", values)
        self.call("run", self.model, f"--input-dir={folder}", f"--output-dir={folder}", *arguments)
        return lambda name: np.load(folder / f"{name}.npy")

    def transcribe(self, audio: Path, *arguments: str) -> process.Finished:
        fixed = [f"--model={self.model}", "--language=en", "--format=json"]
        return self.call("transcribe", audio, *fixed, *arguments)

    def bench(self, *arguments: str, compile_key: str = "compile") -> Figures:
        """Each stage's time under its name, and its other figures under STAGE.FIGURE."""
        finished = self.call("bench", self.model, "--format=json", *arguments)
        figures = {"peak": finished.peak_mib}
        for name, stage in json.loads(finished.output)["stages"].items():
            more = {compile_key: stage["compile_ms"], "rate": stage.get("tokens_per_second", 0)}
            for wait in stage.keys() & {"first_token_ms", "between_tokens_ms"}:
                more |= {f"{wait}.{which}": ms for which, ms in stage[wait].items()}
            figures[name] = stage["median_ms"]
            figures |= {f"{name}.{key}": value for key, value in (more | work_of(stage)).items()}
        return figures

    def timer(self, cache: Path, *arguments: str) -> Callable[[], Figures]:
        """The first round fills a new cache, and takes the profile that counts the work."""
        cached = self.with_flags(f"--cache-dir={cache}")

        def measure() -> Figures:
            if cache.exists():
                return cached.bench(*arguments, "--no-kernels", compile_key="cached")
            cache.mkdir()
            return cached.bench(*arguments, compile_key="cold")

        return measure
