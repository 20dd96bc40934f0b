"""Where the programs and files of a run are."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from bench import process
from bench.program import CONFIGS, Program
from bench.rows import Absent, Check, Ready


@cache
def devices_of(warploom: Path) -> dict[str, str]:
    """The description of the first one of each backend."""
    listed = json.loads(process.run([warploom, "devices", "--format=json"]).output)
    return {d["name"].split(":")[0]: d["description"] for d in listed[::-1] if d["available"]}


@dataclass(frozen=True)
class Setting:
    warploom: Path
    threads: int
    work: Path  # Keeps models and speech from one run to the next.
    scratch: Path
    toy: bool
    whisper_cpp: Path | None
    whisper_cpp_model: Path | None
    llama_cpp: Path | None

    def device(self, wanted: str) -> str:
        if self.toy and not torch.cuda.is_available():
            return "cpu"
        if wanted not in devices_of(self.warploom):
            raise Absent(f"Warploom has no {wanted} device")
        return wanted

    def program(self, model: Path | str, device: str, *flags: str) -> Program:
        return Program(self.warploom, model, device, (f"--threads={self.threads}", *flags))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def timed(self, program: Program, checks: Sequence[Check], *arguments: str) -> Ready:
        return Ready(program.timer(self.new_folder() / "cache", *arguments), checks)

    def gguf(self, model: Path | str, weights: str) -> Path:
        path = self.work / f"{Path(model).name}-{weights}.gguf"
        if not path.exists():
            process.run([self.warploom, "quantize", model, "--type", weights, "-o", path])
        return path

    def config(self, name: str, toy_sizes: dict[str, int]) -> Any:
        config = json.loads((CONFIGS / name / "config.json").read_text())
        return config | toy_sizes if self.toy else config


def given(path: Path | None, flag: str) -> Path:
    if path is None:
        raise Absent(f"{flag} is not given")
    return path
