"""PyTorch as the oracle, and as a peer."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.accuracy import check_errors
from bench.program import Arrays
from bench.rows import Check, Figures, Ready
from bench.timing import Action, call_ms, median_ms, now_ms

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
EAGER, COMPILED, GRAPHED = "PyTorch eager", "torch.compile", "torch.compile, CUDA graph"
GENERATE_COMPILED = "transformers compiled"


def configure() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    logging: Any = transformers.utils.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()


def fastest_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def arrays(tensors: dict[str, Any]) -> Arrays:
    return {
        n: (x.float() if x.is_floating_point() else x).cpu().numpy() for n, x in tensors.items()
    }


def set_precision(model: Any, precision: str) -> None:
    """Leaves the rotary tables in f32, as from_pretrained does."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(DTYPES[precision])


def random_model(make: Callable[[], Any], device: str, stored: str) -> Any:
    """In f32, with weights that are exact in `stored`."""
    with torch.device(device):
        model = make()
    for parameter in model.parameters():
        if parameter.dim() == 1:  # Gains start as ones and biases as zeros, which hides mistakes.
            parameter.add_(0.05 * torch.randn_like(parameter))
        parameter.copy_(parameter.to(DTYPES[stored]))
    return model.to(device).eval()


@dataclass
class Oracle:
    """A model in the precision under test, with its outputs in f32 and in that precision."""

    model: Any
    exact: Arrays
    rounded: Arrays | None

    @staticmethod
    def of(model: Any, outputs: Callable[[Any], dict[str, Any]], precision: str) -> "Oracle":
        exact = arrays(outputs(model))
        set_precision(model, precision)
        rounded = None if precision == "f32" else arrays(outputs(model))
        torch.cuda.empty_cache()
        return Oracle(model, exact, rounded)

    def check(self, actual: Arrays) -> list[Check]:
        return check_errors(actual, self.exact, self.rounded)


def with_cudnn_attention(action: Action) -> Action:
    def call() -> object:
        on_gpu = torch.cuda.is_initialized()
        with sdpa_kernel([SDPBackend.CUDNN_ATTENTION]) if on_gpu else contextlib.nullcontext():
            return action()

    return call


def compiled(module: Any) -> Any:
    return torch.compile(module, backend="inductor" if torch.cuda.is_initialized() else "eager")


def as_cuda_graph(action: Action) -> Action:
    if not torch.cuda.is_initialized():
        return action
    cuda: Any = torch.cuda
    with cuda.stream(cuda.Stream()):
        for _ in range(3):
            action()
    cuda.synchronize()
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        action()

    def replay(_keeps_its_inputs: Action = action) -> None:
        graph.replay()

    return replay


def eager_peer(runs: int, **stages: Action) -> Ready:
    return Ready(lambda: {name: median_ms(action, runs) for name, action in stages.items()})


def compiled_peer(runs: int, stage: str, action: Action, *, graphed: bool = True) -> Ready:
    """The first call of `action` compiles."""
    compile_ms = call_ms(action)
    timed = as_cuda_graph(action) if graphed else action
    return Ready(lambda: {stage: median_ms(timed, runs), "compile": compile_ms})


def token_peer(model: Any, tokens: int, *, static: bool, **prompt: Any) -> Ready:
    """Greedy steps of transformers' `generate`, which compiles them if the cache is static."""
    untimed = 4
    library: Any = transformers
    count = untimed + tokens + 1
    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}

    def measure() -> Figures:
        times: list[float] = []

        def clock(_ids: Any, scores: Any) -> Any:
            # Only the two ends wait for the GPU.
            times.append(now_ms() if len(times) in (untimed, untimed + tokens) else 0)
            return scores

        library.GenerationMixin.generate(
            model,
            logits_processor=library.LogitsProcessorList([clock]),
            **({"cache_implementation": "static"} if static else {}),
            **options,
            **prompt,
        )
        return {"token": (times[-1] - times[untimed]) / tokens}

    if not static:
        return Ready(measure)
    compile_ms = call_ms(measure) - call_ms(measure)
    return Ready(lambda: measure() | {"compile": compile_ms})
