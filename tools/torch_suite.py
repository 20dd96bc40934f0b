"""Runs many architectures through a .pt2 file and through torch.compile, beside eager PyTorch.

Each is traced at one size, and checked at that and at two others. With --real, the models are
published ones with their own weights.
"""

import argparse
import fnmatch
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch_architectures import ARCHITECTURES, Case

import warploom as wl

TOLERANCE = 1e-4
Runner = Callable[[dict[str, Any]], list[Any]]


class NotExportedError(Exception):
    """PyTorch itself cannot trace the model."""


def prepare(make: Callable[[], Case], is_real: bool) -> tuple[Any, list[dict[str, Any]]]:
    torch.manual_seed(0)
    model, inputs = make()
    if not is_real:
        # Gains of zero and statistics of one would hide the work of whole blocks.
        for x in model.state_dict().values():
            if x.is_floating_point() and x.numel() > 1 and x.min() == x.max():
                x.add_(torch.rand_like(x) * 0.2 - 0.05)
    return model.eval(), [inputs(step) for step in range(3)]


def tensors_in(results: Any) -> list[Any]:
    return [x.cpu().numpy() for x in tree_leaves(results) if isinstance(x, torch.Tensor)]


def export(model: Any, samples: list[dict[str, Any]], path: Path, decomposes: bool) -> None:
    shapes = torch.export.ShapesCollection()
    for name, x in samples[0].items():
        other = samples[1][name].shape
        shapes[x] = {i: torch.export.Dim.AUTO for i in range(x.ndim) if x.shape[i] != other[i]}
    try:
        program = torch.export.export(model, (), samples[0], dynamic_shapes=shapes)
        torch.export.save(program.run_decompositions() if decomposes else program, path)
    except Exception as error:
        raise NotExportedError(f"{type(error).__name__}: {error}") from error


def file_runner(path: Path, device: str) -> Runner:
    loaded = wl.load(path, device, precision="f32")
    return lambda sample: list(loaded(**{name: x.numpy() for name, x in sample.items()}).values())


def compiled_runner(model: Any, device: str) -> Runner:
    import warploom.torch

    torch.compiler.reset()
    fast = torch.compile(model.to(device), backend=warploom.torch.backend, options={"strict": True})
    return lambda sample: tensors_in(fast(**{name: x.to(device) for name, x in sample.items()}))


def relative_error(ours: list[Any], theirs: list[Any]) -> float:
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return np.inf
    errors = [
        np.linalg.norm(np.where(a == b, 0, a.astype(float) - b))
        / np.linalg.norm(b[np.isfinite(b)].astype(float)).clip(1e-30)
        for a, b in zip(ours, theirs, strict=True)
    ]
    return float(np.max(errors))


def check(name: str, make: Callable[[], Case], options: argparse.Namespace, folder: Path) -> bool:
    model, samples = prepare(make, options.real)
    wanted = [tensors_in(model(**sample)) for sample in samples]
    passes = True
    for route in options.routes.split(","):
        start = time.perf_counter()
        try:
            if route == "compile":
                run = compiled_runner(model, options.device)
            else:
                path = folder / f"{name.replace('/', '-')}-{route}.pt2"
                if not path.exists():
                    export(model, samples, path, decomposes=route == "core")
                run = file_runner(path, options.device)
            error = np.max(
                [relative_error(run(x), y) for x, y in zip(samples, wanted, strict=True)]
            )
            verdict = f"{'ok' if error <= TOLERANCE else 'WRONG'} {error:.1e}"
        except NotExportedError as problem:
            verdict = f"NOT EXPORTED {' '.join(str(problem).split())[:200]}"
        except Exception as problem:
            verdict = f"FAILS {' '.join(str(problem).split())[:400]}"
        print(f"{name:32} {route:8} {time.perf_counter() - start:5.1f} s  {verdict}", flush=True)
        # PyTorch's own decompositions fail on some models.
        is_skipped = route == "core" and verdict.startswith("NOT EXPORTED")
        passes = passes and (is_skipped or verdict.startswith("ok"))
    return passes


def published(name: str, head: str, inputs: Any) -> Callable[[], Case]:
    def make() -> Case:
        import transformers

        return getattr(transformers, "AutoModel" + head).from_pretrained(name), inputs

    return make


def real_models() -> dict[str, Callable[[], Case]]:
    from torch_architectures import images, tokens

    def sound(step: int) -> dict[str, Any]:
        return {"input_values": torch.randn(2 + step, 16000 + 3000 * step)}

    rows = [
        ("microsoft/resnet-50", "ForImageClassification", images("pixel_values", 224)),
        ("facebook/dinov2-small", "", images("pixel_values", 168, 28)),
        ("google-bert/bert-base-uncased", "ForMaskedLM", tokens),
        ("facebook/wav2vec2-base-960h", "ForCTC", sound),
        ("facebook/detr-resnet-50", "ForObjectDetection", images("pixel_values", 224)),
    ]
    return {row[0]: published(*row) for row in rows}


def generates_eagers_tokens(device: str) -> bool:
    import transformers

    import warploom.torch

    name, options = "openai-community/gpt2", {"max_new_tokens": 40, "do_sample": False}
    hub: Any = transformers
    model = hub.AutoModelForCausalLM.from_pretrained(name).to(device)
    tokenizer = hub.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("A loom is a device that", return_tensors="pt").to(device)
    wanted = model.generate(**prompt, **options)
    torch.compiler.reset()
    model.forward = torch.compile(
        model.forward, backend=warploom.torch.backend, options={"strict": True}
    )
    tokens = model.generate(**prompt, **options)
    agrees = bool(torch.equal(tokens, wanted))
    print(f"{name:32} generate {'ok' if agrees else 'WRONG'}: {tokenizer.decode(tokens[0])!r}")
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'timm/*'")
    parser.add_argument("--routes", default="pt2,compile", help="or core: a .pt2 in Core ATen")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for .pt2 files, which are used again")
    parser.add_argument("--shard", default="0/1", help="such as 3/16")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.backends.cudnn.allow_tf32 = False
    shard, shards = map(int, options.shard.split("/"))
    models = real_models() if options.real else ARCHITECTURES
    names = [name for name in models if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        folder = options.keep or Path(scratch)
        passed = [check(name, models[name], options, folder) for name in names[shard::shards]]
        if options.real:
            passed.append(generates_eagers_tokens(options.device))
    print(f"{sum(passed)} of {len(passed)} architectures passed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
