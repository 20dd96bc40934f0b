"""Models that are not built in: as ONNX files beside ONNX Runtime, and through torch.compile
beside Inductor, with the tensors left on the device. Each is a suite, so that they can be
exported and compiled side by side."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from bench import zoo_files
from bench.accuracy import check_errors
from bench.onnx_parity import Case, case_of
from bench.pytorch import COMPILED, arrays
from bench.rows import Entrant, Ready, Row, Target, need
from bench.setting import Setting
from bench.suites.onnx import entrants
from bench.timing import call_ms, median_ms, runs_in
from bench.zoo_models import MODELS

Quantiser = Callable[[Path, str], Path]
QUANTISED: dict[str, tuple[str, str, Quantiser]] = {
    "qdq-resnet18": ("resnet18", "QDQ", zoo_files.with_qdq),
    "qdq-mobilenetv2": ("mobilenetv2", "QDQ", zoo_files.with_qdq),
    "int8-minilm": ("minilm", "int8", zoo_files.with_dynamic_int8),
}
# Inductor takes up to a minute over each model on a CPU.
COMPILED_ON_CPU = ["resnet50", "mobilenetv3-large", "convnext-tiny", "swin-timm", "bert"]
EVEN = Target("ratio", 1)


def onnx_rows(name: str, setting: Setting) -> list[Row]:
    source, form, quantise = QUANTISED.get(name, (name, "", None))

    def case() -> Case:
        plain, inputs = zoo_files.exported(setting.work, source), zoo_files.inputs_of(source)
        if quantise is None:
            return case_of(plain, inputs)
        return case_of(quantise(setting.work, source), inputs, plain)

    ours, peer = entrants(setting, name, case)
    work = zoo_files.EXPORTED[source].title + (f", {form}" if form else "")
    return [Row(f"cpu/zoo/{name}", work, ours.figure("run"), [peer.figure("run")], EVEN)]


class Compiled:
    """In f16 and channels last on a GPU, where Inductor replays CUDA graphs; in f32 on a CPU."""

    def __init__(self, name: str, device: str, batch: int, setting: Setting) -> None:
        self.model, self.wanted, self.batch, self.setting = MODELS[name], device, batch, setting
        self.prepared = cache(self.prepare)

    def prepare(self) -> tuple[Any, list[torch.Tensor], Callable[[Any], Any]]:
        """The module, its inputs, and what checks its output."""
        device = self.setting.device(self.wanted)
        module = self.model.build(device, "f32" if device == "cpu" else "f16")
        dtype = torch.float32 if device == "cpu" else torch.float16

        def converted(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
            x = x.to(device, dtype if x.is_floating_point() else None)
            return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x

        inputs = [converted(x, dtype) for x in self.model.inputs(self.batch)]
        exact = arrays({"y": module(*(converted(x, torch.float32) for x in inputs))})
        module = module.to(dtype=dtype, memory_format=torch.channels_last)
        rounded = None if device == "cpu" else arrays({"y": module(*inputs)})
        torch.compile(torch.sin, backend="aot_eager")(inputs[0])  # Imports what both backends need.
        return module, inputs, lambda y: check_errors(arrays({"y": y}), exact, rounded)

    def timed(self, *, checked: bool, **options: Any) -> Ready:
        module, inputs, check = self.prepared()
        call = partial(torch.compile(module, dynamic=False, **options), *inputs)
        first = call_ms(call)
        checks = check(call()) if checked else ()
        runs = runs_in(100 if inputs[0].is_cuda else 500, call)
        return Ready(lambda: {"run": median_ms(call, runs), "first": first}, checks)

    def ours(self) -> Ready:
        os.environ["WARPLOOM_CACHE"] = str(self.setting.new_folder())
        return self.timed(
            checked=True, backend=need("warploom.torch").backend, options={"strict": True}
        )

    def inductor(self) -> Ready:
        if self.setting.toy:
            return self.timed(checked=False, backend="eager")
        return self.timed(checked=False, mode=None if self.wanted == "cpu" else "reduce-overhead")


def compiled_rows(name: str, device: str, batch: int, setting: Setting) -> list[Row]:
    compiled = Compiled(name, device, batch, setting)
    ours, peer = Entrant("Warploom", compiled.ours), Entrant(COMPILED, compiled.inductor)

    def row(group: str, key: str, target: Target) -> Row:
        work = MODELS[name].title
        return Row(f"{device}/{group}/{name}", work, ours.figure(key), [peer.figure(key)], target)

    rows = [row(f"compile-{batch}", "run", EVEN)]
    return [*rows, row("first-call", "first", Target("ratio", 4))] if batch == 1 else rows


GPU_SUITES = [partial(compiled_rows, name, "cuda", batch) for batch in (1, 16) for name in MODELS]
CPU_SUITES = [
    *(partial(onnx_rows, name) for name in [*zoo_files.EXPORTED, *QUANTISED]),
    *(partial(compiled_rows, name, "cpu", 1) for name in COMPILED_ON_CPU),
]
