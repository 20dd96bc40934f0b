"""Compares Kokoro with ONNX Runtime part by part, as its samples are no property of the model.

It makes sines from a predicted pitch, and feeds the phases of their spectrum back into the network.
Where a bin holds nothing but rounding error, so does its phase, which is then any angle at all.
"""

from pathlib import Path
from typing import Any

import numpy as np

from bench.onnx_parity import open_peer
from bench.program import Arrays
from bench.rows import need

# The values between the parts, with their ranks.
CUTS = {
    "pitch": ("/decoder/decoder/Unsqueeze_output_0", 3),
    "phase": ("/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0", 3),
    "sines": ("/decoder/decoder/generator/Reshape_3_output_0", 2),
    "spectrum": ("/decoder/decoder/generator/Concat_3_output_0", 3),
}


def with_cuts(source: Path, path: Path, *, given: bool) -> Path:
    """Each of CUTS is an output. If `given`, the next part reads it from an input instead."""
    onnx = need("onnx")
    model, port = onnx.load(source), onnx.helper.make_tensor_value_info
    for name, (value, rank) in CUTS.items():
        producer = next(node for node in model.graph.node if value in node.output)
        model.graph.output.append(port(name, onnx.TensorProto.FLOAT, None))
        if given:
            producer.output[0] = name
            model.graph.input.append(port(value, onnx.TensorProto.FLOAT, [None] * rank))
        else:
            model.graph.node.append(onnx.helper.make_node("Identity", [value], [name]))
    onnx.save(model, path)
    return path


def comparable(name: str, values: Any) -> Any:
    """Sizes and phases as complex numbers, for which pi and -pi are the same."""
    if name != "spectrum":
        return values
    sizes, phases = np.split(values, 2, axis=1)
    return sizes * np.exp(1j * phases)


def decibels_apart(a: Any, b: Any) -> float:
    """The root mean square, over the log-mel spectrograms of two waveforms."""
    bands = need("transformers.audio_utils").mel_filter_bank(513, 80, 0, 12000, 24000)

    def log_mel(samples: Any) -> Any:
        frames = np.lib.stride_tricks.sliding_window_view(samples.ravel(), 1024)[::256]
        power = abs(np.fft.rfft(frames * np.hanning(1024))) ** 2 @ bands
        return 10 * np.log10(power + 1e-8 * power.max())

    return float(np.sqrt(np.mean((log_mel(a) - log_mel(b)) ** 2)))


def compare(source: Path, calls: list[Arrays], device: Any, work: Path) -> dict[str, Any]:
    """The largest error of each part, given what ONNX Runtime made of the one before."""
    wl, runtime = need("warploom"), need("onnxruntime")
    work.mkdir(parents=True, exist_ok=True)
    peer = open_peer(with_cuts(source, work / "kokoro-shown.onnx", given=False), 1)
    cut = with_cuts(source, work / "kokoro-cut.onnx", given=True)
    parts, whole = (wl.load(path, device, precision="f32") for path in (cut, source))
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = runtime.InferenceSession(source, options)

    errors: dict[str, float] = dict.fromkeys([*CUTS, "waveform"], 0.0)
    ours, own = [], []
    for inputs in calls:
        theirs = dict(zip(errors, peer.run(list(errors), inputs), strict=True))
        actual = parts(**inputs, **{value: theirs[name] for name, (value, _) in CUTS.items()})
        for name, worst in errors.items():
            a, b = comparable(name, actual[name]), comparable(name, theirs[name])
            errors[name] = float(np.maximum(worst, np.linalg.norm(a - b) / np.linalg.norm(b)))
        ours.append(decibels_apart(whole(**inputs)["waveform"], theirs["waveform"]))
        own.append(decibels_apart(plain.run(None, inputs)[0], theirs["waveform"]))
    return {
        "errors of the parts": errors,
        "largest error": float(np.max(list(errors.values()))),
        "log-mel dB from ONNX Runtime": np.round(ours, 2).tolist(),
        "the same for ONNX Runtime without its optimisations": np.round(own, 2).tolist(),
    }
