"""Records the features that transformers computes for samples/hello.flac."""

from pathlib import Path
from typing import Any

import numpy as np
import soundfile  # type: ignore[import-untyped, unused-ignore]
from transformers import WhisperFeatureExtractor

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "tests" / "fixtures" / "log_mel"


def main() -> None:
    extractor: Any = WhisperFeatureExtractor  # Its constructor has no type hints.
    speech, rate = soundfile.read(ROOT / "samples" / "hello.flac", dtype="float32")
    FOLDER.mkdir(parents=True, exist_ok=True)

    # A padded window of 30 s; every 37th frame keeps the file small.
    padded = extractor(feature_size=80)(speech, sampling_rate=rate)
    np.save(FOLDER / "padded.npy", np.ascontiguousarray(padded.input_features[0][:, ::37]))

    # A full window that starts and ends inside words, so that both mirrored edges count.
    full = extractor(feature_size=128)(speech[32000:36800], sampling_rate=rate, max_length=4800)
    np.save(FOLDER / "full.npy", full.input_features[0])


if __name__ == "__main__":
    main()
