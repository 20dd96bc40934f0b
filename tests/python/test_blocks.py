"""Flow, caches and layers, against the same formulas in NumPy."""

import gc
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import assert_close

import warploom as wl

CPU = wl.Device("cpu", threads=2)
RANDOM = np.random.default_rng(0)
X, MEMORY = RANDOM.normal(size=(2, 5, 8)), RANDOM.normal(size=(2, 3, 8))
SHAPES = {
    "linear1": (6, 8),
    "linear2": (8, 6),
    "both": (3, 8, 8),
    "layers.0": (8, 8),
    "layers.1": (8, 8),
}
SHAPES |= {f"{name}.out_proj": (8, 8) for name in ("self_attn", "multihead_attn")}
W = {}
for layer, size in (SHAPES | {f"norm{i}": (8,) for i in (1, 2, 3)} | {"channels": (5,)}).items():
    W |= {f"{layer}.weight": RANDOM.normal(size=size), f"{layer}.bias": RANDOM.normal(size=size[0])}
for layer in ("self_attn", "multihead_attn"):
    W[f"{layer}.in_proj_weight"] = RANDOM.normal(size=(24, 8)) / 3
    W[f"{layer}.in_proj_bias"] = RANDOM.normal(size=24)
W |= {"channels.running_mean": RANDOM.normal(size=5), "channels.running_var": RANDOM.random(5)}


