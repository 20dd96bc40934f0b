"""A class for each task, which opens any model that has it, and may be used from several threads.

`model` is a hub id, a folder, or a .safetensors or .gguf file. `quantize` is a type such as "q8_0".
A model's `on_progress` hears of its downloads. Settings left as None are the model's own.
"""

import json
import math
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import as_array
from ._loading import (
    Device,
    KeptProgress,
    OnProgress,
    PathName,
    Precision,
    open_checkpoint,
    open_device,
    reporter,
)
from ._native import EncodedImage, Generation, Segment, SegmentedObject, Transcript
from .errors import InvalidArgumentError

Image = PathName | ArrayLike
"""A file, or uint8 pixels: [height, width] or [height, width, channels]."""


def _pixels(image: Image) -> NDArray[Any]:
    if isinstance(image, str | os.PathLike):
        return _native.read_image(image)
    array = as_array(image)
    if array.dtype == np.bool_:
        array = array * np.uint8(255)
    return array[..., np.newaxis] if array.ndim == 2 else array


def write_image(path: PathName, image: ArrayLike) -> None:
    """Writes pixels or a mask atomically, as the extension says: png, jpg or webp."""
    _native.write_image(path, _pixels(image))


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
        greedy. `vad` may name a detector: "silero", "builtin" or a file. See docs/whisper.md.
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


