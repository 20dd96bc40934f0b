"""The op library against NumPy, and against known values where NumPy has no such op."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from support import FIXTURES, assert_close

import warploom as wl
from warploom.errors import InvalidArgumentError

CPU = wl.Device("cpu", threads=2)
A, B = np.random.default_rng(0).normal(size=(2, 2, 4, 5)).astype(np.float32)
Formula = Callable[[Any, Any], Any]


def results_of(*outputs: wl.Tensor, **inputs: Any) -> list[Any]:
    results = wl.Executable({str(i): y for i, y in enumerate(outputs)}, CPU)(**inputs)
    return [results[str(i)] for i in range(len(outputs))]


def values_of(y: wl.Tensor) -> Any:
    return np.round(results_of(y)[0], 4).tolist()


def compare(ours: Formula, theirs: Formula) -> None:
    [actual] = results_of(ours(wl.input("a", "f32", A.shape), wl.constant(B)), a=A)
    assert_close(actual, theirs(A, B))


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


FUNCTIONS = """sign square reciprocal trunc expm1 log1p log2 log10 tan asin acos atan sinh
cosh asinh acosh atanh degrees radians isnan isinf isfinite isposinf isneginf nan_to_num"""


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_match_numpy_at_the_edges_too(name: str) -> None:
    x = np.array([0, 1e-6, -1e-6, 0.3, -0.9, 1, -1, 2.5, -7, 30, np.inf, -np.inf, np.nan], "f")
    [actual] = results_of(getattr(wl, name)(wl.input("x", "f32", x.shape)), x=x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, getattr(np, name)(x), rtol=5e-6)


@pytest.mark.parametrize(
    "name", ["remainder", "floor_divide", "atan2", "logaddexp", "isclose", "hypot"]
)
def test_functions_of_two_match_numpy_at_the_edges_too(name: str) -> None:
    x = np.array([0, -0.0, 1, -1, 0.1, 7, -2.5, np.inf, -np.inf, np.nan], "f")
    a = wl.input("x", "f32", x.shape)
    [actual] = results_of(getattr(wl, name)(a[:, None], a), x=x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, getattr(np, name)(x[:, None], x), rtol=5e-6)


SAME_CALLS: list[Callable[[Any, Any, Any], Any]] = [
    lambda m, a, b: m.clip(a, -0.5, 1) + a % -0.75 + a // 0.5,
    lambda m, a, b: m.logical_xor(a > 0, b > 0) ^ (a > 1),
    lambda m, a, b: m.prod(a, axis=(0, 2)) + m.median(a, axis=(0, 2)) + m.median(a),
    lambda m, a, b: m.all(a > -1, axis=1) | m.any(a > 1.5, axis=1),
    lambda m, a, b: m.var(a, axis=1, ddof=1, keepdims=True) + m.std(a),
    lambda m, a, b: m.argmin(a, axis=1),
    lambda m, a, b: m.cumsum(a, 1) + m.cumprod(a, -1),
    lambda m, a, b: m.sort(a, 1) + m.argsort(a),
    lambda m, a, b: m.partition(a, 2)[..., 2] + m.argpartition(a, 1)[..., 1],
    lambda m, a, b: m.searchsorted(m.sort(a[0, 0]), b[1, 1]),
    lambda m, a, b: m.stack(m.unstack(a, axis=1), axis=-1),
    lambda m, a, b: m.tile(a, [2, 1, 3, 1]),
    lambda m, a, b: m.roll(m.repeat(a, 2, 1), -13, 1),
    lambda m, a, b: (
        m.linspace(-1, 2, 5) + m.eye(4, 5, 1) + m.tri(4, 5, -1) + m.tril(a, 1) * m.triu(b, -1)
    ),
    lambda m, a, b: m.diag(m.diagonal(a[0], 2), -1) + m.trace(b[0], -1),
    lambda m, a, b: m.inner(a, b[0]),
    lambda m, a, b: m.outer(a, b[0]),
    lambda m, a, b: m.kron(a, b[0]),
    lambda m, a, b: m.cross(a[..., :3], b[0, :, 2:]),
    lambda m, a, b: m.vecdot(a, b[0]) + m.count_nonzero(a > 0, axis=2),
    lambda m, a, b: m.stack([m.allclose(a, a * 1.000001), m.allclose(a, b)]),
    lambda m, a, b: m.stack([m.array_equal(a, y) for y in (a + 0, b, a[:1], a[0])]),
]

PAIRS: list[tuple[Formula, Formula]] = [
    (
        lambda a, b: (wl.cast(a * 9, "i32") // -4 << 2 | 1) % 5,
        lambda a, b: ((a * 9).astype("i") // -4 << 2 | 1) % 5,
    ),
    (lambda a, b: wl.erfinv(wl.erf(a)), lambda a, b: a),
    (
        lambda a, b: wl.relu6(a * 5) + wl.leaky_relu(a, b),
        lambda a, b: np.clip(a * 5, 0, 6) + np.where(a < 0, a * b, a),
    ),
    (
        lambda a, b: wl.elu(a, 2) + wl.celu(b, 2),
        lambda a, b: np.where(a < 0, 2 * np.expm1(a), a) + np.where(b < 0, 2 * np.expm1(b / 2), b),
    ),
    (lambda a, b: wl.selu(a), lambda a, b: 1.050701 * np.where(a < 0, 1.673263 * np.expm1(a), a)),
    (
        lambda a, b: wl.softplus(a) + wl.softsign(b),
        lambda a, b: np.logaddexp(a, 0) + b / (1 + abs(b)),
    ),
    (
        lambda a, b: wl.mish(a) + wl.log_sigmoid(b),
        lambda a, b: a * np.tanh(np.logaddexp(a, 0)) + np.log(sigmoid(b)),
    ),
    (lambda a, b: wl.hard_swish(a * 3), lambda a, b: a * 3 * np.clip(a / 2 + 0.5, 0, 1)),
    (
        lambda a, b: wl.hard_shrink(a) + wl.soft_shrink(b),
        lambda a, b: a * (abs(a) > 0.5) + np.sign(b) * np.maximum(abs(b) - 0.5, 0),
    ),
    (lambda a, b: wl.glu(a, 1), lambda a, b: a[:, :2] * sigmoid(a[:, 2:])),
    (
        lambda a, b: wl.log_softmax(a * 50),
        lambda a, b: a * 50 - np.logaddexp.reduce(a * 50, -1, keepdims=True),
    ),
    (lambda a, b: wl.logsumexp(a * 99, 1), lambda a, b: np.logaddexp.reduce(a * 99, 1)),
    (lambda a, b: wl.vector_norm(a, 1, p=3), lambda a, b: np.linalg.norm(a, 3, 1)),
    (
        lambda a, b: wl.cummax(a, 1) + wl.cummin(b, 2),
        lambda a, b: np.maximum.accumulate(a, 1) + np.minimum.accumulate(b, 2),
    ),
    (lambda a, b: wl.logcumsumexp(a, 2), lambda a, b: np.logaddexp.accumulate(a, 2)),
    (
        lambda a, b: wl.cumsum(a, 1, reverse=True, exclusive=True),
        lambda a, b: a.sum(1, keepdims=True) - a.cumsum(1),
    ),
    (lambda a, b: wl.top_k(a, 2, 1)[1], lambda a, b: np.argsort(-a, 1)[:, :2]),
    (
        lambda a, b: wl.flatten(wl.move_axis(a, 0, -1), 1),
        lambda a, b: np.moveaxis(a, 0, -1).reshape(4, 10),
    ),
    (lambda a, b: wl.split(a, [2, 3], -1)[1], lambda a, b: a[..., 2:]),
    (
        lambda a, b: wl.repeat_each(a, wl.constant([2, 0, 1, 3]), 6, 1),
        lambda a, b: np.repeat(a, [2, 0, 1, 3], 1),
    ),
    (
        lambda a, b: wl.meshgrid([b[0, 0], a[0, :, 0]])[1],
        lambda a, b: np.meshgrid(b[0, 0], a[0, :, 0], indexing="ij")[1],
    ),
    (
        lambda a, b: wl.sliding_windows(a, 2, 3, 2),
        lambda a, b: sliding_window_view(a, 3, 2)[:, :, ::2],
    ),
    (lambda a, b: wl.one_hot(wl.argmax(a, 2), 5), lambda a, b: np.eye(5)[a.argmax(2)]),
    (
        lambda a, b: wl.put_along(a, wl.argsort(b), b, 2),
        lambda a, b: np.take_along_axis(b, b.argsort().argsort(), 2),
    ),
    (lambda a, b: wl.dynamic_slice(a, 2, wl.constant(1), 3), lambda a, b: a[..., 1:4]),
    (
        lambda a, b: wl.dynamic_slice_update(a, b[:, :2], 1, wl.constant(2)),
        lambda a, b: np.concat([a[:, :2], b[:, :2]], 1),
    ),
    (
        lambda a, b: wl.slice_update(a * 0, b[:1, :2, :3], [1, 1]),
        lambda a, b: np.pad(b[:1, :2, :3], [(1, 0), (1, 1), (0, 2)]),
    ),
    (
        lambda a, b: wl.einsum("bij,bkj,b...->ki...", [a, b, a]),
        lambda a, b: np.einsum("bij,bkj,b...->ki...", a, b, a),
    ),
    (
        lambda a, b: wl.tensordot(a, b, [2, 0], [2, 0]),
        lambda a, b: np.tensordot(a, b, ([2, 0], [2, 0])),
    ),
    (lambda a, b: wl.det(a[..., 1:]), lambda a, b: np.linalg.det(a[..., 1:])),
    (lambda a, b: wl.inverse(a[..., 1:]), lambda a, b: np.linalg.inv(a[..., 1:])),
    (lambda a, b: wl.solve(a[..., 1:], b[0]), lambda a, b: np.linalg.solve(a[..., 1:], b[0])),
    (
        lambda a, b: wl.hadamard_transform(a[..., 1:]),
        lambda a, b: a[..., 1:] @ np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]) / 2,
    ),
    (lambda a, b: wl.diff(a, 1, 2), lambda a, b: np.diff(a, 2, 1)),
    (lambda a, b: wl.dilate(a, 1, 3), lambda a, b: np.kron(a, [[1], [0], [0]])[:, :-2]),
    (
        lambda a, b: wl.as_strided(a, [3, 2, 4], [7, 0, -1], 9),
        lambda a, b: as_strided(a.ravel()[9:], [3, 2, 4], [28, 0, -4]),
    ),
    (
        lambda a, b: wl.pad(a, 2, 1, 2, b[0, 0, 0]),
        lambda a, b: np.pad(a, [(0, 0), (0, 0), (1, 2)], constant_values=b[0, 0, 0]),
    ),
    (lambda a, b: wl.reverse_prefixes(a, wl.constant(3), 2), lambda a, b: a[..., [2, 1, 0, 3, 4]]),
    (
        lambda a, b: wl.relu_squared(a) + wl.heaviside(a, 0.5) + wl.quick_gelu(b),
        lambda a, b: a.clip(0) ** 2 + (a > 0.5) + b * sigmoid(1.702 * b),
    ),
    (lambda a, b: wl.softmin(a, 1), lambda a, b: np.exp(-a) / np.exp(-a).sum(1, keepdims=True)),
    (
        lambda a, b: wl.normalise(a, 1, 1) + wl.standardise(b),
        lambda a, b: a / abs(a).sum(1, keepdims=True) + (b - b.mean()) / b.std(),
    ),
    (
        lambda a, b: wl.cosine_similarity(a, b),
        lambda a, b: np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)),
    ),
    (
        lambda a, b: wl.local_response_norm(a, 3, 0.6),
        lambda a, b: a * (1 + 0.2 * (np.tri(4, 4, 1) - np.tri(4, 4, -2)) @ a**2) ** -0.75,
    ),
    (
        lambda a, b: wl.alibi_bias(6, 2, 3) + a[0, 0, 0],
        lambda a, b: (
            a[0, 0, 0] - np.multiply.outer(0.5 ** np.r_[2, 4, 6, 8, 1, 3], [[1, 0, 1], [2, 1, 0]])
        ),
    ),
    (
        lambda a, b: wl.sinusoidal_encoding(a, 4, 100),
        lambda a, b: np.stack([np.sin(a), np.sin(a / 10), np.cos(a), np.cos(a / 10)], -1),
    ),
    (
        lambda a, b: wl.resize_axes(a, [(1, 2, 1 / 3, 1.0)], coordinates="tf_crop_and_resize"),
        lambda a, b: a[:, 1::2],
    ),
    (lambda a, b: wl.rfft(a)[..., 1], lambda a, b: np.fft.rfft(a).imag),
    (lambda a, b: wl.max_pool(a, [2]), lambda a, b: a[..., :4].reshape(2, 4, 2, 2).max(-1)),
    (
        lambda a, b: wl.lp_pool(a, 2, [3], stride=[1]),
        lambda a, b: np.linalg.norm(sliding_window_view(a, 3, 2), axis=-1),
    ),
]

ROWS, COLUMNS = np.array([[1], [-1], [0]]), [4, 0, -2, 0]
# fmt: off
KEYS: list[Any] = [
    1, -1, np.int64(0), None, ..., (), (1, -2, 3), np.s_[:, 1:-1], np.s_[..., ::-2],
    np.s_[:, 9:-9:-1], np.s_[:, 3:1], np.s_[:, -2:0:-1, 7:], np.s_[None, 0, ..., None, 2],
    [1, 1, 0], np.s_[:, []], np.s_[:, ROWS], np.s_[:, ROWS, COLUMNS], np.s_[ROWS, 1:, COLUMNS],
    np.s_[0, :, COLUMNS], np.s_[:, 2, COLUMNS], np.s_[:, ROWS, None, COLUMNS],
    np.s_[:, ROWS, ..., COLUMNS],
]
# fmt: on


@pytest.mark.parametrize("formula", SAME_CALLS)
def test_calls_that_numpy_shares(formula: Callable[[Any, Any, Any], Any]) -> None:
    compare(lambda a, b: formula(wl, a, b), lambda a, b: formula(np, a, b))


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_ops_that_numpy_can_express(ours: Formula, theirs: Formula) -> None:
    compare(ours, theirs)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding_may_be_longer_than_the_axis(mode: Any) -> None:
    compare(
        lambda a, b: wl.pad(a, 1, 2, 9, mode=mode),
        lambda a, b: np.pad(a, [(0, 0), (2, 9), (0, 0)], mode),
    )


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_indexing_is_numpys(key: Any) -> None:
    def added(a: Any, b: Any) -> Any:
        y = a.copy()
        np.add.at(y, key, b[key])
        return y

    compare(lambda a, b: a[key], lambda a, b: a[key])
    compare(lambda a, b: a.at[key].add(b[key]), added)


def test_bad_indices_and_words_are_refused() -> None:
    x = wl.constant(A)
    for key in [2, (0, 0, 0, 0), 0.5, np.s_[::0], np.ones(3, bool)]:
        with pytest.raises(IndexError):
            x[key]  # type: ignore[index]
    with pytest.raises(InvalidArgumentError, match="'cubc' is not one of nearest, linear, cubic"):
        wl.resize(x, [3], "cubc")


def test_sizes_may_be_named() -> None:
    x, n = wl.input("x", "f32", ["n", 6]), wl.Dim("n")
    assert x.shape == (n, 6)
    assert wl.repeat(x, 2, 0)[::-1, None, 1:4].shape == (2 * n, 1, 3)
    assert (x / n).shape == (n, 6)


def test_results_whose_size_depends_on_data_are_padded() -> None:
    x = wl.constant([[3, 0, 3], [1, 2, 1], [3, 0, 3]])
    places, count = results_of(*wl.nonzero(x))
    assert count == 7 and places.tolist() == np.argwhere(results_of(x)[0]).tolist() + [[0, 0]] * 2
    values, first, inverse, counts, count = map(values_of, wl.unique(x))
    assert values[:count] == [[1, 2, 1], [3, 0, 3]]
    assert (first, inverse, counts) == ([1, 0, 0], [1, 0, 1], [1, 2, 0])
    assert values_of(wl.unique(wl.flatten(x), sorted=False)[0])[:4] == [3, 0, 1, 2]
    boxes = wl.constant(np.array([[[0, 0, 2, 2], [2, 2.1, 0, 0.1], [5, 5, 6, 6], [7, 7, 8, 8]]]))
    scores = wl.constant([[[0.5, 0.9, 0.7, 0.1]]])
    chosen, count = map(values_of, wl.non_max_suppression(boxes, scores, score_threshold=0.2))
    assert chosen[:count] == [[0, 0, 1], [0, 0, 2]]


def test_windows_and_samples_of_a_small_image() -> None:
    row = wl.constant([[[1.0, 5, 2, 4, 8]]])
    image = wl.reshape(wl.arange(16, "f32"), [1, 1, 4, 4])
    places = wl.max_pool_indices(row, [2], ceil_mode=True)
    box, first = wl.constant([[0.0, 0, 4, 2]]), wl.constant([0])
    mirror = wl.affine_grid(wl.constant([[[-1.0, 0, 0], [0.0, 1, 0]]]), [4, 4])
    known: list[tuple[wl.Tensor, list[float]]] = [
        (places, [1, 3, 4]),
        (wl.max_unpool(row[..., 2:], places, [6]), [0, 2, 0, 4, 8, 0]),
        (wl.average_pool(row, [2], padding=[1]), [0.5, 3.5, 6]),
        (wl.average_pool(row, [2], False, padding=[1]), [1, 3.5, 6]),
        (wl.adaptive_average_pool(row, [3]), [3, 3.6667, 6]),
        (wl.adaptive_max_pool(row, [2]), [5, 8]),
        (wl.col2im(wl.im2col(row, [2]), [5], [2]), [1, 10, 4, 8, 8]),
        (wl.resize(row[..., :2], [4]), [1, 2, 4, 5]),
        (wl.resize(row, [3], coordinates="align_corners"), [1, 2, 8]),
        (wl.rescale(row, [0.6], "nearest", coordinates="asymmetric", rounding="floor"), [1, 5, 4]),
        (wl.pixel_unshuffle(image, 2)[0, 1], [1, 3, 9, 11]),
        (wl.pixel_shuffle(wl.reshape(image, [1, 4, 2, 2]), 2)[0, 0, 0], [0, 4, 1, 5]),
        (wl.grid_sample(image, mirror)[0, 0, 1], [7, 6, 5, 4]),
        (wl.roi_align(image, box, first, 1, 2), [2.5, 4.5]),
    ]
    for y, wanted in known:
        assert values_of(wl.flatten(y)) == pytest.approx(wanted)


def test_random_numbers_have_their_distributions_and_follow_the_key() -> None:
    key, n = wl.input("key", "i64", []), 40_000
    logits = wl.expand(wl.log(wl.constant([0.2, 0.0, 0.8])), [n, 3])
    draws = [  # With the mean and the variance.
        (wl.random_uniform(key, [n], -1, 3), 1, 4 / 3),
        (wl.random_uniform(key, [n], dtype="f64"), 0.5, 1 / 12),
        (wl.random_integers(key, [n], -2, 3), 0, 2),
        (wl.random_normal(key, [n + 1]), 0, 1),
        (wl.random_gumbel(key, [n]), np.euler_gamma, math.pi**2 / 6),
        (wl.random_laplace(key, [n]), 0, 2),
        (wl.random_truncated_normal(key, [n], 0, math.inf), 0.79788, 1 - 2 / math.pi),
        (wl.random_bernoulli(key, wl.full([n], 0.3)), 0.3, 0.21),
        (wl.random_categorical(key, logits), 1.6, 0.64),
    ]
    for values, (_, mean, variance) in zip(
        results_of(*(d[0] for d in draws), key=1), draws, strict=True
    ):
        assert abs(values.mean() - mean) < 4 * math.sqrt(variance / n)
        assert values.var() == pytest.approx(variance, rel=0.05)
    orders = [wl.random_permutation(each, 50) for each in wl.split_key(key)]
    (a, b), (again, _), (other, _) = (results_of(*orders, key=seed) for seed in [1, 1, 2])
    assert sorted(a) == list(range(50))
    assert (a == again).all() and (a != b).any() and (a != other).any()


def test_blocks_take_their_weights_by_name() -> None:
    w = wl.load_weights(FIXTURES / "whisper" / "multilingual") / "model.encoder"
    layer = w / "layers" / 0
    x = wl.Embedding(w / "embed_positions")(wl.constant([[0, 3, 1]]))
    h = wl.layer_norm(x, layer["final_layer_norm.weight"], layer["final_layer_norm.bias"])
    h = wl.gelu(wl.linear(h, layer["fc1.weight"], layer["fc1.bias"]))
    heads = wl.split_heads(x, 2)
    by_blocks, by_ops, turned, unturned = results_of(
        wl.Mlp(layer, "gelu")(wl.LayerNorm(layer / "final_layer_norm")(x)),
        wl.Linear(layer / "fc2")(h),
        wl.Rotary.at(wl.constant([[0, 1, 2]]), 4)(heads),
        heads,
    )
    assert_close(by_blocks, by_ops)
    assert_close(turned[:, :, 0], unturned[:, :, 0])
    assert not np.allclose(turned[:, :, 1], unturned[:, :, 1])
