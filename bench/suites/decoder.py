"""Language models: Qwen3-4B with random weights on a GPU, and GGUF files on the CPU."""

import json
import shutil
import statistics
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from bench import process, pytorch
from bench.accuracy import check_cosines
from bench.program import Arrays, Program
from bench.pytorch import EAGER, GENERATE_COMPILED, Oracle
from bench.rows import Check, Entrant, Figures, Ready, Row, Target, compile_rows, need
from bench.setting import Setting, given

TRANSFORMERS: Any = transformers
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOY = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 1024}
# Quantising a whole model would take minutes, so Q4_K is checked on this much of it.
SHORTENED = {"num_hidden_layers": 2, "vocab_size": 1024}
CHECKED_IDS = np.random.default_rng(0).integers(1024, size=(1, 40))
PROMPT_TOKENS, NEW_TOKENS = 128, 32
CPU_RUNS = 2


def random_qwen3(config: Any, device: str) -> Any:
    config = TRANSFORMERS.Qwen3Config.from_dict(config | {"torch_dtype": "float32"})
    return pytorch.random_model(partial(TRANSFORMERS.Qwen3ForCausalLM, config), device, "bf16")


def save_in_bf16(model: Any, folder: Path) -> Path:
    pytorch.set_precision(model, "bf16")
    model.save_pretrained(folder)
    return folder


def torch_logits(model: Any) -> dict[str, Any]:
    return {"logits": model(torch.from_numpy(CHECKED_IDS).to(model.device)).logits[:, -1:]}


def our_logits(program: Program, folder: Path) -> Arrays:
    """Those of a step that follows a prefill."""
    for graph, start, end in (("prefill", 0, -1), ("step", CHECKED_IDS.shape[1] - 1, None)):
        inputs = {"input_ids": CHECKED_IDS[:, start:end], "cache_lengths": np.array([start])}
        read = program.run(folder, inputs, f"--graph={graph}")
    return {"logits": read("logits")}


class LargeModel:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.config = setting.config("qwen3-4b", TOY)

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle.of(
            random_qwen3(self.config, self.setting.device("cuda")), torch_logits, "bf16"
        )

    @cached_property
    def program(self) -> Program:
        folder = save_in_bf16(self.oracle.model, self.setting.new_folder())
        return self.setting.program(folder, self.setting.device("cuda"))

    @cached_property
    def checks(self) -> list[Check]:
        return self.oracle.check(our_logits(self.program, self.setting.new_folder()))

    def ours(self, *arguments: str) -> Ready:
        return self.setting.timed(self.program, self.checks, *arguments)

    def quantised(self) -> Ready:
        """Checked against the CPU backend on the same blocks, which has its own rows."""
        setting, device = self.setting, self.program.device
        short = save_in_bf16(random_qwen3(self.config | SHORTENED, device), setting.new_folder())
        flags = ["--quantize=q4_k", f"--cache-dir={setting.new_folder()}"]
        actual, on_cpu = (
            our_logits(setting.program(short, name, *flags), setting.new_folder())
            for name in (device, "cpu")
        )
        program = self.program.with_flags("--quantize=q4_k")
        return setting.timed(program, check_cosines(actual, on_cpu), "--random-weights", "--runs=3")

    def tokens(self, static: bool) -> Ready:
        model = self.oracle.model
        ids = torch.randint(1, 1024, (1, PROMPT_TOKENS), device=model.device)
        return pytorch.token_peer(model, NEW_TOKENS, static=static, input_ids=ids, pad_token_id=0)


def gpu_rows(setting: Setting) -> list[Row]:
    model = LargeModel(setting)
    ours = Entrant("Warploom, bf16", partial(model.ours, "--runs=3"))
    q4_k = Entrant("Warploom, q4_k", model.quantised)
    static = Entrant(GENERATE_COMPILED, partial(model.tokens, static=True))
    eager = Entrant(EAGER, partial(model.tokens, static=False))
    return [
        Row(
            "cuda/qwen3-token",
            "Qwen3-4B token, bf16",
            ours.figure("token"),
            [static.figure("token"), eager.figure("token")],
            Target("share", 0.78),
            ("memory", ["token"]),
        ),
        Row(
            "cuda/qwen3-q4_k-token",
            "Qwen3-4B token, q4_k",
            q4_k.figure("token"),
            [ours.figure("token")],
            Target("share", 0.48),
            ("memory", ["token"]),
        ),
        *compile_rows("cuda/qwen3", "Qwen3-4B", ours, static, "prompt", "token"),
    ]


def small_qwen3(setting: Setting) -> Path:
    """With random weights, and SmolLM2's tokenizer, since llama.cpp loads no model without one."""
    folder = setting.work / "qwen3-0.6b"
    if not (folder / "tokenizer.json").exists():
        config = setting.config("qwen3-0.6b", {}) | {"vocab_size": 49152}
        save_in_bf16(random_qwen3(config, "cpu"), folder)
        for name in ("tokenizer_config.json", "tokenizer.json"):
            shutil.copy(need("huggingface_hub").hf_hub_download(SMOLLM2, name), folder)
    return folder


def gguf_file(setting: Setting, model: str, weights: str) -> Path:
    return setting.gguf(SMOLLM2 if model == "smollm2" else small_qwen3(setting), weights)


def ours_on_cpu(setting: Setting, model: str, weights: str) -> Ready:
    """The oracle is transformers, on the values that the file's blocks decode to."""
    need("gguf")
    path = gguf_file(setting, model, weights)
    oracle = TRANSFORMERS.AutoModelForCausalLM.from_pretrained(
        path.parent, gguf_file=path.name, dtype=torch.float32
    )
    program = setting.program(path, "cpu")
    actual = our_logits(program, setting.new_folder())
    checks = check_cosines(actual, pytorch.arrays(torch_logits(oracle)))
    lengths = [f"--prompt-tokens={PROMPT_TOKENS}", f"--new-tokens={NEW_TOKENS}"]
    return setting.timed(program, checks, f"--runs={CPU_RUNS}", *lengths)


def llama_cpp(setting: Setting, model: str, weights: str) -> Ready:
    line: list[object] = [given(setting.llama_cpp, "--llama-cpp") / "llama-bench", "-o", "json"]
    line += ["-m", gguf_file(setting, model, weights), "-ngl", 0, "-t", setting.threads]
    line += ["-p", PROMPT_TOKENS, "-n", NEW_TOKENS, "-r", CPU_RUNS]

    def measure() -> Figures:
        prompt, tokens = json.loads(process.run(line).output)
        return {
            "prompt": statistics.median(prompt["samples_ns"]) / 1e6,
            "token": statistics.median(tokens["samples_ns"]) / 1e6 / NEW_TOKENS,
        }

    return Ready(measure)


def cpu_rows(setting: Setting) -> list[Row]:
    rows = []
    for model, title in (("smollm2", "SmolLM2-135M"), ("qwen3", "Qwen3 of 0.5B")):
        for weights in ("q8_0", "q4_k"):
            ours = Entrant(
                f"Warploom, {model} {weights}", partial(ours_on_cpu, setting, model, weights)
            )
            peer = Entrant("llama.cpp", partial(llama_cpp, setting, model, weights))
            rows += [
                Row(
                    f"cpu/{model}-{weights}-{stage}",
                    f"{title} {stage}, {weights}",
                    ours.figure(stage),
                    [peer.figure(stage)],
                    Target("ratio", 1.1),
                    ("int8" if stage == "prompt" else "memory", [stage]),
                )
                for stage in ("prompt", "token")
            ]
    return rows
