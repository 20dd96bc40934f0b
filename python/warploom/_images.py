"""Images as arguments, and as files."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import as_array
from ._loading import (
    PathName,
)

Image = PathName | ArrayLike
"""A file, or uint8 pixels: [height, width] or [height, width, channels]."""


def as_pixels(image: Image) -> NDArray[Any]:
    if isinstance(image, str | os.PathLike):
        return _native.read_image(image)
    array = as_array(image)
    if array.dtype == np.bool_:
        array = array * np.uint8(255)
    return array[..., np.newaxis] if array.ndim == 2 else array


def write_image(path: PathName, image: ArrayLike) -> None:
    """Writes pixels or a mask atomically, as the extension says: png, jpg or webp."""
    _native.write_image(path, as_pixels(image))
