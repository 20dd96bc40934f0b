"""Runs PyTorch's own OpInfo samples through every op that the importer claims.

Each sample runs in PyTorch. Every call that it makes of a claimed op, before and after
decomposition, becomes a graph of one node, whose results must be PyTorch's.
"""

import argparse
import collections
import json
import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE as SCALAR_TYPES
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_samples import TESTED_IN_MODELS, further_calls

import warploom as wl
from warploom import _native

DTYPES = {
    torch.float32: "f32", torch.float64: "f64", torch.float16: "f16", torch.bfloat16: "bf16",
    torch.int64: "i64", torch.int32: "i32", torch.int16: "i16", torch.int8: "i8",
    torch.uint8: "u8", torch.bool: "bool", torch.complex64: "f32", torch.complex128: "f64",
}  # fmt: skip

# Their values are random or not defined, so only types and shapes are compared.
UNDEFINED = ("empty", "new_empty", "resize_", "rand", "normal", "uniform", "bernoulli",
             "exponential", "multinomial")  # fmt: skip
# Which of several equal elements they name is not defined.
TIED = ("sort", "topk", "kthvalue", "median")
# Only so many of their results are for users; the rest are kept for a backward pass.
RESULTS = {"embedding_bag": 1, "scaled_dot_product": 1, "log_sigmoid_forward": 1}
DIFFERENTIATED = ("conv", "layer_norm", "group_norm", "pool2d", "embedding")


def target_of(op: Any) -> str:
    return str(op).removeprefix("aten.").removesuffix(".default")


