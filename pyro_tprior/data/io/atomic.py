"""Files that appear whole or not at all: a crash or a full disk leaves the previous one as it was."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path, ending: str = "partial") -> Iterator[Path]:
    """A hidden file to write and close, which then takes the place and the permissions of `path`."""
    partial = path.with_name(f".{path.name}.{ending}")
    old = path.stat() if path.exists() else None
    try:
        partial.unlink(missing_ok=True)
        if old:
            partial.touch(0o600)  # No one else may read it in the meantime.
        yield partial
        if old:
            with suppress(OSError):  # Not everyone may choose a group, and some file systems have none.
                if old.st_gid != partial.stat().st_gid:
                    os.chown(partial, -1, old.st_gid)
            with suppress(OSError):
                partial.chmod(stat.S_IMODE(old.st_mode))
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
