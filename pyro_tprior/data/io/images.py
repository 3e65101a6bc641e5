"""A folder of images, read as bytes."""

import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from ..dataset import Dataset, spool
from .table import Table

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def read_images(path: Path, colour: bool | None = None) -> Dataset:
    """One image, or all below a folder in path order. They are read as grey unless one has colour."""
    folder, files = (path, _image_files(path)) if path.is_dir() else (path.parent, [path])
    if colour is None:
        colour = any(map(_has_colour, files))
    size = _open(files[0]).size

    def pixels(file: Path) -> np.ndarray:
        image = _open(file)
        if image.size != size:
            raise ValueError(
                f"images must all have one size, but {files[0]} is {size[0]}x{size[1]} "
                f"and {file} is {image.width}x{image.height}"
            )
        return np.asarray(image.convert("RGB" if colour else "L"))[None]

    dataset = Dataset.from_array(str(path), spool(map(pixels, files)))
    dataset.table = Table(str(path), ["file"], [pa.array([file.relative_to(folder).as_posix() for file in files])])
    return dataset


def _image_files(folder: Path) -> list[Path]:
    visible = [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    files = [file for file in visible if file.suffix.lower() in SUFFIXES]
    if not files:
        raise ValueError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))})")
    if strays := [file for file in visible if file.suffix.lower() not in SUFFIXES]:
        warnings.warn(f"skipped {len(strays)} file(s) that are not images, such as {strays[0]}", stacklevel=2)
    return files


def _open(file: Path) -> Image.Image:
    """Upright, with 8 bits a channel, and on white where it is transparent."""
    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} is not a readable image: {error}") from error
    if image.mode == "F":
        raise ValueError(f"{file} has floating-point pixels: stack such images in one .npy file")
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        if (levels % 257).any():
            warnings.warn("16-bit images are rounded to 8 bits: to keep all, stack them in a .npy file", stacklevel=2)
        return Image.fromarray((levels / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _has_colour(file: Path) -> bool:
    image = _open(file)
    return image.mode not in ("1", "L") and bool(np.ptp(np.asarray(image.convert("RGB")), axis=-1).any())
