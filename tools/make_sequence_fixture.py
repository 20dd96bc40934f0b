"""Makes tests/fixtures/sequence_ops.safetensors: inputs of the sequential ops, and what PyTorch and
transformers compute from them. Each case has its tensors under "NAME."."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers.models.mamba2 import modeling_mamba2
from transformers.models.qwen3_5 import modeling_qwen3_5

FILE = Path(__file__).resolve().parent.parent / "tests/fixtures/sequence_ops.safetensors"
BATCH, TOKENS = 3, 7
NN: Any = torch.nn

Case = dict[str, torch.Tensor]


def recurrent(kind: str, **options: Any) -> Case:
    """Both directions, from a given state, over rows of different lengths."""
    features, hidden = 5, 11
    layer = getattr(NN, kind)(features, hidden, batch_first=True, bidirectional=True, **options)
    x, lengths = torch.randn(BATCH, TOKENS, features), torch.tensor([4, TOKENS, 1])
    h, c = torch.randn(2, BATCH, hidden), torch.randn(2, BATCH, hidden)
    packed = NN.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    output, last = layer(packed, (h, c) if kind == "LSTM" else h)
    case = {"x": x, "lengths": lengths, "initial_hidden": h}
    case["output"] = NN.utils.rnn.pad_packed_sequence(output, batch_first=True)[0]
    for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
        case[name] = torch.stack([getattr(layer, f"{name}_l0{way}") for way in ("", "_reverse")])
    if kind == "LSTM":
        return case | {"initial_cell": c, "hidden": last[0], "cell": last[1]}
    return case | {"hidden": last}


def scans() -> dict[str, Case]:
    heads, groups, d, e = 4, 2, 5, 6
    q, k = (torch.randn(BATCH, TOKENS, groups, d) / d**0.5 for _ in range(2))
    v, start = torch.randn(BATCH, TOKENS, heads, e), torch.randn(BATCH, heads, d, e)
    rate, a = torch.rand(BATCH, TOKENS, heads), -2 * torch.rand(heads)
    inputs = {"q": q, "k": k, "v": v, "start": start, "rate": rate}

    mamba: Any = modeling_mamba2
    y, state = mamba.mamba2_chunk_scan(
        v, rate, a, k, q, chunk_size=4, initial_states=start.mT, return_final_states=True
    )
    qwen: Any = modeling_qwen3_5
    decay = -torch.rand(BATCH, TOKENS, heads)
    # It divides the queries by the root of their width.
    z, matrix = qwen.torch_chunk_gated_delta_rule(
        q * d**0.5, k, v, g=decay, beta=rate, initial_state=start, output_final_state=True
    )
    return {
        "mamba2": inputs | {"a": a, "output": y, "state": state.mT},
        "delta": inputs | {"log_decay": decay, "output": z, "state": matrix},
    }


def fourier(n: int) -> Case:
    """Along the middle axis."""
    real, z = torch.randn(2, n, 3), torch.randn(2, n, 3, dtype=torch.complex64)
    fft: Any = torch.fft
    return {
        "real": real,
        "complex": z,
        "fft": fft.fft(z, dim=1),
        "ifft": fft.ifft(z, dim=1),
        "rfft": fft.rfft(real, dim=1),
        "irfft": fft.irfft(z[:, : n // 2 + 1], n, dim=1),
    }


def short_time() -> Case:
    signal, window = torch.randn(2, 83), torch.hann_window(14)

    def stft(**options: Any) -> torch.Tensor:
        return torch.stft(signal, 14, 5, window=window, return_complex=True, **options).mT

    return {
        "signal": signal,
        "window": window,
        "centred": stft(center=True),
        "two_sided": stft(center=False, onesided=False),
    }


def transposed(groups: int, kernel: tuple[int, int], **options: tuple[int, int]) -> Case:
    layer = NN.ConvTranspose2d(6, 2 * groups, kernel, groups=groups, **options)
    x = torch.randn(2, 6, 5, 4)
    case = {"x": x, "weight": layer.weight, "bias": layer.bias, "output": layer(x)}
    names = ("stride", "padding", "output_padding", "dilation", "groups")
    return case | {name: torch.tensor(getattr(layer, name)) for name in names}


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases = {"rnn": recurrent("RNN"), "relu_rnn": recurrent("RNN", nonlinearity="relu")}
    cases |= {"lstm": recurrent("LSTM"), "gru": recurrent("GRU"), "stft": short_time()} | scans()
    cases |= {f"fourier.{n}": fourier(n) for n in (1, 2, 15, 16, 22, 37)}
    convolutions = [
        transposed(1, (2, 2), stride=(2, 2)),
        transposed(1, (3, 2), padding=(1, 0)),
        transposed(3, (3, 4), stride=(2, 3), padding=(1, 2), output_padding=(1, 2)),
        transposed(2, (3, 2), stride=(2, 3), padding=(3, 1), dilation=(2, 2)),
        transposed(6, (1, 3), stride=(3, 1), output_padding=(2, 2), dilation=(1, 3)),
    ]
    cases |= {f"transposed.{i}": case for i, case in enumerate(convolutions)}
    tensors = {}
    for scope, case in cases.items():
        for name, tensor in case.items():
            parts = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
            tensors[f"{scope}.{name}"] = parts.contiguous().clone()
    save_file(tensors, FILE)


if __name__ == "__main__":
    main()
