"""Files that appear whole or not at all: a crash or a full disk leaves the previous one as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, ending: str = "partial") -> Iterator[Path]:
    """A hidden file to write, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}.{ending}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as partial, open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(f"could not write {path}: {error.strerror}. What was saved before is intact") from error
