"""Whisper's encoder and token: large-v3 with random weights on a GPU, and base on the CPU."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from bench import pytorch
from bench.accuracy import check_cosines
from bench.program import Arrays, Program
from bench.pytorch import EAGER, GENERATE_COMPILED, GRAPHED, Oracle
from bench.rows import Ceiling, Entrant, Ready, Row, Target, compile_rows
from bench.setting import Setting
from bench.suites import transcription

TRANSFORMERS: Any = transformers
TOY = {"d_model": 160, "encoder_layers": 1, "decoder_layers": 1}


def random_whisper(config: Any, device: str) -> Any:
    config = TRANSFORMERS.WhisperConfig.from_dict(config)
    make = partial(TRANSFORMERS.WhisperForConditionalGeneration, config)
    return pytorch.random_model(make, device, "f16")


class Whisper:
    def __init__(self, setting: Setting, on_gpu: bool, precision: str) -> None:
        self.setting, self.on_gpu = setting, on_gpu
        self.precision, self.runs = precision, 8 if on_gpu else 2

    @cached_property
    def oracle(self) -> Oracle:
        if self.on_gpu:
            config = self.setting.config("whisper-large-v3", TOY)
            model = random_whisper(config, pytorch.fastest_device())
        else:
            model = TRANSFORMERS.WhisperForConditionalGeneration.from_pretrained(
                transcription.MODEL
            )
        self.mel = torch.randn(1, model.config.num_mel_bins, 3000)
        self.ids = torch.randint(0, 50000, (1, 4))
        return Oracle.of(model.float().eval(), self.torch_outputs, self.precision)

    @cached_property
    def checkpoint(self) -> Path | str:
        model = self.oracle.model
        if self.precision == "f32":
            return transcription.MODEL
        folder = self.setting.new_folder()
        model.save_pretrained(folder)
        return folder

    def torch_outputs(self, model: Any) -> dict[str, Any]:
        mel, ids = self.mel.to(model.device, model.dtype), self.ids.to(model.device)
        result = model(mel, decoder_input_ids=ids)
        return {"encoder": result.encoder_last_hidden_state, "token": result.logits[:, -1:]}

    def our_outputs(self, program: Program) -> Arrays:
        """The encoder's result, and the logits of a step after a prefill of the other ids."""
        folder, ids = self.setting.new_folder(), self.ids.numpy()
        read = program.run(folder, {"input_features": self.mel.numpy()}, "--graph=encoder")
        encoded = read("last_hidden_state")
        zeros = dict.fromkeys(["positions", "cache_lengths", "slots", "cross_slots"], np.array([0]))
        prompt = {"input_ids": ids[:, :-1], "encoder_hidden_states": encoded}
        program.run(folder, prompt | zeros, "--graph=prefill")
        (folder / "encoder_hidden_states.npy").unlink()
        place = dict.fromkeys(["positions", "cache_lengths"], np.array([ids.shape[1] - 1]))
        program.run(folder, {"input_ids": ids[:, -1:]} | place, "--graph=step")
        return {"encoder": encoded, "token": read("logits")}

    def ours(self, device: str, *quantize: str) -> Ready:
        flags = quantize or (f"--precision={self.precision}",)
        device = self.setting.device(device)
        program = self.setting.program(self.checkpoint, device, *flags)
        actual = self.our_outputs(program)
        checks = check_cosines(actual, self.oracle.exact) if quantize else self.oracle.check(actual)
        return self.setting.timed(program, checks, f"--runs={self.runs}", "--until=token")

    def features(self) -> Any:
        model = self.oracle.model
        return self.mel.to(model.device, model.dtype)

    def eager_encoder(self) -> Ready:
        encoder = self.oracle.model.model.encoder
        return pytorch.eager_peer(self.runs, encoder=partial(encoder, self.features()))

    def compiled_encoder(self) -> Ready:
        encoder = pytorch.compiled(self.oracle.model.model.encoder)
        return pytorch.compiled_peer(self.runs, "encoder", partial(encoder, self.features()))

    def tokens(self, static: bool) -> Ready:
        model, count = self.oracle.model, 100 if static else 32
        return pytorch.token_peer(model, count, static=static, input_features=self.features())


