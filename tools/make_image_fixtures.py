"""Writes tests/fixtures/images: one drawn picture in the forms that cameras and editors save, and
what Pillow and torchvision make of it. It needs ImageMagick for BMP's rarer forms."""

import io
import struct
import subprocess
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
import tifffile
import torch
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from torchvision.transforms import InterpolationMode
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
# The options that lose the least.
EXACT: dict[str, dict[str, Any]] = {
    ".jpg": {"quality": 100, "subsampling": 0},
    ".webp": {"lossless": True},
    ".avif": {"quality": 100, "subsampling": "4:4:4"},
    ".heic": {"quality": -1, "chroma": 444},
}
# The x and y of red, green and blue.
P3 = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06]
ADOBE = [0.64, 0.33, 0.21, 0.71, 0.15, 0.06]
D65 = [0.3127, 0.329]
D50 = np.array([0.9642, 1, 0.8249])


def picture() -> Image.Image:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    channels = [6 * x + 10, 9 * y + 5, 128 + 100 * np.sin(x / 6) * np.cos(y / 5)]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def png16(light: NDArray[np.float64], *chunks: bytes) -> bytes:
    """Pillow cannot write 16-bit colour. `light` is from 0 to 1."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.tobytes() for row in (light * 65535).round().astype(">u2"))
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 16, 2, 0, 0, 0)
    bodies = [b"IHDR" + header, *chunks, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies))


def magick(source: str, options: str, target: str) -> None:
    subprocess.run(["convert", source, *options.split(), target], cwd=FOLDER, check=True)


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
        "animated.gif": (rgb, {"save_all": True, "append_images": [rgb.rotate(180)]}),
        "clear.gif": (rgb.quantize(16), {"transparency": 3, "interlace": True}),
        "one_bit.bmp": (rgb.convert("1"), {}),
        "palette.bmp": (rgb.quantize(16), {}),
        "alpha.tif": (rgba, {"compression": "tiff_lzw"}),
        "fax.tif": (rgb.convert("1"), {"compression": "group4"}),
        "palette_alpha.tif": (rgba.convert("PA"), {}),
        "palette.tif": (rgb.quantize(16), {}),
        "cmyk.tif": (rgb.convert("CMYK"), {"compression": "tiff_adobe_deflate"}),
        "jpeg.tif": (rgb, {"compression": "jpeg"}),
    }
    for name, (image, options) in forms.items():
        image.save(FOLDER / name, **options)
    magick("palette.bmp", "-compress RLE", "bmp3:runs.bmp")
    magick("alpha.png", "", "alpha.bmp")
    for name in [*forms, "runs.bmp", "alpha.bmp"]:
        white = Image.new("RGBA", rgb.size, "white")
        shown = Image.alpha_composite(white, Image.open(FOLDER / name).convert("RGBA"))
        shown.convert("RGB").save(FOLDER / "expected" / f"{name}.png")
    rgba.save(FOLDER / "alpha.avif", **EXACT[".avif"])
    (FOLDER / "16_bit.png").write_bytes(png16(np.asarray(rgb) / 255))
    (FOLDER / "ycck.jpg").write_bytes(ycck(rgb))


def write_exact_forms(rgb: Image.Image) -> None:
    pixels = np.asarray(rgb)
    wide = pixels.astype(np.uint16) * 257
    rgb.save(FOLDER / "picture.bmp")
    tifffile.imwrite(FOLDER / "tiles.tif", pixels, tile=(16, 16), compression="zlib", bigtiff=True)
    tifffile.imwrite(
        FOLDER / "planes_16_bit.tif",
        wide.transpose(2, 0, 1),
        photometric="rgb",
        planarconfig="separate",
        rowsperstrip=7,
        byteorder=">",
    )
    tifffile.imwrite(FOLDER / "floats.tif", (pixels / 255).astype(np.float32), compression="zlib")
    tifffile.imwrite(FOLDER / "doubles.tif", pixels / 255, compression="zlib")
    tifffile.imwrite(FOLDER / "heights.tif", np.full((2, 2), 812.5, np.float32))
    deep = pillow_heif.from_bytes("RGB;16", rgb.size, wide.tobytes())
    deep.save(FOLDER / "10_bit.heic", **EXACT[".heic"])


def fixed(values: Any) -> bytes:
    return bytes(np.round(np.asarray(values) * 65536).astype(">i4").tobytes())


def profile(kind: bytes, tags: dict[bytes, bytes]) -> bytes:
    """An ICC profile of version 2. `kind` is its class, its colours and those it connects to."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(D50), **tags}
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI12s12x4s28x", 128 + len(table + body), 0x2100000, kind, b"acsp")
    return (header + fixed(D50)).ljust(128, b"\0") + table + body


