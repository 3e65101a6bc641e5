"""Image files, with every frame and every bit that they hold."""

import os
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from ..dataset import Dataset, chunks, spool
from ..schema import Schema
from .table import Table

MAX_PIXELS = 2**26
_NEARLY_WHITE = 240
_BYTE_TO_DEEP = 257  # Takes 255 to 65,535.


def read_images(path: Path, files: list[Path], schema: Schema | None) -> Dataset:
    """`files` are `path`, or the images below it. They are read as grey unless one, or the model, has colour."""
    rows, dtypes, colour = [], set(), False
    shapes: dict[tuple[int, ...], Path] = {}
    for file in files:
        for frame, pixels in enumerate(_frames(file), 1):
            rows.append((file, frame))
            dtypes.add(pixels.dtype)
            shapes.setdefault(pixels.shape[:2], file)
            colour = colour or (pixels.ndim == 3 and bool(np.ptp(pixels, axis=-1).any()))
            if len(shapes) > 1:
                sizes = " and ".join(f"{each} is {width}x{height}" for (height, width), each in shapes.items())
                raise ValueError(f"images must all have one size, but {sizes}")
    if len(dtypes) > 1 and any(dtype.kind == "f" for dtype in dtypes):
        raise ValueError(f"the images in {path} mix floating-point pixels with others, so they have no common scale")
    if schema and schema.image_shape:
        colour = schema.image_shape.channels > 1
    dtype = np.result_type(*dtypes)
    values = spool(_converted(pixels, colour, dtype)[None] for file in files for pixels in _frames(file))
    dataset = Dataset.from_array(str(path), values)
    # Bytes that were only saved in 16 bits are bytes.
    is_for_bytes = dtype == np.uint16 and not (schema and schema.pixels and schema.scale[0] > 255)
    if is_for_bytes and not any((chunk % _BYTE_TO_DEEP).any() for _, chunk in chunks(dataset.values)):
        dataset.values = spool((chunk // _BYTE_TO_DEEP).astype(np.uint8) for _, chunk in chunks(dataset.values))
    dataset.table, dataset.from_images = _origins(path, rows), True
    return dataset


def _origins(path: Path, rows: list[tuple[Path, int]]) -> Table:
    """Each row's file and, if a file has several, its frame."""
    folder = path if path.is_dir() else path.parent
    names = [os.fsencode(file.relative_to(folder).as_posix()).decode(errors="backslashreplace") for file, _ in rows]
    columns: dict[str, Any] = {"file": names}
    if any(frame > 1 for _, frame in rows):
        columns["frame"] = [frame for _, frame in rows]
    return Table(str(path), list(columns), pa.table(columns).columns)


def _frames(file: Path) -> Iterator[np.ndarray]:
    """Upright and opaque, as (height, width) or (height, width, 3)."""
    try:
        # Given a name, Pillow maps a TIFF file, and then scrambles it if a tag turns it on its side.
        with open(file, "rb") as stream, Image.open(stream) as image:
            # The other frames of a camera's JPEG are previews.
            for frame in range(1 if image.format == "MPO" else getattr(image, "n_frames", 1)):
                image.seek(frame)
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
                low_bytes = _low_bytes(file, frame) if _has_deep_colour(image) else None
                yield _pixels(ImageOps.exif_transpose(image), low_bytes)
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} is not a readable image: {error}") from error


def _pixels(image: Image.Image, low_bytes: np.ndarray | None) -> np.ndarray:
    if low_bytes is not None:
        return _opaque(256 * np.asarray(image).astype(np.uint16) + low_bytes)
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(image)
        fits = image.mode != "F" and levels.min() >= 0 and levels.max() < 2**16
        return levels.astype(np.uint16 if fits else np.result_type(levels.dtype, np.float32))
    if image.has_transparency_data:
        return _opaque(np.asarray(image.convert("RGBA")))
    return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def _opaque(pixels: np.ndarray) -> np.ndarray:
    """On white, unless the picture would vanish there: then on black."""
    if pixels.shape[-1] == 3:
        return pixels
    white, alpha = np.iinfo(pixels.dtype).max, pixels[..., 3:]
    on_black = pixels[..., :3] * (alpha / white)
    on_white = on_black + (white - alpha)
    vanishes = on_white.min() >= _NEARLY_WHITE / 255 * white and alpha.min() < alpha.max()
    return (on_black if vanishes else on_white).round().astype(pixels.dtype)


def _has_deep_colour(image: Any) -> bool:
    """Whether Pillow would keep only the high byte of each channel."""
    if image.mode not in ("RGB", "RGBA", "CMYK") or not image.tile:
        return False
    decoder, *_, arguments = image.tile[0]
    if decoder in ("ppm", "ppm_plain"):
        return arguments[-1] > 255
    depth = getattr(image, "tag_v2", {}).get(258, (8,))[0]  # A TIFF's bits a sample.
    return depth > 8 or (image.format == "PNG" and ";16" in str(arguments))


def _low_bytes(file: Path, frame: int) -> np.ndarray:
    """Pillow gives these if it is told that the bytes stand in the other order."""

    def swapped(arguments: Any) -> Any:
        if not isinstance(arguments, str):
            return swapped(arguments[0]), *arguments[1:]
        if not re.fullmatch(r"RGBA?;16[BLN]", arguments):
            raise ValueError("its kind of 16-bit colour cannot be read whole. Stack such images in one .npy file")
        is_little = arguments[-1] == "L" or (arguments[-1] == "N" and sys.byteorder == "little")
        return arguments[:-1] + ("B" if is_little else "L")

    with open(file, "rb") as stream, Image.open(stream) as image:
        image.seek(frame)
        image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
        return np.asarray(ImageOps.exif_transpose(image))


def _converted(pixels: np.ndarray, colour: bool, dtype: np.dtype) -> np.ndarray:
    if colour and pixels.ndim == 2:
        pixels = np.stack([pixels] * 3, -1)
    elif not colour and pixels.ndim == 3 and pixels.dtype == np.uint8:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))
    elif not colour and pixels.ndim == 3:
        pixels = (pixels @ [0.299, 0.587, 0.114]).round()
        return pixels.astype(dtype)
    return pixels.astype(dtype) * _BYTE_TO_DEEP if pixels.dtype == np.uint8 != dtype else pixels.astype(dtype)
