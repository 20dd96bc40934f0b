import gc
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from support import FIXTURES, assert_close

import warploom as wl
from warploom.errors import InvalidArgumentError

CPU = wl.Device("cpu", threads=2)
A, B = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)

# Each is written for NumPy and for Warploom alike.
FORMULAS: list[Callable[[Any, Any, Any], Any]] = [
    lambda m, a, b: (2 - a) * b / 3 + 1 / (abs(b) + 1) ** 2 - 2**-a,
    lambda m, a, b: m.where((a > 0) & ~(b <= 0.5) | (a == b), m.exp(a), b * np.float32(-1.5)),
    lambda m, a, b: m.where((a >= b) != (a < 1), m.minimum(a, 0), m.fmod(b, 0.25)),
    lambda m, a, b: a @ m.transpose(m.tanh(b), [1, 0]),
    lambda m, a, b: m.sum(a, axis=-1, keepdims=True) + m.mean(b) + m.max(b, axis=(0,)),
    lambda m, a, b: m.reshape(m.concat([m.flip(a, 0), b], axis=1), [5, -1]),
    lambda m, a, b: m.argmax(a, axis=1),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_operators_match_numpy(formula: Callable[[Any, Any, Any], Any]) -> None:
    y = formula(wl, wl.input("a", "f32", A.shape), wl.constant(B))
    wanted = formula(np, A, B)
    assert y.shape == wanted.shape
    assert_close(wl.Executable({"y": y}, CPU)(a=A)["y"], wanted)


# With the types that PyTorch gives.
WITH_FLOATS: list[Callable[[Any, Any], Any]] = [
    lambda m, x: x / 255.0,
    lambda m, x: x - 128.0,
    lambda m, x: 128.0 - x,
    lambda m, x: 2.0 * x,
    lambda m, x: x + np.float32(200),
    lambda m, x: 3.0 / (x + 1.0),
    lambda m, x: x**2.0,
    lambda m, x: m.minimum(x, 300.0),
    lambda m, x: m.maximum(-1.0, x),
    lambda m, x: m.fmod(x, 7.0),
    lambda m, x: m.where(x > -1.0, x, 1000.0),
]


@pytest.mark.parametrize("dtype", ["u8", "i64", "bool"])
def test_a_python_float_makes_integers_float(dtype: str) -> None:
    values = np.array([0, 1, 1, 0] if dtype == "bool" else [0, 100, 200, 255])
    x = wl.input("x", dtype, [4])
    outputs = {str(i): formula(wl, x) for i, formula in enumerate(WITH_FLOATS)}
    results = wl.Executable(outputs, CPU)(x=values)
    for i, formula in enumerate(WITH_FLOATS):
        assert results[str(i)].dtype == np.float32, i
        assert_close(results[str(i)], formula(np, values.astype(np.float32)))


def test_integers_divide_as_integers_and_a_factor_is_not_rounded_to_f16() -> None:
    x, half = wl.input("x", "u8", [2]), wl.input("half", "f16", [1])
    outputs = {"whole": x / 100, "small": half / 1e5, "large": 1e-8 * half}
    results = wl.Executable(outputs, CPU)(x=[99, 255], half=[60000])
    assert results["whole"].dtype == np.uint8 and results["whole"].tolist() == [0, 2]
    assert results["small"].dtype == np.float16
    assert results["small"] == np.float16(0.6) and results["large"] == np.float16(6e-4)


def test_doubles_stay_doubles_at_an_f64_port() -> None:
    fine = np.array([1 + 2.0**-40, 1e300])
    x = wl.input("x", "f64", [2])
    (same,) = wl.custom_op("same", [x], [("f64", [2])], lambda values: [values])
    executable = wl.Executable({"y": same * 0.1 + wl.constant(fine, dtype="f64")}, CPU)
    wanted = pytest.approx(fine * 0.1 + fine, rel=1e-15, abs=0)
    assert executable(x=fine)["y"] == wanted
    context = wl.Context(executable)
    for memory in (fine, wl.Buffer(fine, CPU, dtype="f64")):
        context.bind("x", memory)
        context.run()
        assert np.from_dlpack(context.buffer("y")) == wanted
    assert wl.constant(fine[:1]).dtype == "f32"


def test_layers_take_their_options() -> None:
    x = wl.input("x", "f32", A.shape)
    heads = wl.reshape(x, [1, 1, 3, 5])
    outputs = {
        "norm": wl.layer_norm(x, bias=wl.constant(B[0]), epsilon=0.5),
        "attention": wl.attention(heads, heads, heads, causal=True, window=2, scale=1),
        "conv": wl.conv(wl.unsqueeze(x, 0), wl.full([1, 3, 1], 1), stride=[2]),
    }
    results = wl.Executable(outputs, CPU)(x=A)
    centred = A - A.mean(1, keepdims=True)
    assert_close(results["norm"], centred / np.sqrt(A.var(1, keepdims=True) + 0.5) + B[0])
    scores = np.exp(A @ A.T) * (np.tri(3) - np.tri(3, k=-2))
    assert_close(results["attention"][0, 0], scores / scores.sum(1, keepdims=True) @ A)
    assert_close(results["conv"][0, 0], A.sum(0)[::2])


def test_inputs_of_any_layout_and_width_are_converted() -> None:
    run = wl.Executable({"y": wl.input("x", "i32", [2, 3]) + 1}, CPU)
    values = np.arange(6).reshape(3, 2).T
    for dtype in (">i4", "u2", "i8"):
        result = run(x=values.astype(dtype))["y"]
        assert result.dtype == np.int32
        assert (result == values + 1).all()
    with pytest.raises(InvalidArgumentError, match="i32"):
        run(x=values + 2**40)


def test_mistakes_are_named() -> None:
    x = wl.input("x", "f32", [3, 5])
    with pytest.raises(ValueError, match=r"matmul.*\[3, 5\]"):
        x @ x
    with pytest.raises(TypeError, match="no value"):
        bool(x > 0)
    with pytest.raises(InvalidArgumentError, match="would be rounded"):
        wl.cast(x, "i64") + (2**60 + 1)
    run = wl.Executable({"y": -x}, CPU)
    run(x=A)
    with pytest.raises(InvalidArgumentError, match="'x' is missing"):
        run()
    with pytest.raises(InvalidArgumentError, match="no port is called 'z'"):
        run(x=A, z=A)
    with pytest.raises(InvalidArgumentError, match=r"\[5, 3\]"):
        run(x=A.T)
    with pytest.raises(InvalidArgumentError, match="complex64"):
        run(x=A * 1j)
    with pytest.raises(FileNotFoundError, match="absent"):
        wl.OnnxModel(FIXTURES / "absent.onnx", CPU)


def test_large_integers_are_exact_or_refused() -> None:
    i = wl.input("i", "i64", [1])
    same = wl.Executable({"y": i + 0}, CPU)
    assert same(i=[123456789.0])["y"] == 123456789
    with pytest.raises(InvalidArgumentError, match="cannot hold the value 123456789.5"):
        same(i=[123456789.5])
    odd = 2**53 + 1
    scalar: Any = np.int64(odd)
    with pytest.raises(InvalidArgumentError, match="would be rounded"):
        i + scalar
    with pytest.raises(InvalidArgumentError, match="would be rounded"):
        wl.full([1], odd, "i64")
    with pytest.raises(InvalidArgumentError, match="would be rounded"):
        wl.pad(i, 0, 1, 0, odd)


def test_equality_with_an_array_is_refused() -> None:
    x = wl.input("x", "f32", A.shape)
    with pytest.raises(TypeError, match="through constant"):
        _ = x == A
    with pytest.raises(TypeError, match="through constant"):
        _ = A.tolist() != x


def test_a_buffer_serves_as_an_array() -> None:
    double = wl.Executable({"y": wl.input("x", "f32", A.shape) * 2}, CPU)
    assert_close(double(x=wl.Buffer(A, CPU))["y"], A * 2)


def test_an_output_may_have_the_name_of_an_input() -> None:
    executable = wl.Executable({"x": wl.argmax(wl.input("x", "f32", A.shape), 1)}, CPU)
    assert (executable(x=A)["x"] == A.argmax(1)).all()
    with pytest.raises(InvalidArgumentError, match="'x' is missing"):
        executable()
    context = wl.Context(executable)
    context.bind("x", B)
    context.run()
    assert (np.from_dlpack(context.buffer("x")) == B.argmax(1)).all()


def test_a_context_keeps_state_and_a_call_does_not() -> None:
    cache = wl.state("cache", "f32", [1, 1, 3, 1])
    written = wl.cache_write(cache, wl.full([1, 1, 1, 1], 7), wl.input("at", "i32", [1]))
    executable = wl.Executable({"total": wl.sum(written)}, CPU, updates=[written])
    context = wl.Context(executable)
    for at in range(3):
        context.set("at", [at])
        context.run()
        assert context.read("total") == 7 * (at + 1)
        assert executable(at=[at])["total"] == 7


def test_weights_come_from_a_checkpoint() -> None:
    norm = wl.load_weights(FIXTURES / "decoder" / "chat") / "model.layers" / 0 / "input_layernorm"
    assert list(norm) == ["weight"] and "bias" not in norm
    assert_close(wl.Executable({"y": 2 * norm["weight"]}, CPU)()["y"], 2 * norm.numpy("weight"))


def test_a_custom_op_runs_python() -> None:
    x = wl.input("x", "f32", A.shape)

    def run(kernel: Callable[..., Any]) -> Any:
        (y,) = wl.custom_op("mine", [x + 1], [("f32", A.shape)], kernel)
        return wl.Executable({"y": 2 * y}, CPU)(x=A)["y"]

    assert_close(run(lambda values: [np.sort(values)]), 2 * np.sort(A + 1))
    with pytest.raises(ZeroDivisionError):
        run(lambda values: 1 // 0)
    with pytest.raises(InvalidArgumentError, match="list of 1"):
        run(np.sort)
    with pytest.raises(InvalidArgumentError, match=r"f32\[5, 3\] in place of"):
        run(lambda values: [values.T])


def test_a_kernel_lives_as_long_as_its_users_even_in_a_cycle() -> None:
    class Owner:
        def __init__(self) -> None:
            (y,) = wl.custom_op(
                "sort", [wl.input("x", "f32", A.shape)], [("f32", A.shape)], self.sort
            )
            (y,) = wl.custom_op("same", [1 - y], [("f32", A.shape)], lambda values: [values])
            self.y = wl.concat([wl.relu(x=y)], 0)
            self.executable = wl.Executable({"y": self.y}, CPU)

        def sort(self, values: Any) -> list[Any]:
            return [np.sort(values)]

    owner = Owner()
    alive, y = weakref.ref(owner), -owner.y
    del owner
    gc.collect()
    context = wl.Context(wl.Executable({"y": y}, CPU))
    del y
    gc.collect()
    context.set("x", A)
    context.run()
    assert_close(context.read("y"), -np.maximum(1 - np.sort(A), 0))
    del context
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("name", ["convnet", "encoder", "decoder"])
def test_onnx_matches_onnx_runtime(name: str) -> None:
    folder = FIXTURES / "onnx" / name
    model = wl.OnnxModel(folder / "model.onnx", CPU)
    inputs = {port: np.load(folder / "inputs" / f"{port}.npy") for port in model.inputs}
    for _ in range(2):
        assert_close(model(**inputs)["y"], np.load(folder / "expected" / "y.npy"))


def doubler() -> wl.Context:
    return wl.Context(wl.Executable({"y": 2 * wl.input("x", "f32", A.shape)}, CPU))


def test_dlpack_shares_memory_both_ways() -> None:
    context, x, y = doubler(), A.copy(), np.zeros_like(A)
    context.bind("x", x)
    view = np.from_dlpack(context.buffer("y"))
    x += 1
    context.run()
    assert (view == 2 * x).all()

    context.bind("y", y)
    context.run()
    assert (y == 2 * x).all()
    assert np.shares_memory(np.from_dlpack(context.buffer("y")), y)

    lent = weakref.ref(x)
    del x
    assert lent() is not None
    del context
    gc.collect()
    assert lent() is None
    assert (view == y).all()


def test_dlpack_copies_when_asked() -> None:
    buffer = wl.Buffer(A, CPU)
    copy = np.from_dlpack(buffer, copy=True)
    assert (copy == A).all() and not np.shares_memory(copy, np.from_dlpack(buffer, copy=False))


def test_a_buffer_links_two_contexts() -> None:
    first, second = doubler(), doubler()
    first.bind("x", wl.Buffer(A, CPU))
    second.bind("x", first.buffer("y"))
    first.run()
    second.run()
    assert (second.buffer("y").numpy() == 4 * A).all()


def test_dlpack_refuses_what_it_cannot_share() -> None:
    context, frozen = doubler(), A.copy()
    frozen.flags.writeable = False
    with pytest.raises(InvalidArgumentError, match="not contiguous"):
        context.bind("x", np.asfortranarray(A))
    with pytest.raises(InvalidArgumentError, match="not one of"):
        context.bind("x", A.astype(np.complex64))
    with pytest.raises(InvalidArgumentError, match="read-only"):
        context.bind("y", frozen)
    context.bind("x", frozen)
    with pytest.raises(InvalidArgumentError, match="array of yours"):
        context.set("x", B)
