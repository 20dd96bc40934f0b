"""Speech to text. See docs/guides/transcribe.md.

It may be used from several threads. `model` is a hub id, a folder, or a .safetensors or .gguf file,
and `on_progress` hears of its download. `quantize` is a type such as "q8_0".
"""

import math
import os
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import as_array
from ._loading import (
    Device,
    OnProgress,
    PathName,
    Precision,
    open_checkpoint,
    open_device,
    reporter,
)
from ._native import Segment, Transcript
from .errors import InvalidArgumentError


def _open_audio(
    audio: PathName | bytes | ArrayLike,
    sample_rate: int | None,
    track: int | None,
    channel: int | None,
    voice: _native.VoiceDetector | None,
) -> _native.Audio:
    if isinstance(audio, str | os.PathLike | bytes):
        if sample_rate is not None:
            raise InvalidArgumentError("a file states its own rate; leave out sample_rate")
        options = _native.AudioOptions(track, channel, voice)
        if isinstance(audio, bytes):
            return _native.Audio.from_bytes(audio, reporter(), options)
        return _native.Audio.from_file(audio, reporter(), options)
    if track is not None or channel is not None:
        raise InvalidArgumentError("track and channel are for a file, not for samples")
    samples = np.asarray(audio)
    if sample_rate is None:
        raise InvalidArgumentError("an array of samples needs its sample_rate")
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise InvalidArgumentError(
            f"samples must be mono floats in [-1, 1], not {samples.dtype}{list(samples.shape)}"
        )
    return _native.Audio.from_samples(as_array(samples.astype(np.float32)), sample_rate)


class Transcriber:
    """Speech to text. The windows of all threads run together, at most `batch` at once.

    `model` may also be a short name, such as "base" or "turbo".
    """

    def __init__(
        self,
        model: PathName = _native.default_transcriber,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        batch: int = 0,
        on_progress: OnProgress | None = None,
    ) -> None:
        if isinstance(model, str) and model.isascii():
            model = _native.Transcriber.model_id(model)
        files = open_checkpoint(model, quantize, on_progress)
        self._native = _native.Transcriber.open(files, open_device(device), precision, batch)

    @property
    def languages(self) -> list[str]:
        return self._native.languages()

    def transcribe(
        self,
        audio: PathName | bytes | ArrayLike,
        *,
        sample_rate: int | None = None,
        track: int | None = None,
        channel: int | None = None,
        language: str | None = None,
        task: Literal["transcribe", "translate"] | None = None,
        beam_size: int = 0,
        temperatures: Sequence[float] | None = None,
        timestamps: bool = True,
        word_timestamps: bool = False,
        condition_on_previous_text: bool = True,
        initial_prompt: str = "",
        hotwords: str = "",
        start: float = 0,
        end: float = math.inf,
        vad: bool | PathName = True,
        batched: bool | None = None,
        seed: int = 0,
        on_segment: Callable[[Segment], object] | None = None,
        on_progress: OnProgress | None = None,
    ) -> Transcript:
        """`audio` is a file, the bytes of one, or mono samples at `sample_rate`.

        `track` and `channel` count from 0; by default, the track with speech is mixed down.
        `beam_size=0` is greedy search, with five beams where the model is unsure; 1 is always
        greedy. `vad` may name a detector: "silero", "builtin" or a file.
        """
        if isinstance(vad, bool):
            vad = "auto" if vad else "off"
        if task not in ("transcribe", "translate", None):
            raise InvalidArgumentError(f"unknown task '{task}'; use transcribe or translate")
        report = reporter(on_progress)
        voice = None if vad == "off" else _native.VoiceDetector(os.fspath(vad), report)

        def deliver(segment: Segment) -> None:
            if on_segment is not None:
                on_segment(segment)

        return self._native.transcribe(
            _open_audio(audio, sample_rate, track, channel, voice),
            language or "",
            None if task is None else task == "translate",
            beam_size,
            temperatures,
            timestamps,
            word_timestamps,
            condition_on_previous_text,
            initial_prompt,
            hotwords,
            start,
            end,
            voice,
            batched,
            seed,
            deliver,
            report,
        )


Whisper = Transcriber  # The name of its usual model.