def curve(light: NDArray[np.float64]) -> bytes:
    levels = [round(65535 * value) for value in light]
    return struct.pack(f">4s4xI{len(levels)}H", b"curv", len(levels), *levels)


def srgb_light(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def rgb_profile(primaries: list[float], light: NDArray[np.float64]) -> bytes:
    x, y = np.reshape(primaries + D65, (4, 2)).T
    xyz = np.stack([x / y, np.ones(4), (1 - x - y) / y])
    matrix = xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])
    bradford = np.array(
        [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
    )
    scale = np.diag(bradford @ D50 / (bradford @ xyz[:, 3]))
    adapted = np.linalg.inv(bradford) @ scale @ bradford @ matrix
    tags: dict[bytes, bytes] = {}
    for name, column in zip([b"r", b"g", b"b"], adapted.T, strict=True):
        tags |= {name + b"XYZ": b"XYZ \0\0\0\0" + fixed(column), name + b"TRC": curve(light)}
    return profile(b"mntrRGB XYZ ", tags)


def press_profile() -> bytes:
    """A press whose inks are far from pure: a table of the Lab of each mix of them."""
    c, m, y, k = np.indices((2, 2, 2, 2)).reshape(4, -1)
    lightness = (100 - 40 * c - 45 * m - 10 * y) * (1 - 0.9 * k)
    a, b = (60 * m - 35 * c) * (1 - k), (80 * y - 40 * c) * (1 - k)
    table = np.stack([lightness * 652.8, (a + 128) * 256, (b + 128) * 256], -1).ravel()
    values = np.concatenate([[0, 65535] * 4, table, [0, 65535] * 3]).round().astype(">u2")
    lut = b"mft2\0\0\0\0\4\3\2\0" + fixed(np.eye(3)) + b"\0\2\0\2" + values.tobytes()
    return profile(b"prtrCMYKLab ", {b"A2B0": lut})


def write_profiled(rgb: Image.Image) -> None:
    """The picture's samples under each profile, and what Pillow converts them to."""
    srgb, ramp = ImageCms.createProfile("sRGB"), np.linspace(0, 1, 256)

    def save(image: Image.Image, icc: bytes, *names: str) -> None:
        for name in names:
            image.save(FOLDER / name, icc_profile=icc, **EXACT.get(Path(name).suffix, {}))

    def expect(image: Image.Image, icc: bytes, name: str) -> None:
        shown = ImageCms.profileToProfile(image, io.BytesIO(icc), srgb, outputMode="RGB")
        assert shown is not None
        shown.save(FOLDER / "expected" / name, icc_profile=None)

    def save_png(name: str, chunks: dict[bytes, bytes]) -> None:
        info = PngImagePlugin.PngInfo()
        for kind, data in chunks.items():
            info.add(kind, data)
        rgb.save(FOLDER / name, pnginfo=info)

    p3 = rgb_profile(P3, srgb_light(ramp))
    expect(rgb, p3, "p3.png")
    save(rgb, p3, "p3.png", "p3.jpg", "p3.webp", "p3.tif", "p3.heic", "p3.avif")
    save(Image.open(FOLDER / "alpha.png"), p3, "p3_alpha.png")
    magick("p3.png", "", "p3.bmp")
    save_png("p3_cicp.png", {b"cICP": bytes([12, 13, 0, 1])})
    codes: dict[str, Any] = {"color_primaries": 12, "transfer_characteristics": 13}
    codes["matrix_coefficients"] = 6
    rgb.save(FOLDER / "p3_nclx.heic", save_nclx_profile=True, **codes, **EXACT[".heic"])

    expect(rgb, rgb_profile(ADOBE, ramp ** (563 / 256)), "adobe.png")
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}  # As cameras mark Adobe RGB.
    rgb.save(FOLDER / "adobe_exif.jpg", exif=exif, **EXACT[".jpg"])
    places = struct.pack(">8I", *(round(1e5 * value) for value in D65 + ADOBE))
    save_png("adobe_chrm.png", {b"gAMA": struct.pack(">I", 45471), b"cHRM": places})

    linear = png16(srgb_light(np.asarray(rgb) / 255), b"gAMA" + struct.pack(">I", 100000))
    (FOLDER / "linear_16_bit.png").write_bytes(linear)
    save(rgb.convert("L"), profile(b"mntrGRAYXYZ ", {b"kTRC": curve(ramp)}), "linear_grey.png")
    signal = np.interp(np.asarray(rgb.convert("L")) / 255, srgb_light(ramp), 255 * ramp)
    Image.fromarray(signal.round().astype(np.uint8)).save(FOLDER / "expected/linear_grey.png")

    expect(rgb.convert("CMYK"), press_profile(), "press.png")
    save(rgb.convert("CMYK"), press_profile(), "press.jpg", "press.tif")
    save(rgb, ImageCms.ImageCmsProfile(srgb).tobytes(), "srgb.png")
    lab = ImageCms.profileToProfile(rgb, srgb, ImageCms.createProfile("LAB"), outputMode="LAB")
    assert lab is not None
    lab.save(FOLDER / "lab.tif", icc_profile=None)
    expect(lab, ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes(), "lab.png")
    save(rgb, p3[:100], "damaged_profile.webp")


