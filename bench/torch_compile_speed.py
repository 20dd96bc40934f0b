"""Times torch.compile's "warploom" backend beside eager PyTorch and Inductor.

Models have their real sizes and random weights: f16 and channels last on a GPU, where Inductor
replays CUDA graphs, and f32 on the CPU. Each case compiles in a process of its own, with empty
caches. `--jobs` of them compile at once, and then each is timed alone.
"""

import argparse
import functools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

IMAGE_MODELS = {
    "resnet50": "resnet50",
    "mobilenetv3": "mobilenetv3_large_100",
    "efficientnet": "efficientnet_b0",
    "convnext": "convnext_tiny",
    "vit": "vit_base_patch16_224",
    "swin": "swin_tiny_patch4_window7_224",
}
MODELS = [*IMAGE_MODELS, "bert", "t5"]
TOKENS = 256


class Case(NamedTuple):
    model: str
    device: str
    batch: int


def build(case: Case) -> tuple[Any, Any]:
    import torch

    torch.manual_seed(0)
    dtype = torch.float32 if case.device == "cpu" else torch.float16
    if case.model in IMAGE_MODELS:
        import timm

        model = timm.create_model(IMAGE_MODELS[case.model]).to(case.device)
        images = torch.randn(max(case.batch, 4), 3, 224, 224, device=case.device)
        # Without statistics of real activations, an untrained network's values fade to nothing.
        torch.optim.swa_utils.update_bn([images], model)
        layout = {"dtype": dtype, "memory_format": torch.channels_last}
        return model.eval().to(**layout), images[: case.batch].to(**layout)
    import transformers

    if case.model == "bert":
        model = transformers.BertModel(transformers.BertConfig())
    else:
        model = transformers.T5EncoderModel(transformers.T5Config())
    ids = torch.randint(1000, (case.batch, TOKENS), device=case.device)
    return model.eval().to(case.device, dtype), ids


def call(model: Any, x: Any) -> Any:
    import torch

    y = model(x)
    if x.is_cuda:
        torch.cuda.synchronize()
    return y if isinstance(y, torch.Tensor) else y[0]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_in_turns(models: dict[str, Any], x: Any, seconds: float) -> dict[str, float]:
    """The median milliseconds of a call, over two rounds."""
    times: dict[str, list[float]] = {name: [] for name in models}
    for name, model in [*models.items()] * 2:
        for _ in range(3):
            call(model, x)
        end = time.perf_counter() + seconds / 2
        while time.perf_counter() < end:
            times[name].append(seconds_of(functools.partial(call, model, x)))
    return {name: 1000 * statistics.median(each) for name, each in times.items()}


def measure(case: Case, seconds: float, compiled: Any, turn: Any) -> dict[str, Any]:
    import torch

    import warploom.torch

    torch.set_grad_enabled(False)
    model, x = build(case)
    torch.compile(torch.sin, backend="aot_eager")(x.float())  # Imports what both backends need.
    mode = None if case.device == "cpu" else "reduce-overhead"
    models = {
        "eager": model,
        "warploom": torch.compile(model, backend=warploom.torch.backend, options={"strict": True}),
        "inductor": torch.compile(model, mode=mode),
    }
    first = {name: seconds_of(functools.partial(call, each, x)) for name, each in models.items()}
    results = {name: call(each, x).float().clone() for name, each in models.items()}
    error = {
        name: float((y - results["eager"]).norm() / results["eager"].norm())
        for name, y in results.items()
    }
    compiled()
    with turn:
        return {"ms": time_in_turns(models, x, seconds), "first": first, "error": error}


def work(case: Case, seconds: float, barrier: Any, turn: Any, rows: Any) -> None:
    wait = functools.cache(barrier.wait)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{folder}/torch", WARPLOOM_CACHE=folder)
        try:
            rows[case] = row = measure(case, seconds, wait, turn)
            print(json.dumps(case._asdict() | row), flush=True)
        except Exception:
            print(f"{case} failed: {traceback.format_exc()}", flush=True)
            wait()
    barrier.wait()  # A process that ends would disturb one that is being timed.


def print_table(rows: dict[Case, dict[str, Any]]) -> None:
    print("| Model | Eager, ms | Inductor, ms | Warploom, ms | First calls, s | Errors |")
    for case, row in rows.items():
        times = " | ".join(f"{row['ms'][name]:.2f}" for name in ("eager", "inductor", "warploom"))
        first = f"{row['first']['inductor']:.1f} / {row['first']['warploom']:.1f}"
        errors = f"{row['error']['inductor']:.0e} / {row['error']['warploom']:.0e}"
        print(f"| {case.model} | {times} | {first} | {errors} |")
    speed, first_call = (
        statistics.geometric_mean(
            row[key]["inductor"] / row[key]["warploom"] for row in rows.values()
        )
        for key in ("ms", "first")
    )
    print(
        f"Inductor's time over ours, by geometric mean: {speed:.2f}; first call: {first_call:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--on", nargs="+", default=["cpu:1"], metavar="DEVICE:BATCH")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="for each backend of each case")
    args = parser.parse_args()
    places = [(device, int(batch)) for device, batch in (on.split(":") for on in args.on)]
    cases = [Case(model, *place) for place in places for model in args.models]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared, turn = manager.dict(), context.Lock()
        for start in range(0, len(cases), args.jobs):
            group = cases[start : start + args.jobs]
            barrier = context.Barrier(len(group))
            processes = [
                context.Process(target=work, args=(case, args.seconds, barrier, turn, shared))
                for case in group
            ]
            for process in processes:
                process.start()
            for process in processes:
                process.join()
        for place in places:
            if rows := {
                case: shared[case] for case in cases if case[1:] == place and case in shared
            }:
                print(f"\n{place[0]}, batch {place[1]}")
                print_table(rows)
        raise SystemExit(len(shared) < len(cases))


if __name__ == "__main__":
    main()
