"""The lines of a text file, which may be packed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from .listing import listed

MAX_LINE = 2**24
_PEEKED_BYTES = 2**20
_UNPACKERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}


@contextmanager
def unpacked(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, of which the first megabyte can be peeked at."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(open(path, "rb"))
        try:
            if (suffix := path.suffix.lower()) == ".zip":
                file = _only_member(stack.enter_context(zipfile.ZipFile(file)), path)
            elif suffix in _UNPACKERS:
                file = _UNPACKERS[suffix](file)
            yield stack.enter_context(io.BufferedReader(file, _PEEKED_BYTES))
        except (OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
            if getattr(error, "errno", None):  # The disk's fault, not the file's.
                raise
            raise ValueError(f"{path} is damaged or cut off: {error}") from error


def lines(file: io.BufferedReader, path: Path, encoding: str | None) -> Iterator[str]:
    """The decoded lines, each with its own line end."""
    advice = f"{path} is not {encoding or 'UTF-8'} text: name its encoding, as in --encoding cp1252 or utf-16"
    try:
        text = io.TextIOWrapper(file, encoding or "utf-8", newline="")
    except LookupError:
        raise ValueError(f"--encoding {encoding} names no text encoding: try one such as cp1252 or utf-16") from None
    try:
        line = text.readline(MAX_LINE + 1).removeprefix("\ufeff")
        if "\0" in line:
            raise ValueError(advice)
        while line:
            if len(line) >= MAX_LINE:
                raise ValueError(f"{path} has a line of {MAX_LINE:,} characters or more, too long for a table")
            yield line
            line = text.readline(MAX_LINE)
    except UnicodeError as error:
        raise ValueError(advice) from error


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    files = [each.filename for each in archive.infolist() if not each.is_dir()]
    names = [name for name in files if not PurePosixPath(name).name.startswith(".")]
    if len(names) != 1:
        raise ValueError(f"{path} holds {len(names)} files, not one table: unpack it. {listed(names)}".strip())
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # A password, or a rare kind of compression.
        raise ValueError(f"cannot open {path}, so unpack it first: {error}") from error
