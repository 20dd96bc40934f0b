"""Models with experts beside llama.cpp, from one file of random weights."""

import re
from functools import cached_property
from pathlib import Path

from bench import process
from bench.accuracy import check_cosines
from bench.rows import Check, Entrant, Row, Target
from bench.setting import Setting
from bench.suites.decoder import our_logits
from bench.suites.token_loop import PROMPT, Model

MODELS = {"qwen3-30b-a3b": ("Qwen3-30B-A3B", "q4_k"), "gpt-oss-20b": ("gpt-oss-20b", "mxfp4")}
# Small enough to be held in floats.
SHORTENED = {"num_hidden_layers": 1, "num_local_experts": 16, "vocab_size": 1024}


class ExpertModel(Model):
    @cached_property
    def checks(self) -> list[Check]:
        """Against the same values as floats on the CPU, which the tests hold to transformers."""
        setting, packed = self.setting, self.file(**SHORTENED)
        floats = setting.new_folder() / "floats.gguf"
        process.run([setting.warploom, "quantize", packed, "--type=f32", "-o", floats])
        actual, expected = (
            our_logits(setting.program(path, device), setting.new_folder())
            for path, device in ((packed, setting.device(self.device)), (floats, "cpu"))
        )
        return check_cosines(actual, expected)


def third_of(path: Path) -> str:
    return f"--gpu-memory={path.stat().st_size // 3}"


class SplitModel(Model):
    """With a GPU's memory held to a third of the file's size."""

    @cached_property
    def checks(self) -> list[Check]:
        """Against the whole model on the GPU, with so few experts that a prompt streams them."""
        chosen = self.setting.config(self.name, {})["num_experts_per_tok"]
        path = self.file(num_hidden_layers=8, num_local_experts=2 * chosen, vocab_size=1024)
        whole = self.setting.program(path, self.setting.device(self.device))
        actual, expected = (
            our_logits(program, self.setting.new_folder())
            for program in (whole.with_flags(third_of(path)), whole)
        )
        return check_cosines(actual, expected)

    def ours(self, *flags: str, threads: int = 0, runs: int = 3, **counts: int) -> Entrant:
        def held() -> Entrant:
            flag = third_of(self.file())
            return Model.ours(self, *flags, flag, threads=threads, runs=runs, **counts)

        return Entrant(f"Warploom, {self.weights}", lambda: held().prepare())

    @cached_property
    def layers_on_cpu(self) -> int:
        """A strict run names the split that it refuses, and loads nothing."""
        program = self.setting.program(self.file(), self.setting.device(self.device))
        try:
            program.with_flags(third_of(self.file()), "--strict").bench("--no-kernels", "--runs=1")
        except RuntimeError as error:
            if found := re.search(r"the experts of (\d+) of", str(error)):
                return int(found[1])
            raise
        return 0

    def llama_line(self, program: str) -> list[object]:
        return [*super().llama_line(program), "--n-cpu-moe", self.layers_on_cpu]


def rows_of(model: Model, kind: str, condition: str, ratio: float) -> list[Row]:
    ours, llama = model.ours("--no-kernels", runs=2, prompt=PROMPT, new=32), model.llama(PROMPT)
    return [
        Row(
            f"{model.device}/{kind}-{model.name}-{stage}",
            f"{MODELS[model.name][0]}, {model.weights}{condition}: {work}",
            ours.figure(key),
            [llama.figure(key)],
            Target("ratio", ratio),
            unit="ms" if stage == "token" else "tokens/s",
        )
        for stage, work, key in (
            ("prompt", f"a prompt of {PROMPT}", "prompt.rate"),
            ("token", "a token", "token"),
        )
    ]


def rows_on(setting: Setting, device: str) -> list[Row]:
    models = [ExpertModel(setting, weights, device, name) for name, (_, weights) in MODELS.items()]
    return [row for model in models for row in rows_of(model, "experts", "", 1.3)]


def gpu_rows(setting: Setting) -> list[Row]:
    rows = rows_on(setting, "cuda")
    for name, (_, weights) in MODELS.items():
        model = SplitModel(setting, weights, "cuda", name)
        rows += rows_of(model, "split", ", in a third of its size", 1)
    return rows


def cpu_rows(setting: Setting) -> list[Row]:
    return rows_on(setting, "cpu")
