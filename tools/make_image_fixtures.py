"""Writes tests/fixtures/images: one drawn picture in the forms that cameras and editors save, and
what Pillow and torchvision make of it."""

import io
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torchvision.transforms.v2.functional import resize

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/images"
WIDTH, HEIGHT = 37, 26
SIZES = [(16, 11), (50, 41), (37, 9), (5, 60), (34, 12), (1, 1)]
ORIENTATION = 0x112
# What a camera does to the displayed picture when it records each orientation.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def picture() -> Image.Image:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    channels = [6 * x + 10, 9 * y + 5, 128 + 100 * np.sin(x / 6) * np.cos(y / 5)]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def png16(pixels: NDArray[np.uint8]) -> bytes:
    """Pillow cannot write 16-bit colour."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    wide = (pixels.astype(np.uint16) * 257).astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in wide)
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 16, 2, 0, 0, 0)
    bodies = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies))


def ycck(rgb: Image.Image) -> bytes:
    """Pillow writes only CMYK, which it inverts. This is its file of other values, relabelled."""
    light = np.asarray(rgb).max(-1, keepdims=True)
    inks = Image.fromarray((255 - np.asarray(rgb) / light * 255).round().astype(np.uint8))
    stored = np.concatenate([np.asarray(inks.convert("YCbCr")), light], -1)
    file = io.BytesIO()
    Image.frombytes("CMYK", rgb.size, (255 - stored).tobytes()).save(file, "JPEG", quality=100)
    data = bytearray(file.getvalue())
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


def write_forms(rgb: Image.Image) -> None:
    alpha = Image.fromarray(np.tile(np.linspace(-60, 300, WIDTH).clip(0, 255), (HEIGHT, 1)))
    rgba, grey_alpha = rgb.convert("RGBA"), rgb.convert("LA")
    rgba.putalpha(alpha.convert("L"))
    grey_alpha.putalpha(alpha.convert("L"))
    forms: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        "baseline.jpg": (rgb, {}),
        "progressive.jpg": (rgb, {"progressive": True}),
        "grey.jpg": (rgb.convert("L"), {}),
        "cmyk.jpg": (rgb.convert("CMYK"), {"quality": 95}),
        "grey.png": (rgb.convert("L"), {}),
        "one_bit.png": (rgb.convert("1"), {}),
        "grey_alpha.png": (grey_alpha, {}),
        "palette.png": (rgb.quantize(16), {"transparency": 3}),
        "alpha.png": (rgba, {}),
        "lossy.webp": (rgb, {}),
        "alpha.webp": (rgba, {"lossless": True, "exact": True}),
        "animated.webp": (rgb, {"save_all": True, "append_images": [rgb.rotate(180)]}),
    }
    for name, (image, options) in forms.items():
        image.save(FOLDER / name, **options)
        white = Image.new("RGBA", rgb.size, "white")
        shown = Image.alpha_composite(white, Image.open(FOLDER / name).convert("RGBA"))
        shown.convert("RGB").save(FOLDER / "expected" / f"{name}.png")
    (FOLDER / "16_bit.png").write_bytes(png16(np.asarray(rgb)))
    (FOLDER / "ycck.jpg").write_bytes(ycck(rgb))


def write_turned(rgb: Image.Image) -> None:
    for orientation, turn in STORED.items():
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ORIENTATION] = orientation
        for extension in ["jpg", "png", "webp"] if orientation == 6 else ["jpg"]:
            path = FOLDER / f"turned_{orientation}.{extension}"
            rgb.transpose(turn).save(path, exif=exif, quality=95, subsampling=0, lossless=True)
        shown = ImageOps.exif_transpose(Image.open(FOLDER / f"turned_{orientation}.jpg"))
        shown.save(FOLDER / f"expected/turned_{orientation}.jpg.png")


def write_resized() -> None:
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8)
    image, planes = Image.fromarray(noise), torch.from_numpy(noise).permute(2, 0, 1).contiguous()
    image.save(FOLDER / "noise.png")
    for width, height in SIZES:
        lanczos = image.resize((width, height), Image.Resampling.LANCZOS)
        lanczos.save(FOLDER / f"expected/lanczos_{width}x{height}.png")
        bilinear = resize(planes, [height, width], antialias=True).permute(1, 2, 0)
        Image.fromarray(bilinear.numpy()).save(FOLDER / f"expected/bilinear_{width}x{height}.png")


def main() -> None:
    (FOLDER / "expected").mkdir(parents=True, exist_ok=True)
    rgb = picture()
    rgb.save(FOLDER / "picture.png")
    np.save(FOLDER / "expected/picture.npy", np.asarray(rgb))
    write_forms(rgb)
    write_turned(rgb)
    write_resized()


if __name__ == "__main__":
    main()