def write_turned(rgb: Image.Image) -> None:
    for orientation, turn in STORED.items():
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ORIENTATION] = orientation
        for extension in ["jpg", "png", "webp"] if orientation == 6 else ["jpg"]:
            path = FOLDER / f"turned_{orientation}.{extension}"
            rgb.transpose(turn).save(path, exif=exif, quality=95, subsampling=0, lossless=True)
        for name in ["turned_6.tif", "turned_6.heic", "turned_6.avif"] if orientation == 6 else []:
            options = EXACT.get(Path(name).suffix, {})
            rgb.transpose(turn).save(FOLDER / name, exif=exif.tobytes(), **options)
        shown = ImageOps.exif_transpose(Image.open(FOLDER / f"turned_{orientation}.jpg"))
        shown.save(FOLDER / f"expected/turned_{orientation}.jpg.png")


def write_resized() -> None:
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8)
    image, planes = Image.fromarray(noise), torch.from_numpy(noise).permute(2, 0, 1).contiguous()
    image.save(FOLDER / "noise.png")
    for width, height in SIZES:
        lanczos = image.resize((width, height), Image.Resampling.LANCZOS)
        lanczos.save(FOLDER / f"expected/lanczos_{width}x{height}.png")
        for mode in (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC):
            result = resize(planes, [height, width], mode, antialias=True).permute(1, 2, 0).numpy()
            Image.fromarray(result).save(FOLDER / f"expected/{mode.value}_{width}x{height}.png")


def main() -> None:
    (FOLDER / "expected").mkdir(parents=True, exist_ok=True)
    pillow_heif.register_heif_opener()
    rgb = picture()
    rgb.save(FOLDER / "picture.png")
    np.save(FOLDER / "expected/picture.npy", np.asarray(rgb))
    write_forms(rgb)
    write_exact_forms(rgb)
    write_profiled(rgb)
    write_turned(rgb)
    write_resized()


if __name__ == "__main__":
    main()
