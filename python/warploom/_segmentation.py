"""Segmenting images. See docs/sam3.md.

It may be used from several threads. `model` is a hub id, a folder, or a .safetensors or .gguf file,
and `on_progress` hears of its download. `quantize` is a type such as "q8_0".
"""

from collections.abc import Sequence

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
)
from ._native import EncodedImage, SegmentedObject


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
        rough = None if mask is None else as_pixels(mask)
        return self._native.select(self._encoded(image), clicks, box, rough, multimask)

    def _encoded(self, image: EncodedImage | Image) -> EncodedImage:
        return image if isinstance(image, EncodedImage) else self.encode(image)


Sam3 = Segmenter  # The name of its usual model.