def gpu_rows(setting: Setting) -> list[Row]:
    whisper = Whisper(setting, on_gpu=True, precision="f16")
    cuda = Entrant("Warploom on CUDA", partial(whisper.ours, "cuda"))
    vulkan = Entrant("Warploom on Vulkan", partial(whisper.ours, "vulkan"))
    graphed = Entrant(GRAPHED, whisper.compiled_encoder)
    eager = Entrant(EAGER, whisper.eager_encoder)
    static = Entrant(GENERATE_COMPILED, partial(whisper.tokens, static=True))
    eager_tokens = Entrant(EAGER, partial(whisper.tokens, static=False))
    return [
        Row(
            "cuda/whisper-encoder",
            "Whisper large-v3 encoder, f16",
            cuda.figure("encoder"),
            [graphed.figure("encoder"), eager.figure("encoder")],
            Target("ratio", 1.2),
            ("half", ["encoder"]),
        ),
        Row(
            "cuda/whisper-token",
            "Whisper large-v3 token, f16",
            cuda.figure("token"),
            [static.figure("token"), eager_tokens.figure("token")],
            Target("ratio", 3),
            ("memory", ["token"]),
        ),
        *compile_rows("cuda/whisper", "Whisper large-v3 encoder", cuda, graphed, "encoder"),
        Row(
            "vulkan/whisper-encoder",
            "Whisper large-v3 encoder with cross K/V, f16",
            vulkan.figure("encoder", "cross_kv"),
            target=Target("ms", 24),
            bound=("half", ["encoder", "cross_kv"]),
        ),
        Row(
            "vulkan/whisper-token",
            "Whisper large-v3 token, f16",
            vulkan.figure("token"),
            target=Target("ms", 4),
            bound=("memory", ["token"]),
        ),
    ]


def cpu_rows(setting: Setting) -> list[Row]:
    whisper, half = (Whisper(setting, on_gpu=False, precision=name) for name in ("f32", "f16"))
    f32 = Entrant("Warploom, f32", partial(whisper.ours, "cpu"))
    f16 = Entrant("Warploom, f16", partial(half.ours, "cpu"))
    q8_0 = Entrant("Warploom, q8_0", partial(whisper.ours, "cpu", "--quantize=q8_0"))
    eager = Entrant("PyTorch f32", whisper.eager_encoder)
    eager_tokens = Entrant("PyTorch f32", partial(whisper.tokens, static=False))
    ggml_f16, ggml_q8_0 = (transcription.whisper_cpp(setting, name) for name in ("f16", "q8_0"))

    def encoder_rows(kind: str, ours: Entrant, ggml: Entrant, target: float) -> list[Row]:
        ceiling: Ceiling = "f32" if kind == "f32" else "int8"
        return [
            Row(
                f"cpu/whisper-{kind}-encoder",
                f"Whisper base encoder, {kind}",
                ours.figure("encoder"),
                [eager.figure("encoder")],
                Target("ratio", target),
                (ceiling, ["encoder"]),
            ),
            Row(
                f"cpu/whisper-{kind}-window",
                f"Whisper base encoder with cross K/V, {kind}",
                ours.figure("encoder", "cross_kv"),
                [ggml.figure("encode")],
                Target("ratio", 1),
                (ceiling, ["encoder", "cross_kv"]),
            ),
        ]

    def token_row(kind: str, ours: Entrant, ggml: Entrant) -> Row:
        # whisper.cpp has no f32 caches. The profile counts f32 weights, which are held in f16.
        is_same_type = kind != "f32"
        return Row(
            f"cpu/whisper-{kind}-token",
            f"Whisper base token, {kind}",
            ours.figure("token"),
            [ggml.figure("decode"), eager_tokens.figure("token")],
            Target("ratio", 1.7 if is_same_type else 1),
            ("memory", ["token"]) if is_same_type else None,
        )

    def memory_row(kind: str, ggml: Entrant, *flags: str) -> Row:
        # Like whisper.cpp, it opens a file of that type, and runs no network to detect speech.
        source = transcription.MODEL
        model = (lambda: source) if kind == "f32" else partial(setting.gguf, source, kind)
        ours = transcription.our_process(
            setting, model, transcription.ONE_WINDOW, "--vad=builtin", "--beam-size=1", *flags
        )
        return Row(
            f"cpu/whisper-{kind}-memory",
            f"Whisper base peak memory, {kind}",
            ours.figure("peak"),
            [ggml.figure("peak")],
            Target("ratio", 1),
            unit="MiB",
        )

    return [
        *encoder_rows("f32", f32, ggml_f16, 1.15),
        token_row("f16", f16, ggml_f16),
        token_row("f32", f32, ggml_f16),
        *encoder_rows("q8_0", q8_0, ggml_q8_0, 1.7),
        token_row("q8_0", q8_0, ggml_q8_0),
        memory_row("f16", ggml_f16, "--precision=f16"),
        memory_row("f32", ggml_f16),
        memory_row("q8_0", ggml_q8_0),
    ]