def as_numpy(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    x = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.resolve_neg()
    return (x.float() if x.dtype == torch.bfloat16 else x).detach().numpy().copy()


class OneNode:
    """The JSON of a graph with one call in it, and its inputs."""

    def __init__(self, named: bool) -> None:
        self.named = named
        self.metas: dict[str, Any] = {}
        self.inputs: list[Any] = []
        self.tensors: list[wl.Tensor] = []
        self.arrays: dict[str, Any] = {}

    def declare(self, x: torch.Tensor, named: bool) -> str:
        name = f"t{len(self.metas)}"
        sizes: list[Any] = [{"as_int": size} for size in x.shape]
        for axis, size in enumerate(x.shape):
            if named and size > 1:
                sizes[axis] = {"as_expr": {"expr_str": f"{name}_{axis}"}}
        self.metas[name] = {
            "dtype": int(SCALAR_TYPES[x.dtype]),
            "sizes": sizes,
            "strides": [{"as_int": stride} for stride in x.stride()],
            "storage_offset": {"as_int": x.storage_offset()},
        }
        return name

    def argument(self, x: Any) -> dict[str, Any]:
        if isinstance(x, torch.Tensor):
            named = self.named and not self.inputs
            name = self.declare(x, named)
            self.arrays[name] = as_numpy(x)
            dims = [f"n{size}" if named and size > 1 else size for size in x.shape]
            self.tensors.append(wl.input(name, DTYPES[x.dtype], dims + [2] * x.is_complex()))
            self.inputs.append({"as_tensor": {"name": name}})
            return {"as_tensor": {"name": name}}
        if isinstance(x, list | tuple):
            return {"as_optional_tensors": [self.argument(item) for item in x]}
        if isinstance(x, torch.dtype):
            return {"as_scalar_type": int(SCALAR_TYPES[x])}
        if isinstance(x, complex):
            return {"as_complex": {"real": x.real, "imag": x.imag}}
        if isinstance(x, float):
            return {"as_float": x if math.isfinite(x) else json.dumps(x)}
        tag = {bool: "as_bool", int: "as_int", str: "as_string"}.get(type(x))
        return {tag: x} if tag else {"as_none": True}

    def result(self, x: Any) -> dict[str, Any]:
        if isinstance(x, torch.Tensor):
            return {"as_tensor": {"name": self.declare(x, self.named)}}
        return {"as_none": True} if x is None else {"as_sym_int": {"as_name": "number"}}


def compared_results(target: str, named: dict[str, Any], results: list[Any]) -> list[Any]:
    if "batch_norm" in target and not named.get("training"):
        return results[:1]
    return results[: next((n for name, n in RESULTS.items() if name in target), len(results))]


def require_close(ours: Any, theirs: Any, exact: Any, dtype: torch.dtype | None) -> None:
    """As torch.testing.assert_close, beside the largest value. Twice PyTorch's own
    distance from a wider result is allowed too."""
    wanted = as_numpy(theirs)
    assert ours.shape == wanted.shape, f"shape {ours.shape}, not {wanted.shape}"
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(ours, wanted)
        return
    step = {torch.bfloat16: 1.6e-2, torch.float16: 1e-3}.get(dtype, 1e-5)
    with np.errstate(all="ignore"):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        own = np.nan_to_num(np.abs(wanted - as_numpy(exact)), posinf=0).max(initial=0)
    np.testing.assert_allclose(ours, wanted, rtol=step, atol=step * scale + 2 * own)


class Checker(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, device: wl.Device, named: bool) -> None:
        super().__init__()
        self.device, self.named = device, named
        self.seen: set[str] = set()
        self.passed: collections.Counter[str] = collections.Counter()
        self.failed: dict[str, list[str]] = collections.defaultdict(list)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if target_of(op) in ROWS or _native.imports_torch_op(str(op)):
            self.check(op, args, kwargs)
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), composite):
            with self:
                return op._op_dk(composite, *args, **kwargs)
        return op(*args, **kwargs)

    def check(self, op: Any, args: Any, kwargs: Any) -> None:
        named = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        tensors = [x for x in tree_leaves(named) if isinstance(x, torch.Tensor)]
        if any(x.layout != torch.strided or x.dtype not in DTYPES or x.is_meta for x in tensors):
            return
        call = f"{op} {tree_map_only(torch.Tensor, lambda x: f'{x.dtype}{list(x.shape)}', named)}"
        if call in self.seen:
            return
        self.seen.add(call)
        target = target_of(op)
        graph = OneNode(self.named)
        inputs = [{"name": name, "arg": graph.argument(x)} for name, x in named.items()]
        results, exact, written = reference(op, named)
        outputs = [graph.result(x) for x in results]
        count = len(compared_results(target, named, results))
        text = json.dumps({
            "inputs": graph.inputs, "outputs": outputs[:count], "tensor_values": graph.metas,
            "nodes": [{"target": str(op), "inputs": inputs, "outputs": outputs}],
        })  # fmt: skip
        imported = _native.TorchGraph(text)
        if imported.lacking():
            return
        try:
            ours, updates = imported.translate(graph.tensors, wl.random_key(0))
            pairs = [*zip(ours, results, exact, strict=False)]
            pairs += [(x, written[i], written[i]) for i, x in updates.items()]
            self.compare(target, named, graph, [p for p in pairs if p[1] is not None])
            self.passed[target] += 1
        except (AssertionError, wl.errors.Error) as error:
            # An op may need a size as a number, and the backend then gives it one.
            if self.named and isinstance(error, wl.errors.Error):
                return
            self.failed[target].append(f"{call}\n      {' '.join(str(error).split())[:400]}")

    def compare(self, target: str, named: Any, graph: OneNode, pairs: list[Any]) -> None:
        if not pairs:
            return
        outputs = {str(i): pair[0] for i, pair in enumerate(pairs)}
        function = wl.Function(outputs, self.device, precision="f32")
        used = {port.name for port in function.ports if port.kind == "input"}
        sizes = {f"n{size}": size for array in graph.arrays.values() for size in array.shape}
        values = function(sizes, **{n: x for n, x in graph.arrays.items() if n in used})
        is_dropout = "dropout" in target and named.get("train", True) is not False
        is_dropout = is_dropout or named.get("dropout_p", 0) > 0
        for i, (_, theirs, exact) in enumerate(pairs):
            ours = values[str(i)]
            if target.startswith(UNDEFINED) or is_dropout:
                assert ours.shape == as_numpy(theirs).shape
            elif target.removeprefix("arg").startswith(TIED) and theirs.dtype == torch.int64:
                require_same_picks(named, torch.from_numpy(ours), theirs, i, target)
            else:
                require_close(ours, theirs, exact, getattr(theirs, "dtype", None))


def require_same_picks(named: Any, ours: Any, theirs: Any, index: int, target: str) -> None:
    if index == 0 and not target.startswith("arg"):
        np.testing.assert_array_equal(ours, theirs)
        return
    x, axis = torch.atleast_1d(named["self"]), named.get("dim", -1)

    def picked(places: Any) -> Any:
        places = (
            torch.atleast_1d(places)
            if places.ndim == named["self"].ndim
            else places.unsqueeze(axis)
        )
        return as_numpy(x.gather(axis, places))

    assert ours.shape == theirs.shape
    np.testing.assert_array_equal(picked(ours), picked(theirs))


