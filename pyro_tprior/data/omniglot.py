"""Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015), in its official split. Ink is 0 and paper is 1."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from .dataset import Dataset

BASE_URL = "https://github.com/brendenlake/omniglot/raw/master/python/"
_SIDE = 105


class Part(NamedTuple):
    name: str
    images: int
    zip_sha256: str  # Of the official file.
    pixels_sha256: str  # Of the packed pixels in file-name order, which survives repacking.


PARTS = (
    Part(
        "images_background",
        19_280,
        "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
        "e43d8f1d44fcef8a37f8614b2b6f43879e3f5872f7453a221f18e72b7cc9be82",
    ),
    Part(
        "images_evaluation",
        13_180,
        "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
        "09c4987452ed86125ca1841dfbeb191158a7f8131e3a33ac04b579fc68cf72d4",
    ),
)


def load_omniglot(data_dir: str | os.PathLike | None = None) -> Dataset:
    """Read `data_dir/omniglot`. Without a `data_dir`, download into the user's cache on first use."""
    data_dir = data_dir or os.environ.get("PYRO_TPRIOR_DATA")
    train, test = (Dataset.from_array("omniglot", _pixels(_locate(part, data_dir), part)) for part in PARTS)
    train.test = test
    return train


def _locate(part: Part, data_dir: str | os.PathLike | None) -> Path:
    import pooch

    cache = pooch.os_cache("pyro_tprior") / "omniglot"
    folder = Path(data_dir, "omniglot") if data_dir else cache
    for path in (folder / f"{part.name}.zip", folder / part.name):
        if path.exists():
            return path
    advice = f"put {' and '.join(f'{each.name}.zip' for each in PARTS)} from {BASE_URL} in {folder}"
    if data_dir:
        raise FileNotFoundError(f"Omniglot's {part.name} is missing: {advice}, or leave out the data folder")
    try:
        return Path(pooch.retrieve(f"{BASE_URL}{part.name}.zip", part.zip_sha256, f"{part.name}.zip", cache))
    except OSError as error:
        raise OSError(f"could not download Omniglot ({type(error).__name__}): {advice}") from error
    except ValueError as error:
        raise ValueError(f"the download of {part.name}.zip has the wrong SHA-256 hash: {advice}") from error


def _pixels(path: Path, part: Part) -> np.ndarray:
    try:
        images = [np.packbits(np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]))) for png in _pngs(path)]
    except (OSError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if len(images) != part.images:
        raise ValueError(f"{path} holds {len(images):,} images, but Omniglot's has {part.images:,}")
    if hashlib.sha256(b"".join(image.tobytes() for image in images)).hexdigest() != part.pixels_sha256:
        raise ValueError(f"the images in {path} are not Omniglot's original ones")
    return np.unpackbits(np.stack(images), axis=1, count=_SIDE**2).reshape(-1, _SIDE, _SIDE)


def _pngs(path: Path) -> Iterator[bytes]:
    if path.is_dir():
        yield from (Path(name).read_bytes() for name in _in_order([str(file) for file in path.rglob("*.png")]))
    else:
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, _in_order(archive.namelist()))


def _in_order(names: list[str]) -> list[str]:
    """A drawing's file name is unique across alphabets. Names with a dot in front are macOS's leavings."""
    by_file = sorted((os.path.basename(name), name) for name in names if name.endswith(".png"))
    return [name for file, name in by_file if not file.startswith(".")]
