"""Making and editing images. See docs/guides/imagine.md. Settings left as None are the model's own.

It may be used from several threads. `model` is a hub id, a folder, or a .safetensors or .gguf file,
and `on_progress` hears of its download. `quantize` is a type such as "q8_0".
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._images import Image, as_pixels
from ._loading import (
    Device,
    OnProgress,
    PathName,
    Precision,
    open_checkpoint,
    open_device,
    reporter,
    seed_of,
)


class ImageGenerator:
    """Makes and edits images. `loras` gives each file's weight. See docs/guides/imagine.md."""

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
        images = [as_pixels(image) for image in references]
        report = reporter(on_progress)
        return self._native.imagine(
            prompt, width, height, steps, guidance, negative_prompt, images, seed_of(seed), report
        )


Flux2 = ImageGenerator  # The name of its usual model.
