"""Published ONNX files whose sizes change from call to call, beside ONNX Runtime.

Each model gets the same series of calls from both programs, in turn. This prints the largest
relative error and the times, and exits with 1 if a result differs. It needs `make python`.
"""

import argparse
import importlib.metadata
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench import onnx_kokoro
from bench.onnx_parity import minilm, open_peer, sentences
from bench.onnx_quantised import smollm, step_inputs, token_ids
from bench.program import ROOT, WORK, Arrays
from bench.rows import need

SENTENCES = [
    "The lighthouse keeper climbed the stairs each evening.",
    "In winter the boat came only once a month.",
    "He learned to bake his own bread, and to mend his own boots.",
    "Good morning.",
    "Every night he wrote the weather in a large green book.",
    "The lamp could be seen from twenty miles away.",
]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# A model, the inputs of each call, and the relative error that rounding explains.
Series = tuple[Path, list[Arrays], float]


def download(repository: str, file: str) -> Path:
    return Path(need("huggingface_hub").hf_hub_download(repository, file))


def piper(_: Path) -> Series:
    """With its noise at zero."""
    model = download("rhasspy/piper-voices", VOICE)
    voice = need("piper").PiperVoice.load(model, download("rhasspy/piper-voices", f"{VOICE}.json"))
    calls = []
    for sentence in SENTENCES:
        ids = np.array([voice.phonemes_to_ids(voice.phonemize(sentence)[0])])
        scales = np.array([0, 1, 0], np.float32)
        calls.append({"input": ids, "input_lengths": np.array([ids.size]), "scales": scales})
    return model, calls, 1e-3


def kokoro(_: Path) -> Series:
    """With a seeded style vector, and made-up phonemes."""
    random = np.random.RandomState(0)
    style = (0.03 * random.standard_normal((1, 256))).astype(np.float32)
    calls = [
        {
            "input_ids": np.pad(random.randint(43, 130, (1, count)), [(0, 0), (1, 1)]),
            "style": style,
            "speed": np.ones(1, np.float32),
        }
        for count in (20, 27, 13, 31)
    ]
    return download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), calls, 1e-3


def silero(_: Path) -> Series:
    """32 ms of speech at a time, with the state that ONNX Runtime made of the call before."""
    package = importlib.metadata.distribution("silero-vad")
    model = Path(str(package.locate_file("silero_vad/data/silero_vad.onnx")))
    speech = need("soundfile").read(ROOT / "samples/hello.flac", dtype="float32")[0]
    peer, state, calls = open_peer(model, 1), np.zeros((2, 1, 128), np.float32), []
    for frame in np.lib.stride_tricks.sliding_window_view(speech, 576)[::512]:
        calls.append({"input": frame[None].copy(), "state": state, "sr": np.array(16000)})
        state = peer.run(None, calls[-1])[1]
    return model, calls, 1e-4


def sentence_lengths(_: Path) -> Series:
    counts = np.random.RandomState(0).permutation(np.arange(5, 205))
    return minilm(), [sentences(1, count) for count in counts], 1e-4


def growing_cache(work: Path) -> Series:
    """Each call's cache is what ONNX Runtime made of the one before."""
    model = smollm(work, 1)
    peer, ids = open_peer(model), token_ids(model, 1, 64)
    calls = [step_inputs(ids[:, :16])]
    names = [name.replace("past_key_values", "present") for name in list(calls[0])[2:]]
    for place in range(16, 64):
        calls.append(step_inputs(ids[:, place : place + 1], peer.run(names, calls[-1])))
    return model, calls, 5e-2


SERIES: dict[str, Callable[[Path], Series]] = {
    "minilm": sentence_lengths,
    "smollm": growing_cache,
    "silero": silero,
    "piper": piper,
    "kokoro": kokoro,
}


def timed(call: Callable[..., Any], *arguments: Any, **named: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call(*arguments, **named)
    return result, 1e3 * (time.perf_counter() - start)


def relative_error(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure(series: Series, device: str, threads: int) -> Iterator[dict[str, Any]]:
    """One record for each call."""
    path, calls, _ = series
    wl = need("warploom")
    model = wl.load(path, wl.Device(device, threads=threads), precision="f32")
    peer = open_peer(path, threads)
    for inputs in calls:
        before = model.counts.compilations
        ours, new = timed(model, **inputs)
        _, seen = timed(model, **inputs)
        theirs, peers = timed(peer.run, None, inputs)
        yield {
            "new": new,
            "seen": seen,
            "peer": peers,
            "compiled": model.counts.compilations > before,
            "error": relative_error(ours[model.outputs[0]], theirs[0]),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "output": ours[model.outputs[0]] if path.name in VOICE else None,
        }
        # ONNX Runtime's threads spin for a while after a run.
        time.sleep(0.1 * (threads > 1))


def summarise(records: list[dict[str, Any]]) -> dict[str, Any]:
    steady = [each for each in records if not each["compiled"]]
    return {
        "calls": len(records),
        "calls that compiled": [i for i, each in enumerate(records) if each["compiled"]],
        "their ms": [round(each["new"]) for each in records if each["compiled"]],
        "largest error": max(each["error"] for each in records),
        "median ms at a new size": statistics.median(each["new"] for each in steady),
        "median ms more than at a seen one": statistics.median(
            each["new"] - each["seen"] for each in steady
        ),
        "ONNX Runtime's median ms": statistics.median(each["peer"] for each in steady),
        "peak MB halfway and at the end": [records[i]["peak_mb"] for i in (len(records) // 2, -1)],
    }


def heard(records: list[dict[str, Any]]) -> list[str]:
    whisper = need("warploom").Whisper("openai/whisper-base", device="cpu")
    return [
        whisper.transcribe(each["output"].ravel(), sample_rate=22050).text.strip()
        for each in records
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SERIES), help=", ".join(SERIES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--work", type=Path, default=WORK)
    arguments = parser.parse_args()
    agrees = True
    for name in arguments.names:
        series = SERIES[name](arguments.work)
        records = list(measure(series, arguments.device, arguments.threads))
        summary = summarise(records)
        if name == "piper":
            summary["heard"] = heard(records)
        if name == "kokoro":
            summary["error of the samples"] = summary["largest error"]
            device = need("warploom").Device(arguments.device, threads=arguments.threads)
            summary |= onnx_kokoro.compare(series[0], series[1], device, arguments.work)
            # Its durations must agree too.
            agrees = agrees and summary["error of the samples"] < float("inf")
        agrees = agrees and summary["largest error"] <= series[2]
        print(name, json.dumps(summary, indent=2), flush=True)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
