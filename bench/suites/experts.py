"""Models with experts beside llama.cpp, from one file of random weights."""

from functools import cached_property

from bench import process
from bench.accuracy import check_cosines
from bench.rows import Check, Row, Target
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


def rows_on(setting: Setting, device: str) -> list[Row]:
    rows = []
    for name, (title, weights) in MODELS.items():
        model = ExpertModel(setting, weights, device, name)
        ours, llama = model.ours("--no-kernels", runs=2, prompt=PROMPT, new=32), model.llama(PROMPT)
        rows += [
            Row(
                f"{device}/experts-{name}-{stage}",
                f"{title}, {weights}: {work}",
                ours.figure(key),
                [llama.figure(key)],
                Target("ratio", 1.3),
                unit="ms" if stage == "token" else "tokens/s",
            )
            for stage, work, key in (
                ("prompt", f"a prompt of {PROMPT}", "prompt.rate"),
                ("token", "a token", "token"),
            )
        ]
    return rows


def gpu_rows(setting: Setting) -> list[Row]:
    return rows_on(setting, "cuda")


def cpu_rows(setting: Setting) -> list[Row]:
    return rows_on(setting, "cpu")
