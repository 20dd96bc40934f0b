from pathlib import Path

import numpy as np
import pytest

import warploom as wl

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures/onnx"


def test_a_function_is_called_at_any_size() -> None:
    x = wl.input("x", "f32", ["batch", "tokens", 4])
    f = wl.Function({"y": wl.sum(x, 1) / x.shape[1]}, device="cpu")
    assert [(p.name, str(p.shape)) for p in f.ports] == [
        ("x", "(batch, tokens, 4)"),
        ("y", "(batch, 4)"),
    ]
    for shape in [(2, 3, 4), (5, 40, 4), (3, 7, 4)]:
        values = np.random.default_rng(0).random(shape)
        np.testing.assert_allclose(f(x=values)["y"], values.mean(1), rtol=1e-5)
    assert f.counts == (1, 3)
    assert f(x=np.ones((0, 3, 4)))["y"].shape == (0, 4)
    with pytest.raises(ValueError, match=r"cannot take a f32\[2, 3, 5\]"):
        f(x=np.ones((2, 3, 5)))


def test_sizes_may_be_given_by_name() -> None:
    f = wl.Function({"y": wl.arange("n")}, "cpu")
    assert f({"n": 3})["y"].tolist() == [0, 1, 2]
    assert f.at(n=2)()["y"].tolist() == [0, 1]


def test_branches_and_loops() -> None:
    x = wl.input("x", "i32", ["n"])
    (y,) = wl.cond(wl.max(x) > 3, lambda: x[x > 3], lambda: -x)
    count, z = wl.while_loop(
        lambda _, z: wl.sum(z) < 100, lambda i, z: (i + 1, z * 2), [wl.full([], 0, "i32"), x]
    )
    f = wl.Function({"y": y, "count": count, "z": z}, "cpu")
    assert {k: v.tolist() for k, v in f(x=[1, 5, 9]).items()} == {
        "y": [5, 9],
        "count": 3,
        "z": [8, 40, 72],
    }
    assert f(x=[1, 2])["y"].tolist() == [-1, -2]


def test_the_first_nan_is_found() -> None:
    x = wl.input("x", "f32", ["n"])
    f = wl.Function({"y": wl.exp(wl.sqrt(x))}, "cpu")
    assert f.first_not_finite(x=[1.0]) is None
    assert "NaN is in sqrt" in str(f.first_not_finite(x=[1.0, -1.0]))


def test_a_loaded_model_has_ports_and_inner_values() -> None:
    model = wl.load(FIXTURES / "flow/model.onnx", "cpu", dump=["odd"])
    assert (model.ports[0].dtype, str(model.ports[0].shape)) == ("i64", "(n,)")
    assert model(x=[1, 6, 3])["odd"].tolist() == [1, 0, 1]
    with pytest.raises(NotImplementedError, match="is not one"):
        wl.load("model.bin")


def test_a_loaded_model_takes_bound_buffers() -> None:
    model = wl.load(FIXTURES / "convnet/model.onnx", "cpu")
    image = np.load(FIXTURES / "convnet/inputs/image.npy")
    expected = model(image=image)["y"]
    context, y = wl.Context(model.specialise(image=image)), np.zeros_like(expected)
    context.bind("image", image)
    context.bind("y", y)
    context.run()
    np.testing.assert_allclose(y, expected, rtol=1e-5)
