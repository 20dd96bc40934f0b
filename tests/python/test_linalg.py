"""Decompositions, complex numbers, signals and indexed products, against NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from support import assert_close

import warploom as wl
from warploom.errors import InvalidArgumentError

CPU = wl.Device("cpu", threads=2)
SQUARE, OBLONG = [(1, 1), (5, 5), (40, 40)], [(7, 4), (4, 7), (5, 5), (1, 3)]


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def run(formula: Callable[..., Any], *operands: Any) -> list[Any]:
    """With a name for each size, where sizes that are equal share one."""
    types = {"f": "f32", "d": "f64", "l": "i64", "?": "bool", "B": "u8"}
    inputs = [
        wl.input(f"x{i}", types[x.dtype.char], [1 if size == 1 else f"n{size}" for size in x.shape])
        for i, x in enumerate(operands)
    ]
    results = formula(*inputs)
    listed = results if isinstance(results, tuple) else (results,)
    outputs = [wl.as_real(y) if isinstance(y, wl.Complex) else y for y in listed]
    function = wl.Function({str(i): y for i, y in enumerate(outputs)}, CPU)
    values = function(**{f"x{i}": x for i, x in enumerate(operands)}).values()
    return [
        v @ [1, 1j] if isinstance(y, wl.Complex) else v for y, v in zip(listed, values, strict=True)
    ]


def assert_same(actual: Any, wanted: Any) -> None:
    """For complex values too."""
    assert_close([np.real(actual), np.imag(actual)], [np.real(wanted), np.imag(wanted)])


def check(formula: Callable[..., Any], wanted: Any, *operands: Any) -> None:
    listed = wanted if isinstance(wanted, tuple) else (wanted,)
    for actual, each in zip(run(formula, *operands), listed, strict=True):
        assert_same(actual, each)


@pytest.mark.parametrize("shape", SQUARE)
def test_symmetric_matrices_are_read_from_one_triangle(shape: tuple[int, int]) -> None:
    root = normal(2, 3, *shape)
    a = root @ root.mT + np.eye(shape[0], dtype="f")
    lower, factor = np.where(np.tri(shape[0], dtype=bool), a, np.nan), np.linalg.cholesky(a)
    check(lambda x: (wl.cholesky(x), wl.eigvalsh(x)), (factor, np.linalg.eigvalsh(a)), lower)
    check(lambda x: wl.cholesky(x, upper=True), factor.mT, lower.mT)
    check(wl.cholesky_inverse, np.linalg.inv(a), factor)
    check(lambda x: wl.triangular_inverse(x, upper=True), np.linalg.inv(factor.mT), factor.mT)
    values, vectors = run(lambda x: wl.eigh(x, upper=True), lower.mT)
    assert_close(vectors * values[..., None, :] @ vectors.mT, a)


@pytest.mark.parametrize("shape", SQUARE)
def test_square_matrices(shape: tuple[int, int]) -> None:
    a, b = normal(2, 3, *shape), normal(3, shape[0], 6)
    wanted = (np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a))
    check(lambda x, y: (wl.solve(x, y), wl.inverse(x), wl.det(x), *wl.slogdet(x)), wanted, a, b)
    values, vectors, alone = run(lambda x: (*wl.eig(x), wl.eigvals(x)), a)
    assert_same(a @ vectors, vectors * values[..., None, :])
    assert_close(np.linalg.norm(vectors, axis=-2), np.ones(values.shape))
    assert_same(np.sort(alone), np.sort(np.linalg.eigvals(a)))


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", OBLONG)
def test_matrices_of_any_shape(shape: tuple[int, int], full: bool) -> None:
    a, k = normal(2, *shape), min(shape)
    check(lambda x: wl.qr(x, full), tuple(np.linalg.qr(a, "complete" if full else "reduced")), a)
    u, s, vt = run(lambda x: wl.svd(x, full), a)
    assert [u.shape, s.shape, vt.shape] == [y.shape for y in np.linalg.svd(a, full)]
    assert_close(u[..., :k] * s[:, None] @ vt[:, :k], a)
    for columns in (u, vt.mT):
        assert_close(columns[0].T @ columns[0], np.eye(columns.shape[-1]))
    rows, lower, upper = run(wl.lu, a)
    assert_close(lower @ upper, np.take_along_axis(a, rows[..., None], 1))
    assert (np.triu(lower) == np.eye(shape[0], k)).all() and not np.tril(upper, -1).any()
    assert abs(lower).max() == 1
    check(lambda x: (wl.svdvals(x), wl.pinv(x)), (np.linalg.svdvals(a), np.linalg.pinv(a)), a)


def test_norms() -> None:
    a = normal(2, 7, 4)
    orders: dict[str, Any] = {"frobenius": "fro", "nuclear": "nuc"}
    for name, order in {"singular": 2, "column": 1, "row": np.inf}.items():
        orders |= {f"max_{name}": order, f"min_{name}": -order}
    wanted = tuple(np.linalg.matrix_norm(a, ord=order) for order in orders.values())
    check(lambda x: tuple(wl.matrix_norm(x, name) for name in orders), wanted, a)
    a[a < -1], powers = 0, [0, -1.5, -np.inf]
    with np.errstate(divide="ignore"):
        wanted = tuple(np.linalg.vector_norm(a, axis=2, ord=p) for p in powers)
    check(lambda x: tuple(wl.vector_norm(x, 2, p=p) for p in powers), wanted, a)


def test_matrices_without_a_result_spoil_only_their_own() -> None:
    a = np.array([np.eye(2), [[1, 2], [2, 4]], [[np.inf, 0], [0, 1]]], "f")
    factor, values, sign, size, x = run(
        lambda a: (wl.cholesky(a), wl.svdvals(a), *wl.slogdet(a), wl.inverse(a)), a
    )
    assert (factor[0] == np.eye(2)).all() and np.isnan(factor[1:]).all()
    assert_close(values[:2], [[1, 1], [5, 0]])
    assert np.isnan(values[2]).all() and not np.isfinite(x[1]).all()
    assert (sign[1], size[1]) == (0, -np.inf)
    check(wl.pinv, np.linalg.pinv(a[1], 1e-6), a[1])
    check(wl.det, np.ones(3), np.zeros((3, 0, 0), "f"))
    with pytest.raises(InvalidArgumentError, match="cholesky: needs square matrices"):
        wl.cholesky(wl.full([2, 3], 1))


def test_doubles_keep_their_precision() -> None:
    a = 1 / (np.arange(8)[:, None] + np.arange(8) + 1.0)
    np.testing.assert_allclose(run(wl.eigvalsh, a)[0], np.linalg.eigvalsh(a), rtol=0, atol=1e-14)


def test_multivariate_normal_has_its_mean_and_covariance() -> None:
    mean, root = np.array([1, -2, 0], "f"), normal(3, 2)
    [draws] = run(
        lambda m, c: wl.random_multivariate_normal(wl.random_key(1), m, c, [40_000]),
        mean,
        root @ root.T,
    )
    np.testing.assert_allclose(draws.mean(0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(draws.T), root @ root.T, atol=0.05)


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_complex_arithmetic(scale: float) -> None:
    parts = normal(4, 3, 3)
    a, b = (parts[:2] + 1j * parts[2:]).astype(complex)

    def formulas(x: wl.Tensor) -> Any:
        a, b = wl.Complex(x[0], x[2]), wl.Complex(x[1], x[3])
        far = b * scale
        return (
            a + b,
            a - b * a,
            a / far,
            -a @ b,
            a.conj(),
            abs(far),
            a.angle(),
            a.exp(),
            far.log(),
            far.sqrt(),
        )

    far = b * scale
    wanted = (a + b, a - b * a, a / far, -a @ b, a.conj(), abs(far), np.angle(a), np.exp(a))
    check(formulas, (*wanted, np.log(far), np.sqrt(far)), parts)


@pytest.mark.parametrize("shape", [(3, 6, 10), (4, 7, 9)])
def test_transforms_over_several_axes(shape: tuple[int, ...]) -> None:
    x, f, axes = normal(*shape), np.fft, [-1, 1]
    z = x + 1j * x * x

    def formulas(x: wl.Tensor) -> Any:
        z, half, n = wl.Complex(x, x * x), wl.rfftn(x, axes), x.shape[1]
        transforms = (wl.fftn(z, axes), wl.ifftn(z, [0]), half, wl.irfftn(half, n, axes))
        shifts = (wl.fftshift(x, axes), wl.ifftshift(x, axes))
        return *transforms, *shifts, wl.fftfreq(n, 0.1), wl.rfftfreq(n, 2)

    wanted = (f.fftn(z, axes=axes), f.ifftn(z, axes=[0]), f.rfftn(x, axes=axes), x)
    shifts = (f.fftshift(x, axes), f.ifftshift(x, axes))
    check(formulas, (*wanted, *shifts, f.fftfreq(shape[1], 0.1), f.rfftfreq(shape[1], 2)), x)


@pytest.mark.parametrize("one_sided", [True, False])
def test_istft_undoes_stft(one_sided: bool) -> None:
    def there_and_back(x: wl.Tensor) -> wl.Tensor:
        window, options = wl.hann_window(12), {"centred": True, "one_sided": one_sided}
        return wl.istft(wl.stft(x, window, 5, **options), window, 5, **options)

    check(there_and_back, normal(2, 60), normal(2, 60))


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett"])
def test_windows(name: str) -> None:
    ours, theirs = getattr(wl, f"{name}_window"), getattr(np, name.replace("hann", "hanning"))
    wanted = (theirs(8), theirs(9)[:-1], theirs(1))
    check(
        lambda x: (ours(x.shape[0], False), ours(x.shape[0]) + 0 * x, ours(1, False)),
        wanted,
        normal(8),
    )


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("samples", "taps"), [(9, 4), (9, 3), (4, 7), (3, 8)])
def test_convolve(mode: Any, samples: int, taps: int) -> None:
    x, v = normal(2, samples), normal(taps)
    check(
        lambda x: wl.convolve(x, wl.constant(v), mode), [np.convolve(row, v, mode) for row in x], x
    )


def test_indexed_products() -> None:
    a, b, i, j = normal(2, 3, 5, 7), normal(4, 7, 9), np.array([[5], [0]]), np.array([3, 3, 1])
    check(wl.gather_matmul, a.reshape(6, 5, 7)[i] @ b[j], a, b, i, j)
    check(wl.gather_linear, a @ b[j], a, b.mT, j)

    def spread(mask: Any, like: Any) -> Any:
        return np.kron(mask, np.ones((4, 4)))[: like.shape[-2], : like.shape[-1]]

    hidden, factors, y = np.array([[True, False], [True, True]]), normal(2, 3), b[0]
    wanted = (a * spread(hidden, a)) @ y * spread(factors, a @ y)
    a[0, 0, 0, 5] = np.nan
    check(
        lambda a, b, m, f: wl.block_masked_matmul(a, b, 4, a_mask=m, result_mask=f),
        wanted,
        a,
        y,
        hidden,
        factors,
    )
    segments = [[0, 3], [2, 2], [1, 5]]
    wanted = [a[0, 0, :, begin:end] @ y[begin:end] for begin, end in segments]
    check(lambda a, b: wl.segmented_matmul(a, b, wl.constant(segments)), wanted, a[0, 0], y)


def test_fp8_codes_round_to_nearest_even() -> None:
    codes = np.arange(256, dtype=np.uint8)
    [values] = run(wl.from_fp8, codes)
    assert values[[1, 8, 0x38, 0x3C, 0x7E, 0xC0]].tolist() == [2**-9, 2**-6, 1, 1.5, 448, -2]
    assert np.flatnonzero(np.isnan(values)).tolist() == [127, 255]
    assert (run(wl.to_fp8, values)[0][:255] == codes[:255]).all()
    x = np.array([1.0625, 1.1875, 1.07, 2**-10, -1e9, np.inf], "f")
    assert run(wl.to_fp8, x)[0].tolist() == [0x38, 0x3A, 0x39, 0, 0xFE, 0x7E]
