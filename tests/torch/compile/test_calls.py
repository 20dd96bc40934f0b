"""Strides, sizes, types, threads and streams under torch.compile."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch
from helpers import check, compiled, convnet, mlp
from torch import nn
from torch.nn import functional
from torch.testing import assert_close


def test_any_strides_come_in_and_eagers_go_out() -> None:
    def formula(x: Any) -> Any:
        return x.sin() + x.sum(-1, keepdim=True)

    base = torch.randn(4, 6, 8)
    views = [base, base.permute(2, 0, 1), base[:, 1:5, ::2], base[1:], base[0].expand(3, 6, 8)]
    for x in [*views, base.flatten().unfold(0, 5, 2), base[:0], base[0, 0, 1]]:
        torch.compiler.reset()
        assert check(compiled(formula), formula, x).stride() == formula(x).stride()


def test_channels_last_stays_so() -> None:
    model = convnet().to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 9, 7).contiguous(memory_format=torch.channels_last)
    assert check(compiled(model), model, x).is_contiguous(memory_format=torch.channels_last)


def test_one_program_serves_every_size(programs: list[Any]) -> None:
    def attend(x: Any, shift: int) -> Any:
        q = x[:, 1:].unflatten(-1, (2, 16)).transpose(1, 2)
        y = functional.scaled_dot_product_attention(q, q, q, is_causal=True)
        return y.flatten(2) + shift, x.shape[1] * 2

    fast = compiled(attend, dynamic=True)
    for batch, tokens in [(3, 9), (2, 40), (5, 7)]:
        check(fast, attend, torch.randn(batch, tokens, 32), tokens - 2)
    assert len(programs) == 1
    check(fast, attend, torch.randn(2, 8, 32), -3)
    check(fast, attend, torch.randn(2, 8, 64)[..., :32], 4)


@pytest.mark.parametrize("autocasts", [False, True])
def test_attention_takes_any_mask_and_shared_heads(device: str, autocasts: bool) -> None:
    def attend(q: Any, k: Any, mask: Any) -> Any:
        y = functional.scaled_dot_product_attention(q, k, value=k, attn_mask=mask, enable_gqa=True)
        return y.transpose(1, 2).flatten(2)

    q, k = torch.randn(2, 4, 20, 16), torch.randn(2, 2, 24, 16)
    for mask in (torch.rand(20, 24) > 0.3, torch.randn(2, 1, 20, 1).expand(2, 1, 20, 24)):
        exact = attend(q, k, mask)
        with torch.autocast(device, torch.bfloat16, enabled=autocasts):
            actual, eager = compiled(attend)(q, k, mask), attend(q, k, mask)
        assert actual.dtype == eager.dtype
        assert (actual - exact).norm() <= 2 * (eager - exact).norm() + 1e-5 * exact.norm()


def test_a_size_that_an_op_needs_as_a_number_may_change() -> None:
    def pool(x: Any, window: int) -> Any:
        return x.unfold(1, window, 1).sum(-1)

    fast = compiled(pool, dynamic=True)
    for length, window in [(9, 3), (12, 4), (7, 3)]:
        check(fast, pool, torch.randn(2, length), window)


def test_a_later_call_leaves_outputs_alone() -> None:
    model, inputs = mlp(), torch.randn(40, 4, 16)
    fast = compiled(model)
    assert_close(torch.stack([fast(x) for x in inputs]), model(inputs), rtol=1e-4, atol=1e-5)


def test_views_and_writes_mean_what_they_do_in_pytorch() -> None:
    def change(x: Any, total: Any) -> Any:
        total.add_(x.sum(0))
        y = x * 2
        return x[1], y, y[:, 1:].t()

    x, total = torch.randn(3, 4), torch.ones(4)
    row, y, part = compiled(change)(x, total)
    assert_close(total, 1 + x.sum(0))
    assert_close(part, (x * 2)[:, 1:].t())
    assert row.data_ptr() == x[1].data_ptr() and part.data_ptr() == y[0, 1].data_ptr()


@pytest.mark.parametrize("autocasts", [False, True])
def test_types_are_pytorchs(device: str, autocasts: bool) -> None:
    model, x = mlp(), torch.randn(5, 16)
    exact = model(x)
    if not autocasts:
        model, x = model.bfloat16(), x.bfloat16()
    with torch.autocast(device, torch.bfloat16, enabled=autocasts):
        actual, eager = compiled(model)(x), model(x)
    assert actual.dtype == eager.dtype == torch.bfloat16
    assert (actual - exact).norm() <= 2 * (eager - exact).norm()


def test_an_f32_product_stays_exact_among_16_bit_ones() -> None:
    def both(positions: Any, x: Any) -> Any:
        return positions @ positions.t(), x @ x.t()

    positions = torch.arange(1001.0, 1009.0)[:, None]
    assert torch.equal(
        compiled(both)(positions, torch.randn(8, 8).bfloat16())[0], positions * positions.t()
    )


def test_sizes_and_branches_may_depend_on_data() -> None:
    def pick(x: Any) -> Any:
        return x[x > 0] * 2, torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = compiled(pick, fullgraph=True)
        for shift in (1, -1):
            check(fast, pick, torch.randn(6, 5).t() + shift)


def test_numbers_may_change_between_calls() -> None:
    def scale(x: Any, factor: float, offset: Any) -> Any:
        return x * factor + offset

    fast = compiled(scale)
    for factor in (0.5, 1.5, -2.25):
        check(fast, scale, torch.randn(4), factor, torch.tensor(factor, device="cpu"))


def test_threads_may_share_a_model() -> None:
    model, inputs = mlp(), torch.randn(16, 4, 16)
    fast = torch.no_grad()(compiled(model))
    with ThreadPoolExecutor(4) as pool:
        actual = torch.stack(list(pool.map(fast, inputs)))
    assert_close(actual, model(inputs), rtol=1e-4, atol=1e-5)


def test_work_is_in_order_on_the_current_stream(device: str) -> None:
    if device == "cpu":
        pytest.skip("the CPU has no streams")
    model, x = mlp(), torch.zeros(4, 16)
    fast, streams = compiled(model), [torch.cuda.Stream(), torch.cuda.Stream()]
    for step in range(6):
        torch.cuda.synchronize()
        with torch.cuda.stream(streams[step // 2 % 2]):
            torch.cuda._sleep(20_000_000)
            x.normal_()
            doubled = fast(x) * 2
            assert step < 5 or not torch.cuda.current_stream().query()
            assert_close(doubled, model(x) * 2, rtol=1e-4, atol=1e-5)


def test_an_index_out_of_range_is_an_error(device: str) -> None:
    fast, ids = compiled(nn.Embedding(5, 4).eval()), torch.tensor([1, 5])
    with pytest.raises(Exception, match="out of range"):
        fast(ids).cpu()
        assert device == "cuda", "only a GPU leaves the error to the next call"
        fast(ids - 1)


def test_the_models_assertions_hold() -> None:
    def checked(x: Any) -> Any:
        torch._assert_async(x.sum() > 0, "is not positive")
        return x * 2

    fast = compiled(checked, options={"strict": True}, fullgraph=True)
    check(fast, checked, torch.ones(3, device="cpu"))
    with pytest.raises(RuntimeError, match="is not positive"):
        fast(-torch.ones(3, device="cpu"))


def test_a_view_may_reach_outside_its_input() -> None:
    def around(x: Any) -> Any:
        return x.as_strided([4], [1]) + 1

    check(compiled(around), around, torch.arange(10.0)[2:4])


def test_pytorchs_own_layers_take_any_sizes() -> None:
    def layers(x: Any, gain: Any) -> Any:
        return functional.group_norm(encoder(x).transpose(1, 2), 2, gain)

    encoder = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True).eval()
    fast = compiled(layers, dynamic=True)
    for tokens in (5, 9):
        check(fast, layers, torch.randn(3, tokens, 16), torch.randn(16))


def test_generate_gives_eagers_tokens() -> None:
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2, initializer_range=0.3)
    model, prompt = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[5, 9, 2, 40]])
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(prompt, **options)
    model.forward = compiled(model.forward, options={"strict": True})
    assert model.generate(prompt, **options).tolist() == expected.tolist()