def _seed(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None or seed == -1 else seed


class Sampling(TypedDict, total=False):
    """The keyword arguments of `Decoder.chat` and `Decoder.complete`."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    min_tokens: int | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    on_text: Callable[[str], object] | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    logprobs: int | None
    json_schema: str | Mapping[str, Any] | None
    regex: str | None
    grammar: str | None


def _sampling(given: Sampling) -> _native.Sampling:
    def let_ctrl_c_in() -> bool:
        return False

    options = _native.Sampling()
    options.seed = _seed(None)
    options.cancelled = let_ctrl_c_in
    for name, value in given.items():
        if name not in Sampling.__annotations__:
            raise TypeError(f"got an unexpected keyword argument '{name}'")
        match name, value:
            case _, None:
                pass
            case "seed", -1:
                pass
            case "stop", str(stop):
                options.stop = [stop]
            case "json_schema", Mapping() as schema:
                options.json_schema = json.dumps(schema)
            case _:
                try:
                    setattr(options, name, value)
                except TypeError:
                    raise TypeError(f"{value!r} cannot be the value of '{name}'") from None
    return options


_PlacedImages = list[tuple[NDArray[Any], int]]


def _content(parts: Sequence[object]) -> tuple[str, _PlacedImages]:
    """Each image comes with the bytes of text before it. Neighbouring texts get a line each."""
    content, separator = "", ""
    images: _PlacedImages = []
    for part in parts:
        match part:
            case {"type": "text", "text": str(text)}:
                content, separator = content + separator + text, "\n"
            case {"type": "image", "image": image}:
                images.append((_pixels(image), len(content.encode())))
                separator = ""
            case _:
                raise InvalidArgumentError(
                    "a message's content may have only parts of the type 'text' or 'image', "
                    "each with a key of that name"
                )
    return content, images


def _turn(message: Mapping[str, Any]) -> tuple[str, str, _PlacedImages]:
    # OpenAI's client lists the fields that a message does not use, as None or empty.
    unknown = sorted(key for key in message if message[key] and key not in ("role", "content"))
    if unknown:
        raise InvalidArgumentError(f"a message has a 'role' and a 'content' alone, not {unknown}")
    match message.get("role"), message.get("content"):
        case str(role), str(text):
            return role, text, []
        case str(role), [*parts]:
            return role, *_content(parts)
        case "assistant", None:
            return "assistant", "", []
    raise InvalidArgumentError("a message needs a 'role', and text or parts as its 'content'")


class TextGenerator:
    """A language model. It keeps the caches of recent calls, so a chat passes all its turns.

    The calls of several threads share batched steps, unless it is `reproducible`. `draft` is what
    guesses the next tokens: a small model, "ngram" or "none". `cache_memory` is in bytes. `mmproj`
    is the image encoder of a GGUF model, if that is not found beside it.
    """

    def __init__(
        self,
        model: PathName = _native.default_text_generator,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        context: int = 0,
        batch: int = 0,
        reproducible: bool = False,
        draft: PathName = "ngram",
        cache_memory: int = 0,
        quantize_cache: bool = False,
        mmproj: PathName | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._progress = KeptProgress(on_progress)
        files = open_checkpoint(model, quantize, self._progress.weakly())
        has_draft = draft not in ("ngram", "none")
        self._native = _native.TextGenerator.open(
            files,
            open_device(device),
            precision,
            context,
            batch,
            reproducible,
            cache_memory,
            quantize_cache,
            draft != "none",
            open_checkpoint(draft, quantize, self._progress.weakly()) if has_draft else None,
            open_checkpoint(mmproj, None, self._progress.weakly()) if mmproj else None,
            reporter(),
        )

    def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        *,
        thinking: bool | None = None,
        **sampling: Unpack[Sampling],
    ) -> Generation:
        """The reply to one message, or to turns that each have a "role" and a "content"."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        turns = [_turn(message) for message in messages]
        return self._native.chat(turns, thinking, _sampling(sampling))

    def complete(self, text: str, **sampling: Unpack[Sampling]) -> Generation:
        """Continues a text, without the chat template."""
        return self._native.complete(text, _sampling(sampling))


class ImageGenerator:
    """Makes and edits images. `loras` gives each file's weight; see docs/flux2.md for the rest."""

    def __init__(
        self,
        model: PathName = _native.default_image_generator,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        loras: Sequence[tuple[PathName, float]] = (),
        text_encoder: PathName | None = None,
        vae: PathName | None = None,
        variant: Literal["distilled", "base", "kv"] | None = None,
        memory_limit: int = 0,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._native = _native.ImageGenerator.open(
            open_checkpoint(model, quantize, on_progress),
            open_device(device),
            precision,
            open_checkpoint(text_encoder, quantize, on_progress) if text_encoder else None,
            open_checkpoint(vae, None, on_progress) if vae else None,
            loras,
            variant or "",
            memory_limit,
            reporter(),
        )

    def imagine(
        self,
        prompt: str,
        *,
        size: tuple[int, int] | None = None,
        steps: int | None = None,
        guidance: float | None = None,
        negative_prompt: str = "",
        references: Sequence[Image] = (),
        seed: int | None = 0,
        on_progress: OnProgress | None = None,
    ) -> NDArray[np.uint8]:
        """RGB pixels [height, width, 3]. `size` is (width, height); `references` are to edit."""
        width, height = size or (0, 0)
        images = [_pixels(image) for image in references]
        report = reporter(on_progress)
        return self._native.imagine(
            prompt, width, height, steps, guidance, negative_prompt, images, _seed(seed), report
        )


class Segmenter:
    """Segments images. Points are (x, y) and boxes are (x0, y0, x1, y1), in pixels."""

    def __init__(
        self,
        model: PathName = _native.default_segmenter,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._progress = KeptProgress(on_progress)
        files = open_checkpoint(model, quantize, self._progress.weakly())
        self._native = _native.Segmenter.open(files, open_device(device), precision)

    def encode(self, image: Image) -> EncodedImage:
        """Nearly all of the work. Prompting the result is cheap."""
        return self._native.encode(_pixels(image))

    def detect(
        self,
        image: EncodedImage | Image,
        text: str | Sequence[str] = "",
        *,
        examples: Sequence[Sequence[float]] = (),
        negative_examples: Sequence[Sequence[float]] = (),
        threshold: float = 0.3,
        max_objects: int = 0,
    ) -> list[SegmentedObject]:
        """Every object of each phrase in turn, best first. Examples are boxes around some."""
        boxes = [(box, True) for box in examples] + [(box, False) for box in negative_examples]
        phrases = [text] if isinstance(text, str) else list(text)
        if boxes and not phrases:
            phrases = [""]
        return self._native.detect(self._encoded(image), phrases, boxes, threshold, max_objects)

    def select(
        self,
        image: EncodedImage | Image,
        *,
        points: Sequence[Sequence[float]] = (),
        negative_points: Sequence[Sequence[float]] = (),
        box: Sequence[float] | None = None,
        mask: Image | None = None,
        multimask: bool = False,
    ) -> list[SegmentedObject]:
        """One object. With `multimask`, three readings of the prompt, best first."""
        clicks = [(x, y, True) for x, y in points] + [(x, y, False) for x, y in negative_points]
        rough = None if mask is None else _pixels(mask)
        return self._native.select(self._encoded(image), clicks, box, rough, multimask)

    def _encoded(self, image: EncodedImage | Image) -> EncodedImage:
        return image if isinstance(image, EncodedImage) else self.encode(image)


# Each also goes by the name of its usual model.
Whisper = Transcriber
Decoder = TextGenerator
Flux2 = ImageGenerator
Sam3 = Segmenter
