"""DLPack with PyTorch's CUDA tensors. It needs a GPU, and PyTorch beside the package."""

import pytest

import warploom as wl

if not any(device.name == "cuda:0" for device in wl.list_devices()):
    pytest.skip("there is no CUDA device", allow_module_level=True)
torch = pytest.importorskip("torch")

SHAPE = (256, 1024)


def doubler(dtype: str = "f32") -> wl.Context:
    return wl.Context(wl.Executable({"y": 2 * wl.input("x", dtype, SHAPE)}, "cuda"))


@pytest.mark.parametrize("names", [("f32", "float32"), ("bf16", "bfloat16")])
def test_tensors_are_shared_both_ways(names: tuple[str, str]) -> None:
    context = doubler(names[0])
    x = torch.randn(SHAPE, device="cuda", dtype=getattr(torch, names[1]))
    context.bind("x", x)
    view = torch.from_dlpack(context.buffer("y"))
    context.run()
    assert view.is_cuda and torch.equal(view, 2 * x)

    y = torch.empty_like(x)
    context.bind("y", y)
    context.run()
    assert torch.equal(y, 2 * x)
    assert torch.from_dlpack(context.buffer("y")).data_ptr() == y.data_ptr()


def test_a_run_waits_for_work_on_the_default_stream() -> None:
    context, x = doubler(), torch.zeros(SHAPE, device="cuda")
    context.bind("x", x)
    for count in range(3):
        torch.cuda._sleep(100_000_000)
        x.fill_(count)
        context.run()
        assert (context.read("y") == 2 * count).all()


def test_memory_on_another_device_is_refused() -> None:
    with pytest.raises(ValueError, match="on cpu, not on cuda:0"):
        doubler().bind("x", torch.zeros(SHAPE))
