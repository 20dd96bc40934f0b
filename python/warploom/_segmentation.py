"""Segmenting images and video. See docs/guides/segment.md and docs/guides/track.md.

It may be used from several threads. `model` is a hub id, a folder, or a .safetensors or .gguf file,
and `on_progress` hears of its download. `quantize` is a type such as "q8_0".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from . import _native
from ._images import Image, as_pixels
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
from ._native import EncodedImage, SegmentedObject, TrackedFrame, TrackedObject

Points = Sequence[Sequence[float]]


@dataclass(frozen=True)
class VideoPrompt:
    """Shows an object in one frame. The first for an id starts it, and later ones correct it."""

    id: int
    frame: int = 0
    points: Points = ()
    negative_points: Points = ()
    box: Sequence[float] | None = None
    mask: Image | None = None


def _prompt(
    points: Points, negative_points: Points, box: Sequence[float] | None, mask: Image | None
) -> tuple[list[tuple[float, float, bool]], Sequence[float] | None, NDArray[Any] | None]:
    clicks = [(x, y, True) for x, y in points] + [(x, y, False) for x, y in negative_points]
    return clicks, box, None if mask is None else as_pixels(mask)


def _phrases(text: str | Sequence[str]) -> list[str]:
    return [text] if isinstance(text, str) else list(text)


class Segmenter:
    """Segments images and video. Points are (x, y) and boxes are (x0, y0, x1, y1), in pixels."""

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
        return self._native.encode(as_pixels(image))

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
        phrases = _phrases(text)
        if boxes and not phrases:
            phrases = [""]
        return self._native.detect(self._encoded(image), phrases, boxes, threshold, max_objects)

    def select(
        self,
        image: EncodedImage | Image,
        *,
        points: Points = (),
        negative_points: Points = (),
        box: Sequence[float] | None = None,
        mask: Image | None = None,
        multimask: bool = False,
    ) -> list[SegmentedObject]:
        """One object. With `multimask`, three readings of the prompt, best first."""
        prompt = _prompt(points, negative_points, box, mask)
        return self._native.select(self._encoded(image), prompt, multimask)

    def track(
        self,
        video: PathName,
        text: str | Sequence[str] = (),
        *,
        points: Points = (),
        negative_points: Points = (),
        box: Sequence[float] | None = None,
        mask: Image | None = None,
        frame: int = 0,
        prompts: Sequence[VideoPrompt] = (),
        direction: Literal["both", "forward", "backward"] = "both",
        threshold: float | None = None,
        max_objects: int = 0,
        fps: float = 30,
        on_progress: OnProgress | None = None,
    ) -> Iterator[TrackedFrame]:
        """Every frame of a video file, or of a folder of images that has `fps`, with its objects.

        They are those of the phrases; or one, with the id 0, that points, a box or a mask show in
        `frame`, and those of `prompts`.
        """
        listed = list(prompts)
        if len(points) or len(negative_points) or box is not None or mask is not None:
            listed.insert(0, VideoPrompt(0, frame, points, negative_points, box, mask))
        frames = _native.Frames(
            self._native,
            video,
            fps,
            [(p.id, p.frame, _prompt(p.points, p.negative_points, p.box, p.mask)) for p in listed],
            _phrases(text),
            frame,
            threshold,
            max_objects,
            direction,
            reporter(on_progress),
        )
        return iter(frames.next, None)

    def tracker(
        self,
        text: str | Sequence[str] = (),
        *,
        threshold: float | None = None,
        max_objects: int = 0,
    ) -> "Tracker":
        """For frames that you push. Without phrases, its objects come from `Tracker.prompt`."""
        return Tracker(self, _native.Tracker(self._native, _phrases(text), threshold, max_objects))

    def _encoded(self, image: EncodedImage | Image) -> EncodedImage:
        return image if isinstance(image, EncodedImage) else self.encode(image)


class Tracker:
    """Follows objects through the frames that it is pushed. `Segmenter.tracker` makes one."""

    def __init__(self, model: Segmenter, native: _native.Tracker) -> None:
        self._model, self._native = model, native

    def push(self, frame: EncodedImage | Image) -> list[TrackedObject]:
        """The objects that are in view in the next frame."""
        return self._native.push(self._model._encoded(frame))

    def prompt(
        self,
        id: int,
        *,
        points: Points = (),
        negative_points: Points = (),
        box: Sequence[float] | None = None,
        mask: Image | None = None,
    ) -> list[TrackedObject]:
        """Starts or corrects an object in the latest frame, and gives that frame's objects."""
        return self._native.prompt(id, _prompt(points, negative_points, box, mask))

    def remove(self, id: int) -> None:
        self._native.remove(id)


Sam3 = Segmenter  # The name of its usual model.
