"""torch.compile(backend="warploom"), against eager PyTorch, on the CPU and on CUDA."""

import copy
import gc
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from warploom.torch import FallbackWarning, _backend, _program, _segment

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True, params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    torch.compiler.reset()
    _backend._report_once.cache_clear()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.device(request.param), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield request.param


@pytest.fixture
def programs(monkeypatch: pytest.MonkeyPatch) -> list[weakref.ref[_program.Program]]:
    """Every program that has been built."""
    built = []

    def build(*arguments: Any) -> _program.Program:
        program = _program.Program(*arguments)
        built.append(weakref.ref(program))
        return program

    monkeypatch.setattr(_segment, "Program", build)
    return built


def compiled(model: Callable[..., Any], **options: Any) -> Any:
    return torch.compile(model, backend="warploom", **options)


def check(fast: Any, model: Any, *inputs: Any) -> Any:
    actual = fast(*inputs)
    assert_close(actual, model(*inputs), rtol=1e-4, atol=1e-5)
    return actual


def mlp() -> Any:
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 8)).eval()


def convnet() -> Any:
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1))
    model(torch.randn(2, 3, 8, 8) + 1)
    return model.eval()


# ---- Tensors ----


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


# ---- Weights ----

CHANGES: dict[str, Callable[[Any], object]] = {
    "in place": lambda model: model[0].weight.mul_(2),
    "one element through data": lambda model: model[3].weight.data[5, 2].fill_(9),
    "new data": lambda model: setattr(model[3].bias, "data", torch.randn(8)),
    "new parameter": lambda model: setattr(model[3], "bias", nn.Parameter(torch.randn(8))),
    "another place in its storage": lambda model: setattr(
        model[3].bias, "data", model[3].bias.data.as_strided([8], [1], 8)
    ),
    "swapped": lambda model: torch.utils.swap_tensors(
        model[0].weight, nn.Parameter(torch.randn(8, 3, 3, 3))
    ),
    "buffer": lambda model: model[1].running_var.mul_(3),
    "state dict": lambda model: model.load_state_dict(convnet().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_weight_is_seen(change: str, programs: list[Any]) -> None:
    model, x = convnet(), torch.randn(2, 3, 6, 6)
    model[3].bias.data = torch.randn(16)[:8]
    fast = compiled(model)
    before = check(fast, model, x)
    model[0].weight.data_ptr()  # As any code that might write does.
    check(fast, model, x)
    assert len(programs) == 1
    CHANGES[change](model)
    assert not torch.allclose(check(fast, model, x), before)


def test_a_change_is_seen_in_memory_that_pytorch_does_not_own(device: str) -> None:
    model, x = mlp(), torch.randn(4, 16)
    model[0].weight.data = torch.from_dlpack(model[0].weight.detach().clone())
    fast = compiled(model)
    check(fast, model, x)
    model[0].weight.data[3, 5] = 7
    check(fast, model, x)


@pytest.mark.parametrize("is_early", [False, True])
def test_a_change_through_numpy_is_seen(device: str, is_early: bool) -> None:
    if device != "cpu":
        pytest.skip("NumPy has only the CPU's memory")
    model, x = mlp(), torch.randn(4, 16)
    fast = compiled(model)
    if not is_early:
        check(fast, model, x)
    array = model[0].weight.numpy()
    for value in (3, -4):
        check(fast, model, x)
        array[3, 5] = value
    check(fast, model, x)


def test_weights_in_a_mapped_file_need_not_be_aligned(device: str, tmp_path: Path) -> None:
    if device != "cpu":
        pytest.skip("files are mapped into the CPU's memory")
    model, x, path = mlp(), torch.randn(4, 16), tmp_path / "weights"
    path.write_bytes(b"\0" + model[0].weight.numpy().tobytes())
    mapped = torch.UntypedStorage.from_file(str(path), shared=False, nbytes=path.stat().st_size)
    model[0].weight.data = torch.empty(0).set_(mapped[1:]).view(32, 16)
    fast = compiled(model)
    check(fast, model, x)
    assert torch._C._is_cow_tensor(model[0].weight), "it is prepared, and watched"
    model[0].weight.data[3, 5] = 7
    check(fast, model, x)
    check(fast, model, torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).view(4, 16))


def test_every_graph_sees_a_change() -> None:
    model, inputs = mlp(), [torch.randn(4, 16), torch.randn(2, 3, 16)]
    fast = compiled(model, dynamic=False)
    for _ in range(2):
        for x in inputs:
            check(fast, model, x)
        model[0].weight.data.neg_()


def test_weights_that_keep_changing_are_no_longer_prepared(programs: list[Any]) -> None:
    model, x = mlp(), torch.randn(4, 16)
    fast = compiled(model)
    for _ in range(12):
        model[0].weight.data.normal_(std=0.2)
        check(fast, model, x)
    assert len(programs) == 4


def test_models_share_a_graph_and_free_their_programs(programs: list[Any]) -> None:
    models, x = [mlp(), mlp()], torch.randn(4, 16)
    for _ in range(3):
        for model in models:
            check(compiled(model), model, x)
    assert len(programs) == 2
    del models, model
    gc.collect()
    assert [program() for program in programs] == [None, None]


def test_inference_mode() -> None:
    with torch.inference_mode():
        model, x = mlp(), torch.randn(4, 16)
        fast = compiled(model)
        check(fast, model, x)
        model[0].weight.neg_()
        check(fast, model, x)


# ---- What is left to PyTorch ----


@torch.library.custom_op("warploom_test::reverse", mutates_args=())  # type: ignore[untyped-decorator]
def reverse(x: torch.Tensor) -> torch.Tensor:
    return x.flip(-1).contiguous()


reverse.register_fake(lambda x: x.new_empty(x.shape))


def around_a_custom_op(x: Any) -> Any:
    y = x.exp()
    return reverse(y.t()[1:]).view(x.shape[1] - 1, -1).cos() + y.sum()


def test_an_op_that_we_lack_runs_in_pytorch(programs: list[Any]) -> None:
    fast = compiled(around_a_custom_op, dynamic=True)
    with pytest.warns(FallbackWarning, match="1 x warploom_test.reverse"):
        check(fast, around_a_custom_op, torch.randn(3, 5))
    check(fast, around_a_custom_op, torch.randn(4, 7))
    assert len(programs) == 2


def test_strict_makes_that_an_error() -> None:
    with pytest.raises(Exception, match="strict is set.*warploom_test.reverse"):
        compiled(around_a_custom_op, options={"strict": True})(torch.randn(3, 5))
    with pytest.raises(Exception, match="int8"):
        compiled(torch.cos, options={"quantize": "int8"})(torch.randn(3))
    with pytest.raises(Exception, match="there is no option 'fast'"):
        compiled(torch.sin, options={"fast": True})(torch.randn(3))


def test_random_numbers_are_eagers() -> None:
    def noisy(x: Any) -> Any:
        return torch.randn_like(x.sin()) * 2 + torch.rand(4, device=x.device)

    x = torch.randn(4)
    torch.manual_seed(1)
    with pytest.warns(FallbackWarning, match="random"):
        actual = compiled(noisy)(x)
    torch.manual_seed(1)
    assert_close(actual, noisy(x))


# ---- Gradients ----


def gradients_of(run: Any, model: Any, x: Any) -> Any:
    with torch.enable_grad():
        return torch.autograd.grad(run(x).square().sum(), [x, *model.parameters()])


def test_eval_mode_is_compiled_and_has_gradients(programs: list[Any]) -> None:
    model, x = convnet(), torch.randn(2, 3, 6, 6, requires_grad=True)

    def run(x: Any) -> Any:
        with torch.no_grad():
            scale = x.abs().mean()
        return model(x) * scale

    actual = gradients_of(compiled(run), model, x)
    assert_close(actual, gradients_of(run, model, x), rtol=1e-4, atol=1e-4)
    assert len(programs) == 1


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_graph_may_take_gradients_itself(is_enabled: bool) -> None:
    slope = torch.func.grad(lambda x: (x * x).sum())
    with torch.set_grad_enabled(is_enabled):
        check(compiled(slope), slope, torch.arange(4.0))


def test_hooks_see_gradients() -> None:
    model, x = mlp(), torch.randn(4, 16, requires_grad=True)

    def hooked(x: Any) -> Any:
        y = model(x)
        y.register_hook(lambda gradient: gradient * 3)
        return y + 1

    warnings.simplefilter("ignore", FallbackWarning)  # An older Dynamo breaks the graph instead.
    assert_close(gradients_of(compiled(hooked), model, x), gradients_of(hooked, model, x))


def test_training_is_left_to_pytorch_with_one_notice(programs: list[Any]) -> None:
    model, x = mlp().train(), torch.randn(4, 16, requires_grad=True)
    fast, twin = compiled(model), copy.deepcopy(model)
    with pytest.warns(FallbackWarning, match="being trained") as notices:
        for rows in (4, 3):
            assert_close(
                gradients_of(fast, model, x[:rows].detach().requires_grad_())[1:],
                gradients_of(twin, twin, x[:rows].detach().requires_grad_())[1:],
            )
    assert sum(notice.category is FallbackWarning for notice in notices) == 1 and not programs
    model.eval()
    gradients_of(fast, model, x)
    assert len(programs) == 1


def test_generate_gives_eagers_tokens() -> None:
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2, initializer_range=0.3)
    model, prompt = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[5, 9, 2, 40]])
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(prompt, **options)
    model.forward = compiled(model.forward, options={"strict": True})
    assert model.generate(prompt, **options).tolist() == expected.tolist()