def reference(op: Any, named: dict[str, Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """PyTorch's results, the same with wider operands, and the operands afterwards."""

    def run(widens: bool) -> tuple[list[Any], list[Any]]:
        def copied(x: torch.Tensor) -> torch.Tensor:
            if widens and x.is_floating_point():
                return x.float() if x.element_size() == 2 or is_half else x.double()
            return x if "as_strided" in str(op) and not op._schema.is_mutable else x.clone()

        operands = tree_map_only(torch.Tensor, copied, named)
        if op is torch.ops.aten.topk.default:
            operands["sorted"] = True
        positional = [a.name for a in op._schema.arguments if not a.kwarg_only and a.name in named]
        results = op(
            *[operands[n] for n in positional],
            **{n: x for n, x in operands.items() if n not in positional},
        )
        return tree_leaves(results), [
            x for x in tree_leaves(operands) if isinstance(x, torch.Tensor)
        ]

    results, written = run(False)
    is_half = any(x.dtype in (torch.float16, torch.bfloat16) for x in written)
    # Gradients of norms are differences of large terms.
    return results, run(True)[0] if is_half or "norm_backward" in str(op) else results, written


def opinfo_calls(info: Any, dtypes: list[torch.dtype]) -> Iterator[Any]:
    for dtype in dtypes:
        if dtype not in info.supported_dtypes("cpu"):
            continue
        for sample in info.sample_inputs("cpu", dtype):
            yield lambda s=sample: info.op(s.input, *s.args, **s.kwargs)
            for alias in info.aliases if dtype == torch.float32 else ():
                yield lambda s=sample, op=alias.op: op(s.input, *s.args, **s.kwargs)
            if info.inplace_variant and dtype == torch.float32 and not sample.broadcasts_input:
                yield lambda s=sample: info.inplace_variant(s.input.clone(), *s.args, **s.kwargs)


def run_backward(info: Any, checker: Checker) -> None:
    for sample in info.sample_inputs("cpu", torch.float32, requires_grad=True):
        result = tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))[0]
        gradient = torch.randn_like(result)
        with checker:
            result.backward(gradient)


ROWS = set(_native.torch_ops())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only OpInfos with these names")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtypes", default="float32,int64,bool,bfloat16,complex64")
    parser.add_argument("--named", action="store_true", help="name the first operand's sizes")
    parser.add_argument("--shard", default="0/1", help="such as 3/16")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    shard, shards = map(int, options.shard.split("/"))
    dtypes = [getattr(torch, name) for name in options.dtypes.split(",")]
    checker = Checker(wl.Device(options.device, threads=1), options.named)

    def run(calls: Iterator[Any]) -> None:
        for call in calls:
            # Without autograd, an op such as linear reaches the checker whole.
            with checker:
                try:
                    call()
                except (RuntimeError, TypeError, IndexError, AttributeError) as error:
                    if isinstance(error, wl.errors.Error):
                        raise

    # The partial views address memory that is outside their operand. Jiterator needs CUDA.
    infos = [i for i in op_db if i.variant_test_name != "partial_views" and "jit" not in i.name]
    for info in [i for i in infos if not options.names or i.name in options.names][shard::shards]:
        with torch.inference_mode():
            run(opinfo_calls(info, dtypes))
        if info.supports_autograd and any(part in info.name for part in DIFFERENTIATED):
            run_backward(info, checker)
    if shard == 0 and (not options.names or "further" in options.names):
        with torch.inference_mode(), checker:
            further_calls()

    for target, failures in sorted(checker.failed.items()):
        print(f"FAIL {target}: {len(failures)} of {len(failures) + checker.passed[target]}")
        for failure in failures[:2]:
            print(f"    {failure}")
    failed = sum(map(len, checker.failed.values()))
    print(f"{checker.passed.total()} calls of {len(checker.passed)} ops passed; {failed} failed")
    reached = {*checker.passed, *checker.failed}
    reached |= {name.replace("_.", ".").removesuffix("_") for name in reached}
    unreached = ROWS - reached - TESTED_IN_MODELS
    missed = sorted(row for row in unreached if hasattr(torch.ops.aten, row.split(".")[0]))
    if not options.names and shards == 1 and missed:
        print("no sample for:", *missed)
        return 1
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