@pytest.fixture
def weights(tmp_path: Path) -> wl.Weights:
    header, data = {}, b""
    for name, values in W.items():
        span = [len(data), len(data) + 4 * values.size]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": span}
        data += values.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    (tmp_path / "w.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return wl.load_weights(tmp_path / "w.safetensors")


def value_of(y: wl.Tensor) -> Any:
    return wl.Function({"y": y}, CPU)()["y"]


def linear(name: str, x: Any) -> Any:
    return x @ W[f"{name}.weight"].T + W[f"{name}.bias"]


def standard(x: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def attend(name: str, x: Any, memory: Any, seen: Any) -> Any:
    parts = zip(
        [x, memory, memory],
        np.split(W[f"{name}.in_proj_weight"], 3),
        np.split(W[f"{name}.in_proj_bias"], 3),
        strict=True,
    )
    q, k, v = ((y @ w.T + b).reshape(2, -1, 2, 4).swapaxes(1, 2) for y, w, b in parts)
    terms = np.exp(q @ k.mT / 2) * seen
    y = terms / terms.sum(-1, keepdims=True) @ v
    return linear(f"{name}.out_proj", y.swapaxes(1, 2).reshape(x.shape))


@pytest.mark.parametrize("norm_first", [False, True])
def test_transformer_layers(weights: wl.Weights, norm_first: bool) -> None:
    def layer(*parts: Callable[[Any], Any]) -> Any:
        x = X
        for i, part in enumerate(
            [*parts, lambda h: linear("linear2", linear("linear1", h).clip(0))]
        ):
            gain, bias = W[f"norm{i + 1}.weight"], W[f"norm{i + 1}.bias"]
            x = (
                x + part(standard(x) * gain + bias)
                if norm_first
                else standard(x + part(x)) * gain + bias
            )
        return x

    x, mask = wl.constant(X), np.arange(5) < [[5], [3]]
    encoder = wl.TransformerEncoderLayer(weights, 2, norm_first=norm_first)
    decoder = wl.TransformerDecoderLayer(weights, 2, norm_first=norm_first)
    assert_close(
        value_of(encoder(x, key_mask=wl.constant(mask))),
        layer(lambda h: attend("self_attn", h, h, mask[:, None, None])),
    )
    assert_close(
        value_of(decoder(x, wl.constant(MEMORY))),
        layer(
            lambda h: attend("self_attn", h, h, np.tri(5)),
            lambda h: attend("multihead_attn", h, MEMORY, 1),
        ),
    )


def test_norms_and_bilinear(weights: wl.Weights) -> None:
    x = wl.constant(X)
    gain, bias, mean, variance = (
        W[f"channels.{name}"][:, None] for name in ("weight", "bias", "running_mean", "running_var")
    )
    assert_close(
        value_of(wl.BatchNorm(weights / "channels")(x)),
        (X - mean) / np.sqrt(variance + 1e-5) * gain + bias,
    )
    assert_close(value_of(wl.InstanceNorm(weights / "channels")(x)), standard(X) * gain + bias)
    assert_close(
        value_of(wl.Bilinear(weights / "both")(x, x * x)),
        np.einsum("bti,oij,btj->bto", X, W["both.weight"], X * X) + W["both.bias"],
    )


def test_a_flow_scopes_weights_and_says_where_it_failed(weights: wl.Weights) -> None:
    flow = wl.Flow(weights)
    flow.from_(flow.input("x", "f32", X.shape)).repeat(
        "layers", 2, lambda f, i: f.then(wl.Linear(f.weights)).set(f"h{i}", f.value())
    ).block(wl.LayerNorm, "norm1", epsilon=1e-5).output("y").output("first", flow.get("h0"))
    results, first = wl.Executable(flow, CPU)(x=X), linear("layers.0", X)
    assert_close(results["first"], first)
    assert_close(
        results["y"], standard(linear("layers.1", first)) * W["norm1.weight"] + W["norm1.bias"]
    )
    assert flow.find("h2") is None
    with pytest.raises(wl.Error, match="in the stage 'head'"):
        flow.stage("head", lambda f: f.block(wl.Linear, "linear2"))


def test_tokens_through_a_cache_give_what_the_whole_sequence_does() -> None:
    def layer(flow: wl.Flow, tokens: int, cached: bool) -> wl.Executable:
        x, start = flow.input("x", "f32", [2, 1, tokens, 8]), flow.input("start", "i32", [2])
        angles = (start[:, None] + wl.arange(tokens))[:, None, :, None] * wl.constant(
            wl.rope_frequencies(8)
        )
        turned = wl.Rotary.in_(flow.stage("rope", wl.RopeTables(wl.cos(angles), wl.sin(angles))))(x)
        cache = wl.KvCache(flow, "cache", "f32", [2, 1, 6, 8], start) if cached else wl.KvCache()
        y = wl.attention(turned, *cache.append(turned, x), causal=True, key_lengths=start + tokens)
        return wl.Executable(flow.output("y", y), CPU)

    whole = layer(wl.Flow(), 5, False)(x=X[:, None], start=[0, 0])["y"]
    context = wl.Context(layer(wl.Flow(), 1, True))
    for i in range(5):
        context.set("x", X[:, None, i : i + 1])
        context.set("start", [i, i])
        context.run()
        assert_close(context.read("y"), whole[:, :, i : i + 1])


def test_a_cache_is_extended_from_each_rows_own_start() -> None:
    old, new = X[:, None], MEMORY[:, None]
    wanted = np.zeros((2, 1, 7, 8))
    wanted[0, :, :4], wanted[0, :, 4:] = old[0, :, :4], new[0]
    wanted[1, :, :1], wanted[1, :, 1:4] = old[1, :, :1], new[1]
    y = wl.extend_cache(wl.constant(old), wl.constant(new), wl.input("starts", "i32", [2]), 7)
    extend = wl.Function({"y": y}, CPU)
    assert_close(extend(starts=[4, 1])["y"], wanted)
    with pytest.raises(wl.Error, match="out of range"):
        extend(starts=[5, 1])


def test_linear_attention() -> None:
    q, k, v = RANDOM.normal(size=(3, 2, 5, 3, 4))
    decay, state, outputs = -RANDOM.random((2, 5, 3)), np.zeros((2, 3, 4, 4)), []
    for t in range(5):
        state = np.exp(decay[:, t, :, None, None]) * state + k[:, t, :, :, None] * v[:, t, :, None]
        outputs.append(np.einsum("bhde,bhd->bhe", state, q[:, t]))
    y, last = wl.linear_attention(*(wl.constant(x) for x in (q, k, v, decay)))
    assert_close(value_of(y), np.stack(outputs, 1))
    assert_close(value_of(last), state)


def only_cached(two: wl.Tensor) -> wl.Flow:
    flow, entry = wl.Flow(), wl.reshape(wl.cast(two, "f32"), [1, 1, 1, 1])
    wl.KvCache(flow, "c", "f32", [1, 1, 1, 1], wl.constant([0])).append(entry, entry)
    return flow


USES: list[Callable[[wl.Tensor], Any]] = [
    lambda two: {"y": wl.sum(wl.full([wl.size_from(two)], 1))},
    lambda two: {"y": wl.scalar(wl.Dim.max(2 * wl.size_from(two) - 2, 0))},
    lambda two: {"y": wl.scalar(wl.arange(wl.size_from(two)).shape[0])},
    lambda two: {"y": wl.Complex(two).conj().real},
    lambda two: wl.Flow().from_(wl.constant(1)).then(lambda x: x * two).output("y"),
    only_cached,
]


@pytest.mark.parametrize("use", USES)
def test_whatever_depends_on_a_custom_op_keeps_its_kernel(use: Callable[[wl.Tensor], Any]) -> None:
    graph = use(
        wl.custom_op("two", [wl.input("x", "i64", [])], [("i64", [])], lambda x: [x + 1])[0]
    )
    gc.collect()
    states = {"c.key": [[[[0]]]], "c.value": [[[[0]]]]} if use is only_cached else {}
    assert all(y == 2 for y in wl.Function(graph, CPU)(x=1, **states).values())
