"""The built warploom program, as the benchmarks call it."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILT = Path(__file__).resolve().parent.parent / "build/bin/warploom"


@dataclass
class Program:
    """For one model, device and precision."""

    program: Path
    model: str
    device: str
    precision: str

    def call(self, command: str, *arguments: str) -> str:
        common = ["--device", self.device, "--precision", self.precision, "--quiet"]
        line = [str(self.program), command, self.model, *arguments, *common]
        return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout

    def stages(self, runs: int, *arguments: str) -> Any:
        report = self.call("bench", "--format=json", "--no-kernels", f"--runs={runs}", *arguments)
        return json.loads(report)["stages"]
